"""The baseline table: who the patients were when they entered."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from nephron.contract.columns import Floats, Mask
from nephron.contract.spec import Field
from nephron.quantities import AGE, SEX
from nephron.statistics.tables import Section
from nephron.validation.cohort import Records

_FEWEST = 10  # in a column or a median, which would otherwise tell of one patient
_UNITS = {"1": "", "a": ", years", "mL/min/{1.73_m2}": ", mL/min/1.73 m2"}


def baseline(records: Records, inputs: Sequence[Field], rows: Mask) -> Section:
    """Age, sex and each input or measured outcome that the file has, for `rows`."""
    outcome = records.outcome
    groups = {"All": np.ones(rows.sum(), bool)} | outcome.groups(records.observed[rows])
    groups = {title: group for title, group in groups.items() if group.sum() >= _FEWEST}
    measured = [] if outcome.years else outcome.columns
    fields = {f.name: f for f in (Field(AGE), Field(SEX), *inputs, *measured) if not f.when}
    table = [["Patients", *(f"{group.sum():,}" for group in groups.values())]]
    for name, field in fields.items():
        if not (records.has(name) and (field.quantity or field.category)):
            continue
        column = records.validate([replace(field, supported=None, instead_of="")]).spread()[name]
        values = column.take(np.flatnonzero(rows)).values
        if field.quantity:
            title, missing = name + _UNITS.get(field.unit, f", {field.unit}"), np.isnan(values)
            lines = [[title, *(_median(values[g & ~missing]) for g in groups.values())]]
        else:
            words, missing = [w for w in field.values if w != "no"], values == ""
            lines = [
                [f"{name} {w}", *_counts(values == w, groups)] for w in words if (values == w).any()
            ]
        if not missing.all():
            table += lines
            table += [[f"{name} missing", *_counts(missing, groups)]] if missing.any() else []
    note = f"Median (IQR), or patients (share). A group of under {_FEWEST} has no column."
    return Section("Baseline", ["", *groups], table, note)


def _median(values: Floats) -> str:
    if len(values) < _FEWEST:
        return ""
    quartiles = np.quantile(values, [0.5, 0.25, 0.75])
    return "{:,g} ({:,g} to {:,g})".format(*(float(f"{each:.3g}") for each in quartiles))


def _counts(rows: Mask, groups: Mapping[str, Mask]) -> list[str]:
    return [f"{rows[group].sum():,} ({rows[group].mean():.0%})" for group in groups.values()]
