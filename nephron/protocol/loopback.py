"""Tells an address on this machine from one beyond it."""

import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit


def is_loopback(place: str) -> bool:
    """Whether a host, HOST:PORT or URL is on loopback. Of names, only `localhost` counts."""
    with suppress(ValueError):
        return ipaddress.ip_address(place).is_loopback
    with suppress(ValueError):
        host = urlsplit(place if "//" in place else f"//{place}").hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    return False
