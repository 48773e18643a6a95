"""Finds, changes and saves the records of one sender's specimens."""

import hashlib
import json
import sqlite3
from collections import defaultdict
from dataclasses import replace

from nephron.lab import revisions
from nephron.lab.hl7.reading import Order
from nephron.lab.hl7.segments import Segment
from nephron.lab.hl7.writing import Writer
from nephron.lab.revisions import MOST_LINKED, apply_revisions, one_message, patients_differ
from nephron.lab.specimens import PRODUCTION, Specimen
from nephron_labfeed.erasure import is_erased, restore
from nephron_labfeed.record import Fields, Record
from nephron_labfeed.store import MessageStore

_writer = Writer()


class SpecimenStore:
    """One sender's records, with the changes that are yet to be saved."""

    def __init__(self, store: MessageStore, sender: str) -> None:
        self._store, self._sender = store, sender
        self._held: dict[str, Record] = {}
        self._linked: dict[str, dict[str, Record]] = defaultdict(dict)
        self._changed: set[str] = set()
        # For each record that the message in hand has touched: its specimen before that.
        self.before: dict[str, Specimen | None] = {}
        used = store.read("SELECT code FROM sex_codes WHERE sender = ?", sender)
        self.sex_codes = {row["code"] for row in used}  # the letters that it has ever sent

    def add(self, specimen: Specimen, order: Order) -> Record:
        """Applies a specimen to its record, and notes the fields that a result must repeat."""
        key, patient_key = self._hash(specimen.key), self._hash(specimen.patient_group)
        self._load("WHERE key = ?", key)
        if len(sex := specimen.patient.sex) == 1 and specimen.mode == PRODUCTION:
            self.sex_codes.add(sex.upper())
        if record := self._held.get(key):
            self._restore(record, specimen, order)
            self._revise(record, apply_revisions(record.specimen, specimen))
        else:
            record = self._held[key] = Record(key=key, patient_key=patient_key, specimen=specimen)
            self.before[key] = None
        for link in _links(record.specimen):
            self._linked[link][key] = record
        # A late resend must not bring back a birth date or sex that has been corrected.
        if not record.patient or record.specimen.patient == specimen.patient:
            _copy_patient(record, order)
        record.requests[specimen.results[0].order] = _request(order)
        return record

    def withdraw_left_behind(self, specimen: Specimen, order: Order) -> None:
        """Withdraws the results that a revision has taken from its order's other specimens."""
        for link in specimen.links:
            by_key = {own.specimen.key: own for own in self._sharing(link, specimen, order)}
            for withdrawal in revisions.left_behind([own.specimen for own in by_key.values()]):
                other, (gone,) = by_key[withdrawal.key], withdrawal.results
                if gone not in other.specimen.results:
                    # It takes the place, in the order of arrival, of the revision that implies it.
                    parts = [other.specimen, withdrawal]
                    in_order = parts if one_message(gone, specimen.results[0]) else reversed(parts)
                    self._revise(other, apply_revisions(*in_order))

    def of_order(self, specimen: Specimen, order: Order) -> list[Record]:
        """The records that have one of the specimen's order numbers, whatever their patient."""
        found = (own for link in _links(specimen) for own in self._sharing(link, specimen, order))
        return list({record.key: record for record in found}.values())

    def dispute_others(self, corrected: Record) -> None:
        """Puts in doubt the patient's specimens that have another birth date or sex."""
        patient = corrected.specimen.patient
        for other in self.of_patient(corrected.patient_key, with_erased=False):
            own = other.specimen
            if other.patient and not own.disputed and patients_differ(own.patient, patient):
                self._revise(other, replace(own, disputed=True))

    def touched(self) -> list[Record]:
        return [self._held[key] for key in self.before]

    def of_patient(self, patient_key: str, with_erased: bool) -> list[Record]:
        self._load(f"WHERE patient = ? AND erased <= {with_erased:d}", patient_key)
        return [record for record in self._held.values() if record.patient_key == patient_key]

    def keep(self, record: Record) -> None:
        """Marks the record for saving, unless its patient has been erased."""
        if record.patient:
            self._changed.add(record.key)

    def save(self, db: sqlite3.Connection) -> None:
        kept, now = [self._held[key] for key in self._changed], self._store.now()
        rows = [(r.key, r.patient_key, now, r.model_dump_json()) for r in kept]
        db.executemany("REPLACE INTO specimens VALUES (?, ?, ?, ?, 0)", rows)
        links = [(r.key, self._hash(link)) for r in kept for link in _links(r.specimen)]
        db.executemany("INSERT OR IGNORE INTO links VALUES (?, ?)", links)
        codes = [(self._sender, code) for code in self.sex_codes]
        db.executemany("INSERT OR IGNORE INTO sex_codes VALUES (?, ?)", codes)

    def _revise(self, record: Record, specimen: Specimen) -> None:
        self.before.setdefault(record.key, record.specimen)
        record.specimen = specimen

    def _sharing(self, link: str, specimen: Specimen, order: Order) -> list[Record]:
        """The records with a link, in which whatever the specimen states again is restored."""
        clause = f"JOIN links ON specimen = key WHERE link = ? LIMIT {MOST_LINKED + 1}"
        linked = self._linked[link]
        linked |= {record.key: record for record in self._load(clause, self._hash(link))}
        for record in linked.values():
            self._restore(record, specimen, order)
        return list(linked.values())

    def _restore(self, record: Record, specimen: Specimen, order: Order) -> None:
        if not any(map(is_erased, record.specimen.results)):
            return
        is_same_patient = record.patient_key == self._hash(specimen.patient_group)
        restore(record, specimen, _request(order), self._store.keyed, is_same_patient)
        if is_same_patient and not record.patient:
            _copy_patient(record, order)

    def _load(self, clause: str, value: str) -> list[Record]:
        rows = self._store.read(f"SELECT key, body FROM specimens {clause}", value)
        for key, body in rows:
            if key not in self._held:
                self._held[key] = _read(body)
        return [self._held[key] for key, _ in rows]

    def _hash(self, text: str) -> str:
        """The keyed hash of a key. It is of a plain hash, as that is what format 1 stored."""
        inner = hashlib.sha256(json.dumps([self._sender, text]).encode()).hexdigest()
        return self._store.keyed(inner)


def _links(specimen: Specimen) -> list[str]:
    return specimen.links + specimen.order_keys


def _read(body: str) -> Record:
    """Reads a stored record. Format 1 kept the placer's number only in the request."""
    record = Record.model_validate_json(body)
    placers = {order: own.get(2, "").partition("^")[0] for order, own in record.requests.items()}
    results = revisions.with_placers(record.specimen.results, placers)
    record.specimen = replace(record.specimen, results=results)
    return record


def _copy_patient(record: Record, order: Order) -> None:
    record.facility = _writer.tree(order.header.tree(4))
    record.patient = _writer.segment("PID", {1: "1"} | _copied(order.pid, 2, 3, 4, 5, 7, 8, 18))
    if visit := _copied(order.pv1, 2, 3, 19):
        record.patient += _writer.segment("PV1", {1: "1"} | visit)


def _request(order: Order) -> Fields:
    return _copied(order.orc, 2, 3) | _copied(order.obr, 2, 3, 16)


def _copied(segment: Segment, *numbers: int) -> Fields:
    return {number: text for number in numbers if (text := _writer.tree(segment.tree(number)))}
