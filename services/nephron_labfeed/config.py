"""The listener's file: who may send, what is scored for them, and where results go."""

import ipaddress
import ssl
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, IPvAnyNetwork, ValidationInfo, model_validator

from nephron.contract.strict import Strict
from nephron.errors import InvalidRequestError
from nephron.lab.hl7.segments import APPLICATION
from nephron.lab.site_map import SiteMap
from nephron.protocol.loopback import is_loopback
from nephron.runtime.settings import Settings
from nephron.runtime.toml import read_toml

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    found: Path = (info.context or Path()) / path.expanduser()
    if not found.is_file():
        raise ValueError(f"there is no file {found}")
    return found


def _not_everyone(network: Network) -> Network:
    if network.prefixlen < 8:
        raise ValueError(f"{network} is too wide to tell one machine from another")
    return network


File = Annotated[Path, AfterValidator(_beside_the_file)]
Networks = list[Annotated[IPvAnyNetwork, AfterValidator(_not_everyone)]]
Name = Annotated[str, AfterValidator(lambda name: unicodedata.normalize("NFC", name))]
Values = dict[str, str | bool | float]


def is_allowed(address: str, networks: list[Network]) -> bool:
    """Whether the address is in one of the networks. With none listed, any is allowed."""
    return not networks or any(ipaddress.ip_address(address) in network for network in networks)


@dataclass(frozen=True)
class Peer:
    """A connection's address, and the names in its certificate."""

    address: str
    names: frozenset[str]

    @classmethod
    def of(cls, address: str, certificate: dict[str, Any] | None) -> Self:
        held = certificate or {}
        common = (v for part in held.get("subject", ()) for k, v in part if k == "commonName")
        return cls(address, frozenset([*common, *(v for _, v in held.get("subjectAltName", ()))]))


class ModelConfig(Strict):
    """A model to score for a sender, with the values that messages do not give."""

    model: str = Field(min_length=1)
    values: Values = Field(default={})
    options: Values = Field(default={})

    @property
    def name(self) -> str:
        return self.model.partition("@")[0]


class Sender(Strict):
    """A lab system that may send messages: `[senders.NAME]`."""

    application: Name
    facility: Name
    addresses: Networks = Field(default=[])
    certificate: str = ""
    site_map: File | None = None
    models: list[ModelConfig] = Field(min_length=1)

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if self.application == APPLICATION:
            raise ValueError(f"application {APPLICATION} is the listener's own")
        if len({scored.name for scored in self.models}) < len(self.models):
            raise ValueError("models names a model twice, whose results would overwrite each other")
        return self

    @cached_property
    def site(self) -> SiteMap:
        return SiteMap.load(self.site_map) if self.site_map else SiteMap()


class ListenerTls(Strict):
    """The listener's certificate, and the authorities of its senders': `[tls]`."""

    cert: File
    key: File
    client_ca: File | None = None

    @model_validator(mode="after")
    def _loads(self) -> Self:
        self.context()
        return self

    def context(self) -> ssl.SSLContext:
        context = _context(ssl.Purpose.CLIENT_AUTH, self.client_ca, self.cert, self.key)
        context.verify_mode = ssl.CERT_REQUIRED if self.client_ca else ssl.CERT_NONE
        return context


class Destination(Strict):
    """Where results are sent: `[destination]`."""

    host: str = Field(pattern=r"^([\w-]{1,63}(\.|$))+$|^[0-9a-fA-F:]+:[0-9a-fA-F.]+$")
    port: int = Field(ge=1, le=65535)
    application: str = ""
    facility: str = ""
    addresses: Networks = Field(default=[])
    tls: bool = False
    ca: File | None = None
    cert: File | None = None
    key: File | None = None
    timeout_seconds: float = Field(30, gt=0)

    @model_validator(mode="after")
    def _protected(self) -> Self:
        if not self.tls and (self.ca or self.cert or self.key):
            raise ValueError("ca, cert and key need tls = true")
        if bool(self.cert) != bool(self.key):
            raise ValueError("cert and key go together")
        if not (is_loopback(self.host) or self.tls or self.addresses):
            raise ValueError(
                f"{self.host} is beyond loopback; set tls = true, or list the addresses "
                "that results may be sent to in plain text"
            )
        self.tls_context()
        return self

    def tls_context(self) -> ssl.SSLContext | None:
        return _context(ssl.Purpose.SERVER_AUTH, self.ca, self.cert, self.key) if self.tls else None


class Config(Strict):
    """The whole file. See docs/labfeed.md."""

    senders: dict[str, Sender] = Field(min_length=1)
    destination: Destination
    tls: ListenerTls | None = None
    retention_days: float | None = Field(None, gt=0)
    max_message_bytes: int = Field(2**20, ge=1024)
    max_connections: int = Field(64, ge=1)
    idle_seconds: float = Field(3600, gt=0)

    @model_validator(mode="after")
    def _check_senders(self) -> Self:
        seen: dict[tuple[str, str], str] = {}
        for name, sender in self.senders.items():
            if (first := seen.setdefault((sender.application, sender.facility), name)) != name:
                raise ValueError(f"senders.{name} has the application and facility of {first}")
            if sender.certificate and not (self.tls and self.tls.client_ca):
                raise ValueError(f"senders.{name}.certificate needs tls.client_ca")
            if sender.site.longest_look_back > self.days_remembered:
                raise ValueError(f"retention_days is under a look_back_days of senders.{name}")
        return self

    @property
    def days_remembered(self) -> float:
        look_backs = (sender.site.longest_look_back for sender in self.senders.values())
        return self.retention_days or max(30, *look_backs)

    def reload_site_map(self, name: str) -> bool:
        """Reads a sender's site map again, and says whether it changed. Raises if it is wrong."""
        sender = self.senders[name]
        if not sender.site_map or (site := SiteMap.load(sender.site_map)) == sender.site:
            return False
        if self.retention_days and site.longest_look_back > self.retention_days:
            raise InvalidRequestError("bad_map", "retention_days is under a look_back_days")
        vars(sender)["site"] = site  # where cached_property keeps it
        return True

    def sender_of(self, origin: Callable[[str | None], tuple[str, str]], peer: Peer) -> str | None:
        """The sender's name, if it may be this peer. `origin` reads MSH-3 and 4 in an encoding."""
        for name, sender in self.senders.items():
            is_certified = not sender.certificate or sender.certificate in peer.names
            if origin(sender.site.encoding) == (sender.application, sender.facility):
                return name if is_allowed(peer.address, sender.addresses) and is_certified else None
        return None


def load_config(settings: Settings) -> Config:
    """Reads the file. Raises InvalidRequestError if it is wrong, or would let anyone send."""
    if not (path := settings.labfeed_file):
        raise InvalidRequestError("bad_setting", "set labfeed_file, or give --config")
    config = read_toml(path, partial(Config.model_validate, context=path.parent), "bad_setting")
    for name, sender in config.senders.items():
        if not (is_loopback(settings.host) or sender.addresses or sender.certificate):
            message = (
                f"host {settings.host} is beyond loopback, and anyone could pose as {name}; in "
                f"{path} set senders.{name}.addresses, or senders.{name}.certificate with [tls]"
            )
            raise InvalidRequestError("unprotected", message)
    return config


def _context(
    purpose: ssl.Purpose, authorities: Path | None, cert: Path | None, key: Path | None
) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(purpose, cafile=authorities)
        if cert:
            context.load_cert_chain(cert, key, "")
    except OSError as error:
        message = f"its files must be PEM, and key must be cert's, with no passphrase: {error}"
        raise ValueError(message) from None
    return context
