"""What is remembered of a specimen, so that a later message can correct or withdraw its results."""

import hashlib
import json
import sqlite3
import time

from pydantic import BaseModel

from nephron.lab import Finding, Specimen, fold, left_behind
from nephron_labfeed.orders import Fields, Order
from nephron_labfeed.store import Store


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
    patient: str = ""
    requests: dict[str, Fields] = {}  # by the lab's order number
    reported: dict[str, Reported] = {}  # by model


class Records:
    """One sender's, with the changes that are yet to be saved."""

    def __init__(self, store: Store, sender: str) -> None:
        self._store, self._sender = store, sender
        self._held: dict[str, Record] = {}
        self._changed: set[str] = set()

    def add(self, specimen: Specimen, order: Order, processing_id: str) -> Record:
        """A test message can change nothing that a production message gave."""
        key = self._hash(processing_id, specimen.key)
        self._load("key", key)
        if record := self._held.get(key):
            record.specimen = fold(record.specimen, specimen)
        else:
            patient_key = self._hash(processing_id, specimen.patient_key or specimen.key)
            record = self._held[key] = Record(key=key, patient_key=patient_key, specimen=specimen)
        record.patient = order.patient
        record.requests[specimen.results[0].order] = order.request
        return record

    def withdraw_left_behind(self, revised: Record) -> list[Record]:
        """The records from which a correction of the collection time has taken a result."""
        others = {
            r.specimen.key: r for r in self.of_patient(revised.patient_key) if r is not revised
        }
        withdrawals = left_behind(revised.specimen, [other.specimen for other in others.values()])
        for withdrawal in withdrawals:
            others[withdrawal.key].specimen = fold(others[withdrawal.key].specimen, withdrawal)
        return [others[withdrawal.key] for withdrawal in withdrawals]

    def of_patient(self, patient_key: str) -> list[Record]:
        self._load("patient", patient_key)
        return [record for record in self._held.values() if record.patient_key == patient_key]

    def keep(self, record: Record) -> None:
        self._changed.add(record.key)

    def save(self, db: sqlite3.Connection) -> None:
        for record in (self._held[key] for key in self._changed):
            row = record.key, record.patient_key, time.time(), record.model_dump_json()
            db.execute("REPLACE INTO specimens VALUES (?, ?, ?, ?)", row)

    def _load(self, column: str, value: str) -> None:
        query = f"SELECT key, body FROM specimens WHERE {column} = ?"
        for key, body in self._store.read(query, value):
            if key not in self._held:
                self._held[key] = Record.model_validate_json(body)

    def _hash(self, *parts: str) -> str:
        return hashlib.sha256(json.dumps([self._sender, *parts]).encode()).hexdigest()
