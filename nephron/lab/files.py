"""Reads the specimens in a file of HL7 v2 messages or FHIR resources."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from nephron.errors import InvalidRequestError
from nephron.files import json_documents, unreadable
from nephron.lab.fhir_reading import read_resources
from nephron.lab.folding import collect
from nephron.lab.hl7v2 import read_message
from nephron.lab.segments import FRAMING, HEADER
from nephron.lab.specimens import Specimen

MAX_BYTES = 500_000_000  # a correction may stand anywhere, so the file is held whole

_BATCH_LINE = re.compile(rb"(?<![^\r\n\x0b])(?:FHS|BHS|BTS|FTS)(?:[^\w\s][^\r\n]*|(?![^\r\n]))")


@dataclass
class LabFile:
    is_fhir: bool
    specimens: list[Specimen] = field(default_factory=list)
    faults: Counter[str] = field(default_factory=Counter)  # what could not be read, by cause
    passed_over: Counter[str] = field(default_factory=Counter)


def read_lab_file(path: Path, encoding: str | None, usual: str | None = None) -> LabFile:
    """`encoding` overrules what messages say of themselves. `usual` is for the silent ones."""
    if path.stat().st_size > MAX_BYTES:
        raise unreadable(path, f"is over {MAX_BYTES // 10**6} MB; split it by patient")
    data = path.read_bytes()
    marked = json.detect_encoding(data)  # by a byte-order mark, or else UTF-8
    is_fhir = data[:4096].decode(marked, "replace").lstrip().startswith("{")
    encoding = encoding or (marked if is_fhir or marked != "utf-8" else None)
    try:
        data = data.decode(encoding).lstrip("\ufeff").encode() if encoding else data
    except (UnicodeError, LookupError):
        raise unreadable(path, f"is not in {encoding}; name its encoding with --encoding") from None
    file = LabFile(is_fhir)
    if is_fhir:
        file.specimens = collect(read_resources(_documents(path, data.decode()), file.faults))
    else:
        file.specimens = collect(_read_messages(data, file, bool(encoding), usual))
    return file


def _read_messages(
    data: bytes, file: LabFile, decoded: bool, usual: str | None
) -> Iterator[Specimen]:
    data = _BATCH_LINE.sub(b"", data)
    starts = [header.start() for header in re.finditer(HEADER.encode(), data)]
    for start, end in pairwise([0, *starts, len(data)]):
        if not (own := data[start:end]).strip(FRAMING.encode()):
            continue
        try:
            message = read_message(own.decode() if decoded else own, usual)
        except InvalidRequestError as error:
            file.faults[f"a message cannot be read: {error}"] += 1
            continue
        if specimens := message.specimens():
            yield from specimens
        else:
            why = "has no OBX segment" if message.is_result else "is not a result, by MSH-9"
            file.passed_over[f"a message {why}"] += 1


def _documents(path: Path, text: str) -> Iterator[Any]:
    """Numbers keep the digits that they were given."""
    decoder = json.JSONDecoder(object_hook=_without_nulls, parse_float=str, parse_int=str)
    try:
        for document in json_documents(text, decoder):
            if not (isinstance(document, dict) and "resourceType" in document):
                raise unreadable(path, 'is not FHIR: "resourceType" is not at its top level')
            yield document
    except json.JSONDecodeError as error:
        raise unreadable(path, f"is not valid JSON: {error}") from None
    except RecursionError:
        raise unreadable(path, "is nested too deeply") from None


def _without_nulls(element: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in element.items() if value is not None}
