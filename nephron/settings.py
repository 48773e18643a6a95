"""Settings, from flags, NEPHRON_* variables and nephron.toml, in that order."""

import ipaddress
import os
import tomllib
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from nephron.errors import InvalidRequestError, cause_of

_DEFAULT_HOME = "~/.nephron"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="NEPHRON_", env_nested_delimiter="__", env_ignore_empty=True, frozen=True
    )

    home: Path = Path(_DEFAULT_HOME)
    host: str = "127.0.0.1"
    port: int = Field(50051, ge=0, le=65535)
    server: str = ""
    tracking_uri: str = ""
    redis_url: str = ""
    cache_seconds: int = Field(3600, ge=0)
    cache_secret: SecretStr | None = Field(None, min_length=32)
    site_secret: SecretStr | None = Field(None, min_length=32)
    shadow_share: float = Field(0.1, ge=0, le=1)
    metrics_port: int | None = Field(None, ge=1, le=65535)
    estimators: dict[str, str] = {}
    estimator_timeout: float = Field(30, gt=0)
    simulation: str = ""
    simulation_threads: int = Field(0, ge=0, le=256)
    scheduler: str = ""
    poll_seconds: float = Field(2, gt=0)
    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"

    @classmethod
    def load(cls, **flags: Any) -> "Settings":
        try:
            settings = cls(**{name: value for name, value in flags.items() if value is not None})
        except (ValidationError, SettingsError) as error:
            raise InvalidRequestError("bad_setting", f"setting {cause_of(error)}") from None
        return settings

    def state(self, name: str) -> Path:
        """A path in the home folder, which is made private on first use."""
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.home / name

    def address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().resolve()

    @field_validator("host")
    @classmethod
    def _loopback(cls, host: str) -> str:
        if not ipaddress.ip_address("127.0.0.1" if host == "localhost" else host).is_loopback:
            raise ValueError(
                "Nephron has no encryption or authentication, so it binds loopback only; "
                "put a proxy that has them in front of it"
            )
        return host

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
        files = (InitSettingsSource(settings_cls, _read_toml(folder)) for folder in (Path(), home))
        return init_settings, env_settings, *files


def _read_toml(folder: Path) -> dict[str, Any]:
    path = folder / "nephron.toml"
    try:
        return tomllib.loads(path.read_text("utf-8-sig")) if path.is_file() else {}
    except ValueError as error:
        raise InvalidRequestError("bad_setting", f"{path} cannot be read: {error}") from None
