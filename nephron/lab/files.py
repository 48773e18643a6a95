"""Reads the specimens in files and folders of HL7 v2 messages or FHIR resources."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from nephron.errors import InvalidRequestError
from nephron.lab.fhir.reading import read_resources
from nephron.lab.formats import files_in, format_of, unpacked
from nephron.lab.hl7.reading import is_result, read_orders
from nephron.lab.hl7.segments import FRAMING, HEADER, read_header
from nephron.lab.quoting import printable, quoted
from nephron.lab.revisions import collect
from nephron.lab.specimens import Specimen
from nephron.runtime.files import json_documents, unreadable
from nephron.runtime.text import decode

MAX_BYTES = 500_000_000  # a correction may stand anywhere, so the input is held whole

_BATCH_LINE = re.compile(rb"(?<![^\r\n\x0b])(?:FHS|BHS|BTS|FTS)(?:[^\w\s][^\r\n]*|(?![^\r\n]))")
_BATCH_COUNT = re.compile(rb"[\r\n]BTS[^\w\s](\d{1,9})")


@dataclass
class LabFile:
    """The specimens in some files, and counts of what gave none."""

    is_fhir: bool = False
    specimens: list[Specimen] = field(default_factory=list)
    faults: Counter[str] = field(default_factory=Counter)  # what is unreadable or lacking, by cause
    passed_over: Counter[str] = field(default_factory=Counter)


def read_lab_files(
    paths: Sequence[Path], encoding: str | None, usual: str | None = None
) -> LabFile:
    """Reads files, and folders in the order of their names, as one input.

    `encoding` overrules MSH-18, and `usual` is for messages that name no character set.
    One file among several that cannot be read is counted in `faults`. A lone one raises.
    """
    lab, left = LabFile(), MAX_BYTES
    specimens, resources = list[Specimen](), list[Any]()
    files = [own for path in paths for own in (files_in(path) if path.is_dir() else [path])]
    for path in files:
        try:
            data = unpacked(path, left + 1)
            if (left := left - len(data)) < 0:
                break
            match format_of(path, data):
                case "hl7":
                    specimens += _read_messages(path, data, lab, encoding, usual)
                case "fhir":
                    resources += _documents(path, _text(path, data, encoding))
                case "no results":
                    lab.passed_over["a file is empty, a manifest or a note"] += 1
                case _:
                    raise unreadable(path, "is neither HL7 v2 nor FHIR in JSON")
        except InvalidRequestError as error:
            if len(files) == 1:
                raise
            lab.faults[printable(str(error))] += 1
    if left < 0:
        raise unreadable(path, f"takes the input over {MAX_BYTES // 10**6} MB; split it by patient")
    lab.is_fhir = bool(resources)
    lab.specimens = collect([*specimens, *read_resources(resources, lab.faults)])
    return lab


def _text(path: Path, data: bytes, encoding: str | None) -> str:
    try:
        return decode(data, encoding).text
    except (UnicodeError, LookupError):
        expected = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise unreadable(path, f"is not in {expected}; name its encoding with --encoding") from None


def _read_messages(
    path: Path, data: bytes, lab: LabFile, encoding: str | None, usual: str | None
) -> Iterator[Specimen]:
    # A byte-order mark speaks for the whole file. Otherwise each message may name its own set.
    if is_decoded := bool(encoding) or not data[:1].isascii():
        data = _text(path, data, encoding).encode()
    expected = sum(map(int, _BATCH_COUNT.findall(data)))
    data = _BATCH_LINE.sub(b"", data)
    starts = [header.start() for header in re.finditer(HEADER.encode(), data)]
    if not starts and b"\0" in data:
        raise unreadable(path, "holds NUL characters; name its encoding with --encoding")
    if expected > len(starts):
        lab.faults["a batch is incomplete: BTS-1 counts more messages than it holds"] += 1
    for start, end in pairwise([0, *starts, len(data)]):
        if not (own := data[start:end]).strip(FRAMING.encode()):
            continue
        message = own.decode() if is_decoded else own
        try:
            orders = read_orders(message, usual)
        except InvalidRequestError as error:
            lab.faults[f"a message cannot be read: {error}"] += 1
            continue
        if specimens := [specimen for order in orders for specimen in order.specimens()]:
            yield from specimens
        else:
            header = read_header(message, usual)
            why = "has no OBX segment" if is_result(header) else "is not a result, by MSH-9"
            lab.passed_over[f"a message {why}"] += 1


def _documents(path: Path, text: str) -> list[Any]:
    """The resources at the top level. Numbers keep the digits that they were given."""

    def element(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise unreadable(path, f"gives {quoted(key)} twice in one object; keep one")
        return {name: value for name, value in pairs if value is not None}

    decoder = json.JSONDecoder(object_pairs_hook=element, parse_float=str, parse_int=str)
    try:
        found = [*json_documents(text, decoder)]
    except json.JSONDecodeError as error:
        advice = "; name its encoding with --encoding" if "\0" in text else ""
        raise unreadable(path, f"is not valid JSON: {error}{advice}") from None
    except RecursionError:
        raise unreadable(path, "is nested too deeply") from None
    found = [own for top in found for own in (top if isinstance(top, list) else [top])]
    if not all(isinstance(own, dict) and "resourceType" in own for own in found):
        raise unreadable(path, 'is not FHIR: "resourceType" is not at its top level')
    return found
