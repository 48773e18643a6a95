"""Patients with known outcomes, from a file or a data frame, read through the one intake."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from nephron.columns import Floats, Labels, Mask
from nephron.description import describe_field
from nephron.errors import InvalidRequestError, Refusal
from nephron.intake import Shape, admit
from nephron.quantities import AGE, DEATH, EGFR, FOLLOWUP, KRT, MGFR, SEX, SIMULATED
from nephron.refusals import Refusals
from nephron.residual import PRESERVED, UREA_CLEARANCE
from nephron.scoring import Batch, Scorer
from nephron.spec import Field, Target, Text
from nephron.statistics.risk import kaplan_meier
from nephron.tables.frames import as_polars
from nephron.tables.headers import Layout
from nephron.tables.parts import Part, read_parts
from nephron.tables.reading import open_table
from nephron.v1 import model_pb2
from nephron.validation.identities import written_rows

SHORT_FOLLOWUP = "short_followup"
_MAX_UNEXPLAINED = 0.05
_NUMERIC_ID = re.compile(r"^0*(\d+?)(?:\.0+)?$")
PATIENT_ID = Field(Text("patient_id", "Keeps one patient's rows together"), required=False)
_SIMULATED = Field(SIMULATED, required=False)
OUTCOMES = {
    "mgfr": [Field(MGFR)],
    "krt": [Field(KRT), Field(FOLLOWUP)],
    "urea_clearance": [Field(UREA_CLEARANCE)],
}
_CONTEXT = {
    "mgfr": [Field(AGE), Field(SEX)],
    "krt": [Field(AGE), Field(SEX), Field(EGFR), Field(DEATH)],
    "urea_clearance": [Field(AGE), Field(SEX)],
}
_EVENT_FROM = {"krt": 1, "urea_clearance": PRESERVED}


def events_in(target: Target, outcome: Floats) -> Mask | None:
    """Who had the event, for a target that has one."""
    return outcome >= _EVENT_FROM[target.name] if target.name in _EVENT_FROM else None


@dataclass(frozen=True)
class Cohort:
    """A file's path, or a pandas, polars or Arrow table, and how to read it."""

    source: Any
    columns: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)
    decimal: str = ""
    encoding: str | None = None
    codes: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)
    date_order: str = ""
    sheet: str = ""

    def read(
        self, target: Target, needed: Iterable[Field], wanted: Iterable[Field] = ()
    ) -> "Records":
        """`wanted` are read if they are there."""
        extras = [*wanted, *_CONTEXT[target.name], PATIENT_ID, _SIMULATED]
        fields = {f.name: replace(f, required=False, instead_of="") for f in extras}
        fields |= {f.name: f for f in (*needed, *OUTCOMES[target.name])}
        model = model_pb2.Model(name="the model", inputs=map(describe_field, fields.values()))
        layout = Layout(self.columns, self.units, self.values, self.decimal)
        layout = replace(layout, codes=self.codes, date_order=self.date_order, sheet=self.sheet)
        if isinstance(self.source, str | Path):
            file = open_table(Path(self.source), model, layout, self.encoding)
            frame, layout = pl.concat(file.frames), file.layout
        else:
            frame = as_polars(self.source, model, layout)
        (part,) = read_parts(model, [frame], layout)
        records = Records(part, target)
        Shape(list(fields.values())).check_columns(records.columns)
        return records


class Records:
    """Every row of a cohort. Masks and arrays here have one entry for each, usable or not."""

    def __init__(self, part: Part, target: Target) -> None:
        self.target, self.size, self._differing = target, len(part), part.differing.columns
        self.columns, self._faults = part.read()
        for refusal, _ in admit([_SIMULATED], self.columns, self.size)[1].groups():
            raise InvalidRequestError(refusal.reason, refusal.message, refusal.field)
        self.simulated = bool((self.values(_SIMULATED) == "yes").any())
        # A spreadsheet drops an identifier's leading zeros, and pandas may add ".0".
        given = self.values(PATIENT_ID)
        names = Labels.of(
            [_NUMERIC_ID.sub(itemgetter(1), name).casefold() for name in given.levels]
        )
        ids = Labels(names.levels, names.codes.take(given.codes))
        self.patient_ids = ids.tolist()
        # A number for each patient. A row without an identifier is a patient of its own.
        self.patients = np.where(ids == "", len(ids.levels) + np.arange(self.size), ids.codes)
        self.outcome, self.unlabelled = self._observe()

    def has(self, name: str) -> bool:
        return name in self.columns

    def admit(self, fields: Sequence[Field]) -> Batch:
        admitted = Batch.without_refused(*admit(fields, self.columns, self.size))
        return admitted.also(self._refused(fields))

    def values(self, field: Field) -> Any:
        """Clean, and missing where refused."""
        return self.admit([field]).spread()[field.name].values

    def score(self, scorer: Scorer) -> Batch:
        return scorer.score(self.columns, self.size, {}).also(self._refused(scorer.spec.inputs))

    def _refused(self, fields: Sequence[Field]) -> Refusals:
        """By the table itself: for one of these fields, or for lines that contradict each other."""
        refusals, names = Refusals(self.size), {*(f.name for f in fields), *self._differing}
        for refusal, rows in self._faults.groups():
            if refusal.field in names:
                refusals.add(rows, refusal)
        return refusals

    def identities(
        self, inputs: Sequence[Field], digits: int = 3, without: str = ""
    ) -> list[bytes]:
        """Each row's inputs and outcome as bytes, the same in any file, unit or order.

        Three digits survive a conversion of units or a spreadsheet's rounding, most of the time.
        """
        used = [
            f for f in (*inputs, *OUTCOMES[self.target.name]) if not f.when and f.name != without
        ]
        clean, _ = admit(sorted(used, key=lambda f: f.name), self.columns, self.size)
        return written_rows(clean, digits)

    def count_patients(self, rows: Mask) -> int:
        return int(np.count_nonzero(np.bincount(self.patients[rows])))

    def one_each(self, rows: Mask) -> Mask:
        """One of each patient's `rows`, taken blindly. More would pass for more evidence."""
        order = np.random.default_rng(0).permutation(self.size)[::-1]
        order, chosen = order[rows[order]], np.zeros(self.size, bool)
        chosen[order[np.unique(self.patients[order], return_index=True)[1]]] = True
        return chosen

    def kaplan_meier(self, rows: Mask) -> float:
        """The risk by the horizon among `rows`, those who left early included."""
        followup, krt = self.values(Field(FOLLOWUP)), self.values(Field(KRT))
        known = rows & ~np.isnan(followup) & (krt != "")
        return kaplan_meier((krt == "yes")[known], followup[known], self.target.years)

    def _observe(self) -> tuple[Floats, Refusals]:
        """The measurement, or 1 and 0 for an event by the horizon and none. NaN where unknown."""
        admitted = self.admit(OUTCOMES[self.target.name])
        clean, unknown = admitted.spread(), admitted.refusals
        if not self.target.years:
            measured = np.where(unknown.accepted, clean[self.target.name].values, np.nan)
            if self.target.name == "urea_clearance":
                _check_anuric(measured)
            return measured, unknown
        years, followup = self.target.years, clean["followup"].values
        event: Mask = (clean["krt"].values == "yes") & (followup <= years)
        early, died = ~event & (followup < years), self.values(Field(DEATH, False)) == "yes"
        for rows, how in ((early & died, "in death"), (early, "without an event")):
            message = f"follow-up ended {how} before {years:g} years"
            unknown.add(np.flatnonzero(rows), Refusal(SHORT_FOLLOWUP, "followup", message))
        return np.where(unknown.accepted, event, np.nan), unknown


def _check_anuric(clearances: Floats) -> None:
    """No urine means no test. Leaving those patients out would overstate everyone's function."""
    if np.isnan(clearances).mean() > _MAX_UNEXPLAINED and not (clearances == 0).any():
        message = (
            "urea_clearance is blank or invalid in many rows and 0 in none; give 0 for anuric "
            "patients, and remove the rows of those who were not measured"
        )
        raise InvalidRequestError("unusable_cohort", message, "urea_clearance")
