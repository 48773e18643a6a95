"""The clients file: who may call the gateway, for what, and how often."""

import codecs
import hashlib
import json
import re
import secrets
import tomllib
from collections import Counter
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Self

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from nephron.errors import InvalidRequestError, NotFoundError, cause_of
from nephron.runtime.atomic import whole_file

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
    """A token is 256 random bits, so a fast hash with no salt is enough."""
    return hashlib.sha256(token.encode()).hexdigest()


def read_clients(path: Path) -> dict[str, Grant]:
    return parse_clients(read_text(path), path)


def read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
        wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return re.sub("\r\n?", "\n", content.decode("utf-16" if wide else "utf-8-sig"))
    except FileNotFoundError:
        raise _unusable(path, "it does not exist; `nephron clients add` makes it") from None
    except OSError as error:
        raise _unusable(path, str(error.strerror)) from None
    except UnicodeError:
        raise _unusable(path, "save it as UTF-8") from None


def parse_clients(text: str, path: Path) -> dict[str, Grant]:
    try:
        return _File.model_validate(tomllib.loads(text)).clients
    except ValueError as error:
        raise _unusable(path, "save it as UTF-8" if "\0" in text else cause_of(error)) from None


def add_client(path: Path, name: str, **entry: Any) -> str:
    """Returns the new token, or nothing for a client that is known by its certificate."""
    token = "" if entry.get("certificate") else f"nephron_{secrets.token_urlsafe(32)}"
    entry = {"token_sha256": token and hash_token(token), **entry}
    try:
        given = {key: value for key, value in entry.items() if value or key == "rate"}
        grant = _File(clients={name: Grant(**given)}).clients[name]
    except ValueError as error:
        raise InvalidRequestError("bad_client", cause_of(error)) from None

    def add(text: str, known: dict[str, Grant]) -> str:
        if name in known:
            message = f"there is a client {name}, and the audit log names it; choose a new name"
            raise InvalidRequestError("bad_client", message)
        values = grant.model_dump(exclude_defaults=True).items()
        lines = "".join(f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in values)
        return f"{text.rstrip()}\n\n[clients.{name}]\n{lines}".lstrip()

    _edit(path, add)
    return token


def revoke_client(path: Path, name: str) -> None:
    def revoke(text: str, known: dict[str, Grant]) -> str:
        if name not in known:
            raise NotFoundError("unknown_client", f"there is no client {name} in {path}")
        if known[name].revoked:
            return text
        # First in its table, so that a file that is cut short cannot hold the token without it.
        header = rf"""^[ \t]*\[ *clients\.["']?{name}["']? *\].*\n"""
        table = re.compile(rf"({header})((?:(?![ \t]*\[).*\n)*)", re.MULTILINE)
        stated = re.compile(r"(?m)^[ \t]*revoked *=.*\n")
        text = table.sub(lambda m: f"{m[1]}revoked = true\n{stated.sub('', m[2])}", text + "\n")
        if not parse_clients(text, path)[name].revoked:
            raise _unusable(path, f"{name} has no table of its own; give it `revoked = true`")
        return text.rstrip() + "\n"

    _edit(path, revoke)


def _edit(path: Path, change: Callable[[str, dict[str, Grant]], str]) -> None:
    """Changes the text and not the data, so that an operator's comments stay."""
    path = path.resolve()
    with FileLock(path.with_name(f".{path.name}.lock")):
        before = read_text(path) if path.exists() else ""
        text = change(before, parse_clients(before, path))
        parse_clients(text, path)
        with whole_file(path) as draft:
            draft.write_text(text, "utf-8")
            draft.chmod(draft.stat().st_mode & ~0o022)


def _unusable(path: Path, why: str) -> InvalidRequestError:
    return InvalidRequestError("bad_clients_file", f"clients_file {path} cannot be used: {why}")
