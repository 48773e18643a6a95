"""A population: for each input of a simulator, how it is spread over patients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from nephron.contract.columns import Column, Labels, Mask
from nephron.contract.spec import Field
from nephron.engine.intake import Shape, first_lacking, validate
from nephron.engine.scorer import read_choices
from nephron.errors import InvalidRequestError
from nephron.rows import row_of, stack
from nephron.runtime.toml import read_toml
from nephron.simulation.distributions import Continuous, Discrete, uniforms
from nephron.simulation.entries import impossible, read_entry, read_value

Entries: TypeAlias = Mapping[str, Any]


def read_population(path: Path) -> dict[str, Any]:
    entries = read_toml(path, dict, "unreadable_file", "population")
    if not entries:  # or the default would pass for the user's own
        raise InvalidRequestError("unreadable_file", f"{path} names no input", "population")
    return entries


@dataclass(frozen=True)
class _Input:
    field: Field
    # One distribution for each value of the input named `by`, or one for everyone under None.
    groups: Mapping[Any, Continuous | Discrete]
    by: str = ""

    @property
    def levels(self) -> list[Any] | None:
        """Every value that can be drawn, if they can be listed."""
        discrete = [d for d in self.groups.values() if isinstance(d, Discrete)]
        listed = sorted({value for distribution in discrete for value in distribution.shares})
        return listed if len(discrete) == len(self.groups) else None


class Population:
    """Draws patients from a simulator's default entries and a caller's overrides."""

    def __init__(self, fields: Sequence[Field], default: Entries, overrides: Entries) -> None:
        self._fields = {field.name: field for field in fields}
        # An input and its stand-in are one choice: the default's would hide the user's.
        roots = {field.name: field.instead_of or field.name for field in fields}
        replaced = {roots.get(name) for name in overrides}
        self._entries = {n: e for n, e in default.items() if roots.get(n, n) not in replaced}
        self._entries |= overrides
        Shape(fields).check_row(dict.fromkeys(self._entries, ("", "")))
        if name := first_lacking(fields, self._entries):
            raise impossible(name, "is required")
        self._inputs: dict[str, _Input] = {}  # each after the one that it depends on
        self._series: dict[str, Column] = {}
        for name, entry in self._entries.items():
            if self._fields[name].series:
                self._series[name] = _read_series(self._fields[name], entry)
            else:
                self._read(name)

    def draw(
        self, seed: int, start: int, stop: int, again: Sequence[Mask] = ()
    ) -> dict[str, Column]:
        """Clean columns for the patients from `start` up to `stop`. Each of `again` is redrawn."""
        size = stop - start
        columns = {name: one.take(np.zeros(size, np.intp)) for name, one in self._series.items()}
        for name, own in self._inputs.items():
            ranks = uniforms(seed, name, start, stop)
            for attempt, redrawn in enumerate(again, 1):
                ranks[redrawn] = uniforms(seed, f"{name} {attempt}", start, stop)[redrawn]
            words = None if own.field.quantity else own.levels
            values: Any = np.empty(size, np.intp if words else np.float64)
            for level, distribution in own.groups.items():
                rows: Mask | slice = columns[own.by].values == level if own.by else slice(None)
                if isinstance(distribution, Continuous):
                    values[rows] = distribution.draw(ranks[rows])
                else:
                    choices = [words.index(v) if words else v for v in distribution.shares]
                    values[rows] = np.take(choices, distribution.positions(ranks[rows]))
            if words:
                columns[name] = Column(texts=Labels(words, values))
            else:
                columns[name] = Column(values, unit=own.field.unit)
        return columns

    def _read(self, name: str, waiting: Sequence[str] = ()) -> _Input:
        if name in self._inputs:
            return self._inputs[name]
        field, entry = self._fields[name], self._entries[name]
        if isinstance(entry, Mapping) and "by" in entry:
            own = self._read_groups(field, entry, [*waiting, name])
        else:
            own = _Input(field, {None: read_entry(field, entry)})
        return self._inputs.setdefault(name, own)

    def _read_groups(self, field: Field, entry: Entries, waiting: Sequence[str]) -> _Input:
        if (by := str(entry["by"])) in waiting:
            raise impossible(field.name, "depends on itself")
        single = by in self._entries and not self._fields[by].series
        if not single or (levels := self._read(by, waiting).levels) is None:
            raise impossible(field.name, "can differ only by an input that has a value or shares")
        tables = {k: v for k, v in entry.items() if isinstance(v, Mapping) and k != "shares"}
        shared = {k: v for k, v in entry.items() if k not in tables and k != "by"}
        groups = {
            read_value(self._fields[by], key): read_entry(field, {**shared, **table})
            for key, table in tables.items()
        }
        if len(groups) < len(tables):
            raise impossible(field.name, f"has two tables for one {by}")
        for level in (level for level in levels if level not in groups):
            label = level if isinstance(level, str) else f"{level:g}"
            raise impossible(field.name, f"differs by {by}, and has no table for {label}")
        return _Input(field, groups, by)


def _read_series(field: Field, samples: Any) -> Column:
    """Reads a series, which is the same for every patient."""
    given = row_of({field.name: samples})
    read_choices([field], given, "in the population,")
    return validate([field], stack([given]), 1)[0][field.name]
