"""A caller's side of TLS: the authorities that it trusts, and its own certificate."""

import ssl
from functools import cache
from pathlib import Path

import grpc

from nephron.errors import InvalidRequestError


def channel_credentials(
    authorities: Path | None, certificate: Path | None = None, key: Path | None = None
) -> grpc.ChannelCredentials:
    """Reads a gRPC channel's PEM files, or raises InvalidRequestError naming the bad one."""
    trusting(authorities)
    if certificate or key:
        check_pair(certificate, key)
    return grpc.ssl_channel_credentials(*map(read_pem, (authorities, key, certificate)))


def check_pair(certificate: Path | None, key: Path | None) -> None:
    """Checks that a certificate and key match. gRPC would say only that it cannot connect."""
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate or "", key, "")
    except OSError as error:
        message = (
            f"tls_cert {certificate} and tls_key {key} must be a PEM certificate "
            f"and its key, with no passphrase: {error.strerror}"
        )
        raise InvalidRequestError("bad_setting", message) from None


@cache
def trusting(authorities: Path | None) -> ssl.SSLContext:
    """Makes a TLS context that trusts these authorities, or with None the system's."""
    try:
        return ssl.create_default_context(cafile=authorities)
    except OSError as error:
        message = f"{authorities} must hold PEM certificates: {error.strerror}"
        raise InvalidRequestError("bad_setting", message) from None


def read_pem(path: Path | None) -> bytes | None:
    """Reads an optional PEM file as gRPC takes it."""
    return path.read_bytes() if path else None
