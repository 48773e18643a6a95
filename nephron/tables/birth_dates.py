"""Age from a table's birth and collection dates, or checked against them."""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from nephron.contract.columns import Column, Floats, Mask
from nephron.contract.spec import Field
from nephron.engine.ages import (
    FUTURE_COLLECTION,
    PLACEHOLDER_BIRTH,
    age_at,
    is_future,
    is_placeholder,
)
from nephron.engine.intake import validate
from nephron.engine.notation import is_blank
from nephron.errors import InvalidRequestError, Reason, Refusal
from nephron.protocol.description import Description
from nephron.quantities import AGE, INDEX_DATE
from nephron.tables.dates import days, readings
from nephron.tables.layout import DATE_ORDERS, Layout
from nephron.tables.sources import BIRTH_DATE, COLLECTION_DATE, Source, find_header, headers_of

_DISAGREES = Refusal(
    Reason.CONFLICTING_VALUES.value,
    "age",
    "age is over a year from what the birth and collection dates give",
)
_NO_CENTURY = Refusal(
    "ambiguous_date", "age", "birth_date could be in either century; write its year in full"
)
_OLDEST = AGE.plausible.ends[1]
_UNBORN = Refusal(Reason.IMPLAUSIBLE.value, "age", "the collection date is before birth_date")


@dataclass(frozen=True)
class BirthDates:
    """The dates that give a table's ages, or that check them."""

    # Birth, then collection: a column, or one date for every row. Only a check may have several.
    dates: Mapping[str, Sequence[Source | date]]
    checking: bool  # whether age itself is given too
    required: bool

    @classmethod
    def find(
        cls,
        model: Description,
        headers: Sequence[str],
        sources: Mapping[str, Source],
        layout: Layout,
        context: Container[str] = (),
    ) -> "BirthDates | None":
        age = next((field for field in model.inputs if field.name == "age"), None)
        if age is None:
            return None
        checking = "age" in sources or "age" in layout.values
        # A forecast is for the age on its index date.
        day = next((f for f in model.inputs if f.name == INDEX_DATE.name), COLLECTION_DATE)
        day = day if day.name in {*sources, *layout.values} else COLLECTION_DATE
        needed = not checking and "age" not in context and layout.columns.get("age") != ""
        birth = _find(BIRTH_DATE, headers, layout, checking)
        collection = _find(day, headers, layout, checking) if birth else []
        if birth and collection:
            return cls({BIRTH_DATE.name: birth, day.name: collection}, checking, age.required)
        if birth and needed:
            message = (
                "age needs a collection date beside the birth date; name its column with "
                "--column collection_date=HEADER, or give collection_date=YYYY-MM-DD for every row"
            ) + ("" if age.required else "; to do without age, give --column age=")
            raise InvalidRequestError("missing_column", message, COLLECTION_DATE.name)
        return None

    @property
    def sources(self) -> dict[str, Source]:
        """The columns that age depends on."""
        found = {name: at for name, (at, *_) in self.dates.items() if isinstance(at, Source)}
        return {} if self.checking else found

    @property
    def headers(self) -> set[str]:
        return {at.header for own in self.dates.values() for at in own if isinstance(at, Source)}

    def ages(self, patients: pl.DataFrame, order: str) -> tuple[Floats, dict[Refusal, Mask]]:
        found = [own for (own,) in self._readings(patients)]
        faults = {}
        for name, cells in zip(self.dates, found, strict=True):
            unread = cells[order].is_null()
            blanks = [t for t in cells["text"].filter(unread).unique() if t and is_blank(t)]
            absent = cells["text"].fill_null("").is_in(["", *blanks])
            missing = Refusal(Reason.MISSING.value, "age", f"age needs {name}")
            faults[missing] = absent.to_numpy() & self.required
            message = (
                f"{name} must be a whole date, such as 2027-01-31, in the same order as the "
                "others; a year alone or a spreadsheet's day number is not read"
            )
            faults[Refusal("not_a_date", "age", message)] = (unread & ~absent).to_numpy()
        born, collected = _days(found[0], found[1], order)
        ages = age_at(born, collected)
        faults[PLACEHOLDER_BIRTH] = is_placeholder(born, collected)
        if COLLECTION_DATE.name in self.dates:  # a forecast may be for a day to come
            faults[FUTURE_COLLECTION] = is_future(collected)
        unstated = found[0]["unstated"].fill_null(False).to_numpy()
        faults |= {_UNBORN: ages < 0, _NO_CENTURY: unstated & (ages + 100 <= _OLDEST)}
        return ages, faults

    def check(self, patients: pl.DataFrame, given: Column, order: str) -> dict[Refusal, Mask]:
        """Refuses an age that no reading of the dates fits. Impossible dates are ignored."""
        stated = np.floor(validate([Field(AGE)], {"age": given}, len(patients))[0]["age"].values)
        gaps = [np.full(len(patients), np.nan)]
        for birth, collection in product(*self._readings(patients)):
            alike = all(f["dmy"].equals(f[o]) for f in (birth, collection) for o in DATE_ORDERS)
            older = np.where(birth["unstated"].fill_null(False), 100, np.nan)
            for each in [order or "dmy"] if order or alike else DATE_ORDERS:
                dates = _days(birth, collection, each)
                youngest = np.where(is_placeholder(*dates), np.nan, np.floor(age_at(*dates)))
                for ages in (youngest, youngest + older):
                    gaps += [np.where((ages >= 0) & (ages <= _OLDEST), abs(stated - ages), np.nan)]
        return {_DISAGREES: np.fmin.reduce(gaps) > 1}

    def _readings(self, patients: pl.DataFrame) -> list[list[pl.DataFrame]]:
        """Each date's readings. A column that differs between a patient's lines is left out."""
        return [
            [
                readings(pl.repeat(at, len(patients), eager=True))
                if isinstance(at, date)
                else readings(patients[at.header])
                for at in own
                if isinstance(at, date) or at.header in patients
            ]
            for own in self.dates.values()
        ]


def _days(birth: pl.DataFrame, collection: pl.DataFrame, order: str) -> tuple[Any, Any]:
    collected = days(collection, order)
    return days(birth, order, collected).to_numpy(), collected.to_numpy()


def _find(
    wanted: Field, headers: Sequence[str], layout: Layout, checking: bool
) -> list[Source | date]:
    name = wanted.name
    found = headers_of(wanted, headers, layout)
    if not (checking and (found or name in layout.values)):
        find_header(wanted, headers, layout)  # raises for several, a wrong name, or a value too
    if name in layout.values:
        with suppress(ValueError):
            return [date.fromisoformat(str(layout.values[name])[:10])]
        raise InvalidRequestError("wrong_type", f"write {name} as YYYY-MM-DD", name)
    return [Source(wanted, header) for header in found]
