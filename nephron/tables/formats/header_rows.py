"""The rows of a CSV file or a sheet that are not patients: titles, headers, units and gaps."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from nephron import quantities
from nephron.contract.spec import Field, Quantity
from nephron.contract.units import unit_key
from nephron.engine.intake import first_lacking
from nephron.engine.notation import is_blank
from nephron.protocol.description import Description
from nephron.runtime.files import unreadable
from nephron.tables.headers import is_unit_of, name_of, unit_in
from nephron.tables.layout import Layout
from nephron.tables.mixed import TAG
from nephron.tables.sources import BIRTH_DATE, all_fields, headers_of

TITLE_ROWS = 30

Rank = tuple[bool, int, int]


def _is_a_unit(text: str) -> bool:
    known = (kind for kind in vars(quantities).values() if isinstance(kind, Quantity))
    return text == "-" or (not text.isdigit() and any(kind.factor(text) for kind in known))


@dataclass(frozen=True)
class HeaderRows:
    """Tells a file's header from its other rows, by the inputs that it names."""

    path: Path
    model: Description
    layout: Layout

    def inputs_in(self, cells: Sequence[str]) -> list[tuple[Field, str]]:
        fields = list(all_fields(self.model.inputs))
        fields += [BIRTH_DATE for field in self.model.inputs if field.name == "age"]
        return [(field, h) for field in fields for h in headers_of(field, cells, self.layout)]

    def rank(self, cells: Sequence[str], row: int) -> Rank:
        """Highest for the first row that names every required input, or else for the one that
        names most. Starts with whether it names them all."""
        named = {field.name for field, _ in self.inputs_in(cells)}
        given = {*named, *self.layout.values}
        given |= {"age"} if BIRTH_DATE.name in given else set()
        if named and not first_lacking(self.model.inputs, given):
            return True, -row, len(named)
        return False, len(named), -row

    def with_units(self, written: Sequence[str], below: Sequence[str]) -> list[str]:
        """If the row under the header holds units, the headers with those units."""
        cells = dict(zip(written, map(str.strip, below), strict=False))
        found = [
            (field, header)
            for field, header in self.inputs_in(written)
            if field.quantity and not is_blank(cells.get(header, ""))
        ]
        if not found:  # the units may all be of columns that this model does not read
            filled = [cell.strip() for cell in below if cell.strip()]
            are_units = len(below) > 1 and filled and all(map(_is_a_unit, filled))
            return list(written) if are_units else []
        is_a_patient = any(cells[header][0].isdigit() for _, header in found)
        if is_a_patient or not any(is_unit_of(field, cells[header]) for field, header in found):
            return []
        new = {h for field, h in found if unit_key(cells[h]) != unit_key(unit_in(h, field))}
        return [f"{h} [{cells[h]}]" if h in new else h for h in written]

    def patients_in(self, frame: pl.DataFrame, written: Sequence[str]) -> pl.DataFrame:
        """Drops empty rows and repeated headers. Raises for a second header that differs."""
        if all(cells.has_nulls() for cells in frame):
            frame = frame.filter(pl.any_horizontal(pl.all().is_not_null()))
        inputs = [header for _, header in self.inputs_in(frame.columns)]
        if not inputs:
            return frame
        starts = "|".join(name_of(header).partition("_")[0] for header in inputs)
        suspect = frame[:, frame.columns.index(inputs[0])].str.contains(rf"(?i)^\W*(?:{starts})")
        repeats = []
        for position in suspect.arg_true():
            cells = [(cell or "").strip(f"\ufeff {TAG}") for cell in frame.row(position)]
            if cells == [header.strip() for header in written]:
                repeats.append(position)
            elif len(self.inputs_in(cells)) >= min(2, len(inputs)):
                fault = "has a second header that differs; split the file there"
                raise unreadable(self.path, fault)
        return frame.filter(~pl.int_range(pl.len()).is_in(repeats)) if repeats else frame
