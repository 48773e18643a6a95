"""Says who a caller is, and what they may see."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from nephron.errors import (
    BusyError,
    NephronError,
    PermissionDeniedError,
    UnauthenticatedError,
    UnavailableError,
)
from nephron.runtime.settings import Settings
from nephron_gateway.admission import clients
from nephron_gateway.admission.clients import Grant
from nephron_gateway.admission.limits import TokenBucket
from nephron_registry.routing.routes import Routes
from nephron_serving.tls import bearer_token

log = logging.getLogger(__name__)

_EVERYTHING = Grant(models=["*"], simulate=True)


class Credential(NamedTuple):
    """What a caller has presented, as any transport can read it."""

    token: str  # its hash
    names: list[str]  # on a certificate that the transport has verified against `client_ca`
    peer: Callable[[], str]  # gives the address that it came from

    @classmethod
    def of(cls, authorization: str, names: list[str], peer: Callable[[], str]) -> Self:
        """Takes the `authorization` header as it came, which may be empty."""
        token = bearer_token(authorization)
        return cls(token and clients.hash_token(token), names, peer)

    @property
    def keys(self) -> list[tuple[str, str]]:
        """What its client may be looked up by."""
        return [("token", self.token)] if self.token else [("certificate", n) for n in self.names]


@dataclass
class Caller:
    """An authenticated client, with its scopes and its rate limit."""

    name: str
    grant: Grant
    _bucket: TokenBucket | None = field(init=False)
    _all: Routes | None = None
    _own: Routes = field(default_factory=Routes)

    def __post_init__(self) -> None:
        rate = self.grant.rate
        self._bucket = TokenBucket(rate, max(1, rate)) if rate else None

    def take_token(self) -> None:
        """Counts a call against the rate limit, or raises BusyError."""
        if self._bucket and not self._bucket.take():
            message = f"client {self.name} may make {self.grant.rate:g} calls a second"
            raise BusyError("rate_limited", message)

    def routes(self, routes: Routes) -> Routes:
        """A table of only this caller's models, so no way of naming another can reach it."""
        if self.grant is _EVERYTHING:
            return routes
        if routes is not self._all:
            self._all, self._own = routes, routes.only(self.grant.allows)
        return self._own

    def check_model(self, reference: str) -> None:
        """Raises PermissionDeniedError for a model out of scope, whether or not it exists."""
        name = reference[:200].partition("@")[0]
        if name and not self.grant.allows(name):
            message = f"client {self.name} may not use that model"
            raise PermissionDeniedError("out_of_scope", message, "model")

    def check_simulation(self) -> None:
        if not self.grant.simulate:
            raise PermissionDeniedError("out_of_scope", f"client {self.name} may not simulate")


class Access:
    """Authenticates callers by the clients file, which is read again when it changes."""

    def __init__(self, settings: Settings) -> None:
        self._path, self._mutual = settings.clients_file, bool(settings.client_ca)
        self._anyone = Caller("anonymous", _EVERYTHING)
        self._callers: dict[tuple[str, str | None], Caller] = {}
        self._revoked: dict[tuple[str, str | None], str] = {}
        self._content: bytes | None = None
        self._fault, self._fresh_until = "", 0.0
        if self._path:
            self._read(self._path)

    def authenticate(self, credential: Credential) -> Caller:
        """Returns the client with this credential, or raises UnauthenticatedError."""
        token, names, _ = credential
        if self._mutual and not names:
            raise UnauthenticatedError("missing_credential", "present a certificate with a name")
        if not self._path:
            return Caller(names[0], _EVERYTHING) if names else self._anyone
        if not self.works():
            message = "the gateway cannot read its clients_file; see its log"
            raise UnavailableError("clients_unreadable", message)
        if not (token or names):
            message = "send a token in the header `authorization: Bearer TOKEN`"
            raise UnauthenticatedError("missing_credential", message)
        for key in credential.keys:
            caller = self._callers.get(key)
            if caller and caller.grant.certificate in (None, *names):
                return caller
        raise UnauthenticatedError("bad_credential", "the credential is unknown or revoked")

    def revoked_client(self, credential: Credential) -> str:
        """The name of the revoked client whose credential this was, if any."""
        return next((self._revoked[key] for key in credential.keys if key in self._revoked), "")

    def works(self) -> bool:
        """Whether the file can be read. If not, nobody is admitted: the edit may have revoked."""
        if self._path and (now := time.monotonic()) > self._fresh_until:
            self._fresh_until = now + clients.REREAD_SECONDS
            try:
                self._read(self._path)
                self._fault = ""
            except NephronError as error:
                if error.message != self._fault:
                    log.error("admitting nobody, as %s", error)
                self._fault = error.message
        return not self._fault

    def _read(self, path: Path) -> None:
        if (content := clients.read_content(path)) == self._content:
            return
        callers, grants = {}, clients.parse_clients(content, path)
        self._revoked = {grant.credential: name for name, grant in grants.items() if grant.revoked}
        for name, grant in grants.items():
            if not grant.revoked:
                old = self._callers.get(grant.credential)
                unchanged = old if old and (old.name, old.grant) == (name, grant) else None
                callers[grant.credential] = unchanged or Caller(name, grant)
        self._content, self._callers = content, callers
        log.info("clients admitted by clients_file: %d", len(callers))
