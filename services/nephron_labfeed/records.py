"""What is remembered of a specimen, so that a later message can correct or withdraw its results."""

import hashlib
import json
import sqlite3
import time
from collections import defaultdict

from pydantic import BaseModel, Field

from nephron.lab import Finding, Specimen, fold, left_behind
from nephron.lab.folding import MOST_LINKED
from nephron.lab.hl7v2 import Order
from nephron.lab.segments import Segment
from nephron_labfeed.store import Store
from nephron_labfeed.writing import Writer

Fields = dict[int, str]

_writer = Writer()


class Reported(BaseModel):
    """The last word on a specimen from one model."""

    grounds: str  # equal for selections that would give the same result
    request: Fields
    findings: list[Finding] = []
    label: str = ""
    evidence: str = ""


class Record(BaseModel):
    key: str
    patient_key: str
    specimen: Specimen
    facility: str = ""  # MSH-4
    patient: str = ""  # PID and PV1
    requests: dict[str, Fields] = Field(default_factory=dict)  # of OBR, by the lab's order number
    reported: dict[str, Reported] = Field(default_factory=dict)  # by model


class Records:
    """One sender's, with the changes that are yet to be saved."""

    def __init__(self, store: Store, sender: str) -> None:
        self._store, self._sender = store, sender
        self._held: dict[str, Record] = {}
        self._linked: dict[str, dict[str, Record]] = defaultdict(dict)
        self._changed: set[str] = set()

    def add(self, specimen: Specimen, order: Order) -> Record:
        """Also notes the fields that a result must repeat to find its place."""
        key = self._hash(specimen.key)
        self._load("WHERE key = ?", key)
        if record := self._held.get(key):
            record.specimen = fold(record.specimen, specimen)
        else:
            patient_key = self._hash(specimen.patient_key or specimen.key)
            record = Record(key=key, patient_key=patient_key, specimen=specimen)
        self._hold(record)
        record.facility = _writer.tree(order.header.tree(4))
        record.patient = _writer.segment("PID", {1: "1"} | _copied(order.pid, 2, 3, 5, 7, 8, 18))
        if visit := _copied(order.pv1, 2, 3, 19):
            record.patient += _writer.segment("PV1", {1: "1"} | visit)
        request = _copied(order.orc, 2, 3) | _copied(order.obr, 2, 3, 16)
        record.requests[specimen.results[0].order] = request
        return record

    def withdraw_left_behind(self, record: Record) -> list[Record]:
        """The records, among it and its order's others, that a revision has taken a result from."""
        changed = []
        for link in record.specimen.links:
            clause = f"JOIN links ON specimen = key WHERE link = ? LIMIT {MOST_LINKED + 1}"
            self._load(clause, self._hash(link))
            for withdrawal in left_behind([own.specimen for own in self._linked[link].values()]):
                other = self._held[self._hash(withdrawal.key)]
                if withdrawal.results[0] not in other.specimen.results:
                    other.specimen = fold(other.specimen, withdrawal)
                    changed.append(other)
        return changed

    def of_patient(self, patient_key: str) -> list[Record]:
        self._load("WHERE patient = ?", patient_key)
        return [record for record in self._held.values() if record.patient_key == patient_key]

    def keep(self, record: Record) -> None:
        self._changed.add(record.key)

    def save(self, db: sqlite3.Connection) -> None:
        kept, now = [self._held[key] for key in self._changed], time.time()
        rows = [(r.key, r.patient_key, now, r.model_dump_json()) for r in kept]
        db.executemany("REPLACE INTO specimens VALUES (?, ?, ?, ?)", rows)
        links = [(r.key, self._hash(link)) for r in kept for link in r.specimen.links]
        db.executemany("INSERT OR IGNORE INTO links VALUES (?, ?)", links)

    def _load(self, clause: str, value: str) -> None:
        for key, body in self._store.read(f"SELECT key, body FROM specimens {clause}", value):
            if key not in self._held:
                self._hold(Record.model_validate_json(body))

    def _hold(self, record: Record) -> None:
        self._held[record.key] = record
        for link in record.specimen.links:
            self._linked[link][record.key] = record

    def _hash(self, text: str) -> str:
        return hashlib.sha256(json.dumps([self._sender, text]).encode()).hexdigest()


def _copied(segment: Segment, *numbers: int) -> Fields:
    return {number: text for number in numbers if (text := _writer.tree(segment.tree(number)))}
