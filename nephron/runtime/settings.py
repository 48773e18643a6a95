"""Settings, from flags, NEPHRON_* variables, secret files and nephron.toml, in that order."""

import ipaddress
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote

from pydantic import AfterValidator, Field, SecretStr, ValidationError, model_validator
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SecretsSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from nephron.errors import InvalidRequestError, cause_of
from nephron.runtime import misspellings
from nephron.runtime.toml import read_toml

_DEFAULT_HOME = "~/.nephron"
_ONLY_VARIABLES = ("secrets_dir", "stan_dir", "postgres_password", "mlflow_secret_key")


def _bindable(host: str) -> str:
    return host if host == "localhost" else str(ipaddress.ip_address(host))


def _fits_a_header(secret: SecretStr | None) -> SecretStr | None:
    if secret and not all("!" <= character <= "~" for character in secret.get_secret_value()):
        raise ValueError("it may hold only ASCII letters, digits and punctuation")
    return secret


_Host = Annotated[str, AfterValidator(_bindable)]
_Key = Annotated[SecretStr | None, Field(min_length=32)]
_Home = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
# Links are followed at each use, as Kubernetes updates a mounted file by moving one.
_Path = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class Settings(BaseSettings):
    """A site's settings, each described in docs/configuration.md."""

    model_config = SettingsConfigDict(
        env_prefix="NEPHRON_", env_nested_delimiter="__", env_ignore_empty=True, frozen=True
    )

    home: _Home = Path(_DEFAULT_HOME)
    host: _Host = "127.0.0.1"
    port: int = Field(50051, ge=0, le=65535)
    server: str = ""
    tracking_uri: str = ""
    tracking_user: str = ""
    tracking_password: SecretStr | None = None
    redis_url: str = ""
    redis_password: SecretStr | None = None
    cache_seconds: int = Field(3600, ge=0)
    cache_secret: _Key = None
    site_secret: _Key = None
    shadow_share: float = Field(0.1, ge=0, le=1)
    metrics_port: int | None = Field(None, ge=1, le=65535)
    metrics_host: _Host = "127.0.0.1"
    estimators: dict[str, str | list[str]] = {}
    estimator_timeout: float = Field(30, gt=0)
    simulation: str = ""
    simulation_threads: int = Field(0, ge=0, le=256)
    scheduler: str = ""
    poll_seconds: float = Field(2, gt=0)
    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"
    log_format: Literal["text", "json"] = "text"
    drain_seconds: float = Field(3, ge=0)
    connection_seconds: float = Field(300, ge=1, le=2_000_000)
    max_calls: int = Field(256, ge=1)
    tls_cert: _Path | None = None
    tls_key: _Path | None = None
    tls_ca: _Path | None = None
    client_ca: _Path | None = None
    backend_tls: bool = True
    clients_file: _Path | None = None
    token: Annotated[SecretStr | None, AfterValidator(_fits_a_header)] = None
    service_secret: Annotated[_Key, AfterValidator(_fits_a_header)] = None
    audit_dir: _Path | None = None
    audit_secret: _Key = None
    labfeed_file: _Path | None = None

    @classmethod
    def load(cls, **flags: Any) -> "Settings":
        """Reads the settings, `flags` first. Raises InvalidRequestError for a bad one."""
        try:
            return cls(**{name: value for name, value in flags.items() if value is not None})
        except (ValidationError, SettingsError) as error:
            raise InvalidRequestError("bad_setting", f"setting {cause_of(error)}") from None

    def state(self, name: str) -> Path:
        """A path in the home folder, which is made private on first use."""
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.home / name

    def address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"

    @property
    def replicas(self) -> dict[str, list[str]]:
        """Each remote plugin's URLs. A variable lists several with commas between them."""
        return {
            plugin: urls.replace(",", " ").split() if isinstance(urls, str) else urls
            for plugin, urls in self.estimators.items()
        }

    @model_validator(mode="before")
    @classmethod
    def _password_into_url(cls, given: dict[str, Any]) -> dict[str, Any]:
        url, password = given.get("redis_url"), given.get("redis_password")
        if isinstance(url, str) and isinstance(password, str) and password and "@" not in url:
            return given | {"redis_url": url.replace("//", f"//:{quote(password, safe='')}@", 1)}
        return given

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ValueError("tls_cert and tls_key go together")
        if not all(self.replicas.values()):
            raise ValueError("estimators needs a URL for each plugin that it names")
        return self

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        home = Path(os.environ.get("NEPHRON_HOME") or _DEFAULT_HOME).expanduser()
        paths = filter(Path.is_file, (folder / "nephron.toml" for folder in (Path(), home)))
        files = [InitSettingsSource(settings_cls, read_toml(p, dict, "bad_setting")) for p in paths]
        secrets = os.environ.get("NEPHRON_SECRETS_DIR") or None
        _check_names(secrets)
        secret_files = SecretsSettingsSource(settings_cls, secrets, env_prefix="")
        return init_settings, env_settings, secret_files, *files


def _check_names(secrets: str | None) -> None:
    """Refuses a misspelt setting or a missing secrets folder, which could leave a service open."""
    known = list(Settings.model_fields)
    slips = list(misspellings.in_variables(os.environ, [*known, *_ONLY_VARIABLES]))
    if secrets and not Path(secrets).is_dir():
        slips.append(f"NEPHRON_SECRETS_DIR: there is no folder {secrets}")
    elif secrets:
        slips += misspellings.in_secrets(Path(secrets), known)
    if slips:
        raise InvalidRequestError("bad_setting", "\n".join(slips))
