"""Finds files of HL7 v2 or FHIR, without loading the parsers, which a table does not need."""

import gzip
import re
import zlib
from pathlib import Path
from typing import Literal

from nephron.errors import InvalidRequestError
from nephron.runtime.files import unreadable

_START_BYTES = 2**16
_HL7_START = re.compile(rb"(MSH|FHS|BHS)\W[^\w\s]{3}")
_FHIR_START = re.compile(rb'(\[\s*)?\{.*"resourceType"', re.DOTALL)
_MANIFEST_START = re.compile(rb'\{.*"transactionTime"', re.DOTALL)  # of a bulk export


def is_lab_input(path: Path) -> bool:
    """Whether it is a file of HL7 v2 or FHIR, or a folder that holds one."""
    if path.is_dir():
        return any(is_lab_input(own) for own in files_in(path) if own.suffix != ".parquet")
    try:
        return path.is_file() and format_of(path, unpacked(path, _START_BYTES)) in ("hl7", "fhir")
    except InvalidRequestError:
        return not {".hl7", ".ndjson"}.isdisjoint(path.suffixes)


def format_of(path: Path, data: bytes) -> Literal["hl7", "fhir", "no results", "other"]:
    """Tells a file's format by its content, as such files have many extensions."""
    # Without byte-order marks and NULs, the first characters are the same in every encoding.
    start = data[:_START_BYTES].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff \t\r\n\x0b")
    name = path.name.lower().removesuffix(".gz")
    if _FHIR_START.match(start):
        return "fhir"
    if _HL7_START.match(start) or (name.endswith(".hl7") and start[:1] not in (b"", b"<")):
        return "hl7"
    is_empty = not data.strip()
    is_aside = is_empty or _MANIFEST_START.match(start) or name.endswith((".md", ".toml"))
    return "no results" if is_aside else "other"


def files_in(folder: Path) -> list[Path]:
    """All that are not hidden, at any depth, with `9.hl7` before `10.hl7`."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    shown = (path for path in paths if "/." not in f"/{path.relative_to(folder).as_posix()}")
    return sorted(shown, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))


def unpacked(path: Path, most: int) -> bytes:
    """The file's first bytes, after gzip if it is packed with that."""
    try:
        with path.open("rb") as file:
            is_packed = file.peek(2).startswith(b"\x1f\x8b")
            reader = gzip.GzipFile(fileobj=file) if is_packed else file
            data = bytearray()
            while block := reader.read(min(2**20, most - len(data))):
                data += block
            return bytes(data)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise unreadable(path, "is a damaged or incomplete gzip file") from None
    except OSError as error:
        raise unreadable(path, f"cannot be read: {error.strerror}") from None
