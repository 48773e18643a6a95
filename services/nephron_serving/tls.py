"""How connections are protected: TLS, and the secret between the gateway and its services."""

import hmac
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import grpc

from nephron.errors import InvalidRequestError, UnauthenticatedError
from nephron.protocol.loopback import is_loopback
from nephron.protocol.tls import check_pair, read_pem, trusting
from nephron.runtime.logs import adopt_request_id, request_id
from nephron.runtime.settings import Settings

_REQUEST_ID = "x-request-id"


def backend_access(settings: Settings) -> tuple[dict[str, str], ssl.SSLContext]:
    """Returns the headers and TLS context for one call to a backend. The headers name the call."""
    headers = {_REQUEST_ID: found} if (found := request_id.get()) else {}
    if settings.service_secret:
        headers["authorization"] = f"Bearer {settings.service_secret.get_secret_value()}"
    return headers, trusting(settings.tls_ca)


def redis_trust(settings: Settings) -> dict[str, Any]:
    """What redis-py needs to trust `tls_ca`, for a `redis_url` with TLS."""
    if not (settings.redis_url.startswith("rediss://") and settings.tls_ca):
        return {}
    trusting(settings.tls_ca)
    return {"ssl_ca_certs": str(settings.tls_ca)}


def authenticate_gateway(settings: Settings, headers: Mapping[str, Any]) -> None:
    """Raises UnauthenticatedError unless the headers hold `service_secret`, where it is set."""
    if secret := settings.service_secret:
        presented = bearer_token(headers.get("authorization", ""))
        if not hmac.compare_digest(presented.encode(), secret.get_secret_value().encode()):
            message = "this service answers only the gateway, which presents service_secret"
            raise UnauthenticatedError("bad_credential", message)
    adopt_request_id(headers.get(_REQUEST_ID, ""))


def bearer_token(authorization: str) -> str:
    """Strips `Bearer `. A header of another form is kept whole, and so counts as a wrong token."""
    return authorization[7:] if authorization[:7].lower() == "bearer " else authorization


def gateway_certificate(settings: Settings) -> tuple[Path, Path] | None:
    """The certificate and key to serve with, if any. Refuses a gateway that would be open."""
    if settings.client_ca and not settings.tls_cert:
        raise InvalidRequestError("bad_setting", "setting client_ca needs tls_cert and tls_key")
    knows_callers = settings.clients_file or settings.client_ca
    lacking = {
        "tls_cert and tls_key": not settings.tls_cert,
        "clients_file (see `nephron clients add`) or client_ca": not knows_callers,
    }
    return _certificate(settings, lacking)


def backend_certificate(settings: Settings) -> tuple[Path, Path] | None:
    """As `gateway_certificate`, for a BentoML or simulation service."""
    lacking = {
        "tls_cert and tls_key": not settings.tls_cert,
        "backend_tls to true": not settings.backend_tls,
        "service_secret": not settings.service_secret,
    }
    certificate = _certificate(settings, lacking)
    return certificate if settings.backend_tls else None


def server_credentials(
    certificate: Path, key: Path, client_ca: Path | None = None
) -> grpc.ServerCredentials:
    trusting(client_ca)
    pair = key.read_bytes(), certificate.read_bytes()
    return grpc.ssl_server_credentials([pair], read_pem(client_ca), bool(client_ca))


def _certificate(settings: Settings, lacking: dict[str, bool]) -> tuple[Path, Path] | None:
    if not is_loopback(settings.host) and any(lacking.values()):
        needed = ", and ".join(name for name, lacks in lacking.items() if lacks)
        message = (
            f"host {settings.host} is beyond loopback, and this service is not protected; "
            f"set {needed}. `nephron secrets FOLDER` makes secrets and trial certificates"
        )
        raise InvalidRequestError("unprotected", message)
    if not (settings.tls_cert and settings.tls_key):
        return None
    check_pair(settings.tls_cert, settings.tls_key)
    return settings.tls_cert, settings.tls_key
