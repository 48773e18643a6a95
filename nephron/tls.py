"""What a caller of a BentoML or simulation service presents, and whom it trusts."""

import ssl
from functools import cache
from pathlib import Path

from nephron.settings import Settings


def backend_access(settings: Settings) -> tuple[dict[str, str], ssl.SSLContext]:
    """The headers and the TLS context for one call. Ask for each: the headers name the request."""
    headers = {}
    if settings.service_secret:
        headers["authorization"] = f"Bearer {settings.service_secret.get_secret_value()}"
    return headers, _trusting(settings.tls_ca)


@cache
def _trusting(authorities: Path | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=authorities)
