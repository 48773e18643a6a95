"""Reads the audit log, of every replica, in order of time."""

import heapq
import json
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import blake2b
from itertools import groupby
from pathlib import Path
from typing import Any, TypeAlias

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from google.protobuf.json_format import ParseDict, ParseError

from nephron.errors import InvalidRequestError, NotFoundError, UnusableVersionError
from nephron.runtime.settings import Settings
from nephron.v1.gateway_pb2 import ScoreBatchRequest, ScoreRequest
from nephron_gateway.admission.audit import FORMAT, Hashes, audit_folder

log = logging.getLogger(__name__)

Record: TypeAlias = dict[str, Any]


def search(
    settings: Settings,
    since: datetime | None = None,
    until: datetime | None = None,
    *,
    client: str | None = None,
    model: str | None = None,
    status: str | None = None,
    request_id: str | None = None,
    inputs: bytes | None = None,
) -> Iterator[Record]:
    """The records that meet every condition given."""
    folder = audit_folder(settings)
    name, _, version = (model or "").partition("@")
    if version and not (version.isdecimal() or re.fullmatch("sha256:[0-9a-f]{64}", version)):
        message = "aliases move, so the log has none; give a version's number or its whole digest"
        raise InvalidRequestError("bad_reference", message, "model")
    stated = {"client": client, "model": name, "status": status and status.upper()}
    stated["version" if version.isdecimal() else "digest"] = version
    wanted = {field: {value} for field, value in stated.items() if value}
    if request_id is not None or inputs is not None:
        hashes = Hashes(settings)
        if others := sum(path.name.split("_")[2] != hashes.key_name for path in _files(folder)):
            log.warning("%d files have another audit_secret, so their hashes cannot match", others)
        if request_id is not None:
            wanted["request_id"] = {request_id, hashes.of_request_id(request_id)}
        if inputs is not None:
            request = _request(inputs)
            wanted["inputs"] = {hashes.of_inputs(request), _earlier_hash(hashes, request)}
    for record in records(folder, since, until):
        if all(record[field] in values for field, values in wanted.items()):
            yield record


def records(
    folder: Path, since: datetime | None = None, until: datetime | None = None
) -> Iterator[Record]:
    """Yields the records between two times. A time with no zone is in UTC, as the log's are."""
    first, last = _stamp(since or datetime(1970, 1, 1)), _stamp(until or datetime.max)
    for day, paths in groupby(_files(folder), lambda path: path.name[:10]):
        if first[:10] <= day <= last[:10]:
            merged = heapq.merge(*map(_read, paths), key=lambda record: record["time"])
            yield from (record for record in merged if first <= record["time"] <= last)


def _files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise NotFoundError("no_audit_log", f"there is no audit log in {folder}; see audit_dir")
    return sorted(path for path in folder.iterdir() if path.match("*_*_*_*.jsonl"))


def _request(document: bytes) -> ScoreRequest | ScoreBatchRequest:
    for request in (ScoreRequest(), ScoreBatchRequest()):
        with suppress(ValueError, TypeError, ParseError):
            ParseDict(json.loads(document), request)
            request.model = request.request_id = ""
            return request
    raise InvalidRequestError("malformed", "the file is no ScoreRequest or ScoreBatchRequest")


def _earlier_hash(hashes: Hashes, request: ScoreRequest | ScoreBatchRequest) -> str:
    """The hash that older records hold: keyed BLAKE2 of the request's GMAC."""
    content = request.SerializeToString(deterministic=True)
    tag = AESGCM(hashes.key(b"gmac")).encrypt(bytes(12), b"", content)
    return blake2b(tag, key=hashes.key(b"inputs"), digest_size=16).hexdigest()


def _stamp(moment: datetime) -> str:
    moment = moment.astimezone(UTC) if moment.tzinfo else moment
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _read(path: Path) -> Iterator[Record]:
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                form = (record := json.loads(line))["format"]
            except (ValueError, LookupError, TypeError):
                if line.strip():
                    log.warning("line %d of %s is not a whole record", number, path)
                continue
            if form != FORMAT:
                message = f"{path} has audit format {form}; read it with a newer Nephron"
                raise UnusableVersionError("unknown_format", message)
            yield record
