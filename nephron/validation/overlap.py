"""Recognises the patients that a version was fitted on, from keyed hashes of their rows."""

import hmac
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass

import numpy as np
import polars as pl

from nephron.contract.columns import Indices, Mask
from nephron.engine.version import Model
from nephron.errors import InvalidRequestError
from nephron.validation.cohort import Records

_MAX_CHANCE = 0.1
_EXPECTED_EARLY = 10  # patients, of whom chance would hardly leave none


@dataclass(frozen=True)
class Marks:
    """Three hashes for each row. A hash's first letter says which it is."""

    patients: Indices
    ids: list[str]  # empty without a patient_id
    exact: list[str]  # inputs and outcome, to three digits
    rough: list[str]  # to two digits and without follow-up, which a later export changes

    @classmethod
    def of(cls, records: Records, model: Model, key: bytes, only: Container[str] = ()) -> "Marks":
        """Hashes each row under `key`. `only` names the inputs to hash, if not all."""

        def hashed(kind: str, values: list[bytes]) -> list[str]:
            return [kind + hmac.digest(key, v, "sha256")[:8].hex() if v else "" for v in values]

        inputs = [f for f in model.scorer.spec.inputs if not only or f.name in only]
        return cls(
            records.patients,
            hashed("i", [name.encode() for name in records.patient_ids]),
            hashed("e", records.identities(inputs)),
            hashed("r", records.identities(inputs, digits=2, without="followup")),
        )

    def tally(self, rows: Mask) -> Counter[str]:
        """How many patients among `rows` have each hash."""
        marks = pl.Series([*self.ids, *self.exact, *self.rough], dtype=pl.String)
        pairs = pl.DataFrame({"patient": np.tile(self.patients, 3), "mark": marks})
        pairs = pairs.filter(np.tile(rows, 3), pl.col("mark") != "").unique()
        return Counter(pairs["mark"].sort().to_list())

    def recognise(self, fitted: Counter[str], strict: bool = True) -> Mask:
        """The rows that were `fitted` on. Strangers can have equal values, so values count only
        if they match more often than the fitted patients match each other."""
        seen = np.array([name in fitted for name in self.ids], bool)
        matches, rate, chance, error = _matches(self.exact, fitted, ~seen, "e")
        if rate > 2 * chance + 3 * error or rate > (1 + chance) / 2 + 3 * error:
            if strict and chance > _MAX_CHANCE:
                raise _inseparable("whose values are too coarse to say which")
            seen |= matches
        _, rate, chance, error = _matches(self.rough, fitted, ~seen, "r")
        if strict and rate > chance + (1 - chance) / 4 + 4 * error:
            raise _inseparable("rounded differently or followed for longer")
        return seen


def check_remainder(records: Records, seen: Mask) -> None:
    """Stops if the fit dropped those who left early, as the remaining rows then hold them all."""
    if not records.outcome.years or seen.all():
        return
    early = ~(records.observed.event | records.observed.followed)
    early &= records.observed.time < 0.9 * records.outcome.years
    if not early[seen].any() and early[~seen].mean() * seen.sum() > _EXPECTED_EARLY:
        message = (
            "the version was fitted on patients in this file, but on none who died or were lost "
            "early, so the rows that remain would understate the risk; use other patients"
        )
        raise InvalidRequestError("overlap", message)


def _matches(
    marks: list[str], fitted: Counter[str], among: Mask, kind: str
) -> tuple[Mask, float, float, float]:
    """Which rows match; the share of `among` that do; the share expected, and its error."""
    matches = np.array([mark in fitted for mark in marks], bool)
    counts = [count for mark, count in fitted.items() if mark[0] == kind]
    chance, size = sum(c for c in counts if c > 1) / (sum(counts) or 1), int(among.sum()) or 1
    return matches, (matches & among).sum() / size, chance, (chance * (1 - chance) / size) ** 0.5


def _inseparable(how: str) -> InvalidRequestError:
    message = (
        f"this file holds patients that the version was fitted on, {how}; use other patients, "
        "or give the same patient_id column here and in training"
    )
    return InvalidRequestError("overlap", message)
