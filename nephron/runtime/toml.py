"""Reads the TOML files that users write: settings, maps, populations and manifests."""

import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from nephron.errors import InvalidRequestError, cause_of
from nephron.runtime.text import decode

T = TypeVar("T")


def read_toml(path: Path, parse: Callable[[dict[str, Any]], T], reason: str, field: str = "") -> T:
    """Reads the file, and returns what `parse` makes of its content.

    Raises InvalidRequestError, with `reason` and `field`, if the file cannot be read or is not
    TOML, or if `parse` raises ValueError.
    """
    try:
        return parse(tomllib.loads(toml_text(path.read_bytes())))
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else cause_of(error)
        raise InvalidRequestError(reason, f"{path} cannot be used: {cause}", field) from None


def toml_text(content: bytes) -> str:
    """A file's text, in whichever encoding and line endings an editor saved it."""
    return re.sub("\r\n?", "\n", decode(content).text)
