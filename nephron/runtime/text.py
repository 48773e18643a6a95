"""Turns bytes into text, by one rule for tables and for lab messages."""

from math import inf
from typing import NamedTuple

import charset_normalizer

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the last reads Latin-1 too


class Decoded(NamedTuple):
    """A text, and the encoding that it was in."""

    text: str  # without a byte-order mark
    encoding: str


def decode(data: bytes, encoding: str | None = None) -> Decoded:
    """Reads `data` in the stated encoding, or else as UTF-8, marked UTF-16 or Windows-1252.

    Raises `UnicodeError` if it is not in that encoding, or in none of these, and `LookupError`
    if there is no encoding of the stated name.
    """
    if not encoding:
        # All the bytes must fit, but the library's test for prose is turned off, as it would
        # rule out a table for its digits and delimiters.
        found = charset_normalizer.from_bytes(
            data,
            steps=1,
            chunk_size=1,
            threshold=inf,
            cp_isolation=_ENCODINGS,
            preemptive_behaviour=False,
        ).best()
        if found is None:
            raise UnicodeError("not UTF-8, UTF-16 or Windows-1252")
        encoding = found.encoding
    return Decoded(data.decode(encoding).lstrip("\ufeff"), encoding)
