"""Untidy invented patients for any model, made from its spec and its example.

Each quantity varies around the example's, in a unit drawn from those that it allows. Every tenth
patient has a value that is censored, impossible or missing, and optional values are often missing.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from benchmarks.gateways import MODEL
from benchmarks.peers.equation import egfr
from nephron import Refusal, Version
from nephron.contract.columns import Column, Labels, Table, take
from nephron.contract.plugin import installed_plugins
from nephron.contract.spec import Quantity
from nephron.engine.scorer import Scorer
from nephron.rows import row_of

RANDOM = np.random.default_rng(0)


@dataclass(frozen=True)
class Bundled:
    name: str
    plugin: str
    scorer: Scorer

    @property
    def label(self):
        """With the version, as a research model has no champion."""
        return f"{self.name}@1"

    @property
    def output(self):
        """The one that is checked."""
        return self.scorer.spec.outputs[0].name


def bundled_models():
    return [
        Bundled(path.stem, name, Version.read(path).load())
        for name, plugin in installed_plugins().items()
        if plugin.bundled
        for path in sorted(plugin.bundled.glob("*.json"))
    ]


@dataclass(frozen=True)
class Patients:
    model: Bundled
    columns: dict[str, Column]
    size: int

    @cached_property
    def answers(self):
        return self.model.scorer.score(self.columns, self.size, {}).spread()

    @cached_property
    def frame(self):
        return _frame(self.columns)

    def rows(self):
        """As a Python or JSON caller writes them."""
        return list(map(_with_units, self.frame.iter_rows(named=True)))

    def check(self, found):
        """NaN stands for a refusal."""
        expected = self.answers[self.model.output].numbers
        assert np.isnan(expected).mean() < 0.3 or self.size < 100, "too many are refused"
        if self.model.name == MODEL:
            expected = np.where(np.isnan(expected), np.nan, self._by_equation())
        np.testing.assert_allclose(np.asarray(found, float), expected, rtol=1e-9)

    def _by_equation(self):
        def converted(name, factors):
            column = self.columns[name]
            return np.abs(column.numbers) * column.units.pick(factors)

        per_litre = {"mg/dL": 1, "umol/L": 1 / 88.4, "mmol/L": 1000 / 88.4, "mg/L": 0.1}
        female = self.columns["sex"].texts == "F"
        return egfr(converted("age", {"a": 1}), female, converted("creatinine", per_litre))


def draw(model, size):
    spec, scorer = model.scorer.spec, model.scorer
    example = scorer.validate(scorer.stack([row_of(spec.example)]), 1, {}).columns
    columns = take({name: example[name] for name in spec.example}, np.zeros(size, int))
    if "sex" in columns:  # other categories decide whom a model supports
        columns["sex"] = Column(texts=Labels(["F", "M"], RANDOM.integers(2, size=size)))
    fields = [replace(f, required=True) if _is_needed(f, scorer) else f for f in spec.inputs]
    return Patients(model, _untidy(fields, columns, np.arange(size), spoil=True), size)


def _is_needed(field, scorer):
    """Whether the example is refused without this optional input, as without its bun."""
    if field.required or field.name not in scorer.spec.example:
        return False
    without = {name: value for name, value in scorer.spec.example.items() if name != field.name}
    return isinstance(scorer.score_rows([row_of(without)], {})[0], Refusal)


def _untidy(fields, columns, firsts, spoil):
    """`firsts` says where each patient's values begin."""
    fields = [field for field in fields if field.name in columns and _is_given(columns[field.name])]
    varied = [field for field in fields if _varies(field.kind)]
    untidy = {}
    for field in fields:
        column = columns[field.name]
        if (table := column.table) is not None:
            starts = np.cumsum(table.lengths) - table.lengths
            samples = _untidy(field.kind.fields, table.columns, starts, spoil=not varied)
            untidy[field.name] = Column(table=Table(table.lengths, samples))
        elif field in varied:
            untidy[field.name] = _vary(field.kind, column.numbers, exact=field is varied[0])
            if not field.required and len(column) == len(firsts):  # not within a series
                untidy[field.name].numbers[1:][RANDOM.random(len(column) - 1) < 0.05] = np.nan
        elif column.numbers is not None:
            unit = Labels([column.unit], np.zeros(len(column), int))
            untidy[field.name] = Column(column.numbers, units=unit)
        else:
            untidy[field.name] = column
    if spoil and varied:
        given = [f for f in varied if not np.isnan(columns[f.name].numbers[0])]
        name = ([field for field in given if field.required] or given)[-1].name
        untidy[name] = _spoil(untidy[name], firsts[9::10])
    return untidy


def _is_given(column):
    """A series comes back from intake with every field that it might have had."""
    if column.numbers is not None:
        return not np.isnan(column.numbers).all()
    return column.table is not None or (column.texts != "").any()


def _varies(kind):
    """Counts, hours and minutes stay, as they must agree with each other."""
    return isinstance(kind, Quantity) and not kind.whole and "min" not in kind.units


def _vary(kind, values, exact):
    """One quantity keeps all its digits, so that no patient comes twice."""
    size = len(values)
    units = [kind.unit] if kind.unit_implied else [u for u in kind.units if u not in kind.offsets]
    chosen = Labels(units, RANDOM.integers(len(units), size=size))
    numbers = (
        values * RANDOM.uniform(0.9, 1.1, size) / chosen.pick({u: kind.factor(u) for u in units})
    )
    if not exact:
        numbers = pl.Series(numbers).round_sig_figs(3).to_numpy(writable=True)
    return Column(numbers, units=chosen)


def _spoil(column, rows):
    column.numbers[rows] = np.nan
    column.numbers[rows[1::3]] = -1
    censored = np.zeros(len(column), int)
    censored[rows[::3]] = 1
    return replace(column, texts=Labels(["", "<1"], censored))


def _frame(columns):
    def words(labels):
        return pl.Series([level or None for level in labels.levels], dtype=str).gather(labels.codes)

    frame = {}
    for name, column in columns.items():
        if (table := column.table) is not None:
            shape = (len(table), int(table.lengths[0]))
            frame[name] = _frame(table.columns).to_struct().reshape(shape).arr.to_list()
        elif column.numbers is None:
            frame[name] = words(column.texts)
        else:
            frame[name] = pl.Series(column.numbers, nan_to_null=True)
            if column.texts:
                frame[name] = frame[name].cast(str).fill_null(words(column.texts))
            frame[f"{name}_unit"] = words(column.units)
    return pl.DataFrame(frame)


def _with_units(cells):
    row = {}
    for name, value in cells.items():
        if isinstance(value, list):
            row[name] = list(map(_with_units, value))
        elif value is not None and not name.endswith("_unit"):
            unit = cells.get(f"{name}_unit", "1")
            row[name] = value if unit == "1" else f"{value} {unit}"
    return row
