"""What the readers of tables and of lab messages share."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nephron.errors import InvalidRequestError

_NOT_SPACE = re.compile(r"\S")


def unreadable(path: Path, fault: str) -> InvalidRequestError:
    """The error for a file that cannot be read. `fault` follows its name."""
    return InvalidRequestError("unreadable_file", f"{path.name} {fault}")


def json_documents(text: str, decoder: json.JSONDecoder) -> Iterator[Any]:
    """Yields each JSON document in a text: one, or several as in JSON Lines."""
    end = 0
    while start := _NOT_SPACE.search(text, end):
        document, end = decoder.raw_decode(text, start.start())
        yield document
