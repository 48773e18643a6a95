"""The clients file: who may call the gateway, for what, and how often."""

import hashlib
import secrets
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Self

import tomlkit
from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator
from tomlkit.items import Table

from nephron.errors import InvalidRequestError, NotFoundError, cause_of
from nephron.runtime.atomic import whole_file
from nephron.runtime.toml import toml_text

REREAD_SECONDS = 0.2

_Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$")]
_Hash = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{64}$", to_lower=True)]
_STRICT = ConfigDict(extra="forbid", strict=True, frozen=True)


class Grant(BaseModel):
    """One client's entry. What it does not grant is denied."""

    model_config = _STRICT

    token_sha256: _Hash | None = None
    certificate: str | None = Field(default=None, min_length=1)
    models: list[str] = []
    simulate: bool = False
    rate: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    revoked: bool = False

    def allows(self, model: str) -> bool:
        return any(fnmatchcase(model, pattern) for pattern in self.models)

    @property
    def credential(self) -> tuple[str, str | None]:
        """What the client is looked up by."""
        token = self.token_sha256
        return ("token", token) if token else ("certificate", self.certificate)


class _File(BaseModel):
    model_config = _STRICT

    clients: dict[_Name, Grant] = {}

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        # A revoked token must not live on under another name. A certificate's name may.
        counted = {n: g for n, g in self.clients.items() if g.token_sha256 or not g.revoked}
        uses = Counter(grant.credential for grant in counted.values())
        for name, grant in counted.items():
            kind, value = grant.credential
            if not value:
                raise ValueError(f"client {name} needs token_sha256 or certificate")
            if uses[kind, value] > 1:
                raise ValueError(f"client {name} shares its {kind} with another")
        return self


def hash_token(token: str) -> str:
    """Hashes a token for storing. It is 256 random bits, so a fast, unsalted hash is enough."""
    return hashlib.sha256(token.encode()).hexdigest()


def read_clients(path: Path) -> dict[str, Grant]:
    """Reads each client's entry, or raises InvalidRequestError with the file's fault."""
    return parse_clients(read_content(path), path)


def read_content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise _unusable(path, "it does not exist; `nephron clients add` makes it") from None
    except OSError as error:
        raise _unusable(path, str(error.strerror)) from None


def parse_clients(content: bytes, path: Path) -> dict[str, Grant]:
    try:
        return _File.model_validate(tomllib.loads(toml_text(content))).clients
    except ValueError as error:
        raise _unusable(path, "save it as UTF-8" if b"\0" in content else cause_of(error)) from None


def add_client(path: Path, name: str, **entry: Any) -> str:
    """Adds a client. Returns its new token, or nothing if it is known by its certificate."""
    token = "" if entry.get("certificate") else f"nephron_{secrets.token_urlsafe(32)}"
    entry = {"token_sha256": token and hash_token(token), **entry}
    try:
        given = {key: value for key, value in entry.items() if value or key == "rate"}
        grant = _File(clients={name: Grant(**given)}).clients[name]
    except ValueError as error:
        raise InvalidRequestError("bad_client", cause_of(error)) from None

    with _editing(path) as clients:
        if name in clients:
            message = f"there is a client {name}, and the audit log names it; choose a new name"
            raise InvalidRequestError("bad_client", message)
        clients[name] = grant.model_dump(exclude_defaults=True)
    return token


def revoke_client(path: Path, name: str) -> None:
    """Marks a client as revoked, or raises NotFoundError."""
    with _editing(path) as clients:
        if name not in clients:
            raise NotFoundError("unknown_client", f"there is no client {name} in {path}")
        if isinstance(entry := clients[name], Table) and not entry.is_super_table():
            # First in its table, so that a file that is cut short cannot hold the token without it.
            clients[name] = revoked = tomlkit.table().add("revoked", True)
            for key, item in entry.value.body:
                if key != "revoked":
                    revoked.raw_append(key, item)
        else:
            entry["revoked"] = True


@contextmanager
def _editing(path: Path) -> Iterator[Any]:
    """Yields the table of clients, and saves it with the operator's comments in place."""
    path = path.resolve()
    with FileLock(path.with_name(f".{path.name}.lock")):
        parse_clients(before := read_content(path) if path.exists() else b"", path)
        document = tomlkit.parse(toml_text(before))
        yield document.setdefault("clients", tomlkit.table(is_super_table=True))
        parse_clients(after := document.as_string().encode(), path)
        with whole_file(path) as draft:
            draft.write_bytes(after)
            draft.chmod(draft.stat().st_mode & ~0o022)


def _unusable(path: Path, why: str) -> InvalidRequestError:
    return InvalidRequestError("bad_clients_file", f"clients_file {path} cannot be used: {why}")
