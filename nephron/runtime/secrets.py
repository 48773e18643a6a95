"""A site's secrets and trial certificates, one private file each."""

import ipaddress
import os
import secrets
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from nephron.errors import InvalidRequestError

SECRETS = (
    *("service_secret", "audit_secret", "cache_secret", "site_secret", "redis_password"),
    *("postgres_password", "tracking_password", "mlflow_secret_key"),
)
_LOCAL_NAMES = ("localhost", "127.0.0.1", "::1")
_DAYS = 365
_PEM = serialization.Encoding.PEM


def write_secrets(folder: Path, hosts: Iterable[str] = (), home: Path | None = None) -> None:
    """Adds what the folder lacks, and replaces nothing. Secrets in use in `home` are taken over."""
    names = x509.SubjectAlternativeName(map(_host_name, dict.fromkeys([*_LOCAL_NAMES, *hosts])))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in SECRETS:
        if home and (home / name).is_file():  # or hashes made with it would match nothing
            _create(folder / name, (home / name).read_bytes())
        secret_in(folder / name)
    signing = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    _certify(folder, "ca", "Nephron trial authority", signing)
    server, client = ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH
    _certify(folder, "server", "Nephron", x509.ExtendedKeyUsage([server]), names)
    _certify(folder, "client", "trial-client", x509.ExtendedKeyUsage([client]))
    held = x509.load_pem_x509_certificate((folder / "server.crt").read_bytes()).extensions
    if lacking := set(names) - set(held.get_extension_for_class(type(names)).value):
        listed = ", ".join(sorted(str(name.value) for name in lacking))
        message = f"{folder / 'server.crt'} is not valid for {listed}; delete it and run this again"
        raise InvalidRequestError("bad_host", message)


def secret_in(path: Path) -> str:
    """The secret that a file holds. If there is no file, it gets a new one."""
    _create(path, secrets.token_hex(32).encode())
    return path.read_text().strip()


def server_secret(name: str) -> str:
    """A secret for MLflow or its database, from a variable or NEPHRON_SECRETS_DIR. May be empty."""
    folder = os.environ.get("NEPHRON_SECRETS_DIR")
    stored = path.read_text() if folder and (path := Path(folder, name)).exists() else ""
    return os.environ.get(f"NEPHRON_{name.upper()}") or stored.strip()


def _create(path: Path, content: bytes) -> None:
    """Private and whole from the start. Of several processes, the first wins."""
    if path.exists():
        return
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", buffering=0) as draft:
        draft.write(content)
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            path.hardlink_to(draft.name)


def _host_name(host: str) -> x509.GeneralName:
    with suppress(ValueError):
        return x509.IPAddress(ipaddress.ip_address(host))
    try:
        return x509.DNSName(host.encode("idna").decode())
    except ValueError:
        raise InvalidRequestError("bad_host", f"{host!r} is no host name") from None


def _certify(folder: Path, stem: str, common_name: str, *extensions: x509.ExtensionType) -> None:
    if (path := folder / f"{stem}.crt").exists():
        return
    fresh, form = ec.generate_private_key(ec.SECP256R1()), serialization.PrivateFormat.PKCS8
    _create(folder / f"{stem}.key", fresh.private_bytes(_PEM, form, serialization.NoEncryption()))
    key, signer = _key(folder / f"{stem}.key").public_key(), _key(folder / "ca.key")
    issuer = subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
    if stem != "ca":
        issuer = x509.load_pem_x509_certificate((folder / "ca.crt").read_bytes()).subject
    start = datetime.now(UTC) - timedelta(hours=1)  # clocks differ
    draft = x509.CertificateBuilder(
        issuer, subject, key, x509.random_serial_number(), start, start + timedelta(_DAYS)
    ).add_extension(x509.BasicConstraints(stem == "ca", None), critical=True)
    for extension in (
        *extensions,
        x509.SubjectKeyIdentifier.from_public_key(key),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    ):
        draft = draft.add_extension(extension, critical=False)
    _create(path, draft.sign(signer, hashes.SHA256()).public_bytes(_PEM))


def _key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(path.read_bytes(), None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise InvalidRequestError("bad_key", f"{path} is not a trial key; use another folder")
    return key
