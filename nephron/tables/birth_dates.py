"""Age from a table's birth and collection dates, or checked against them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl

from nephron.ages import age_at
from nephron.columns import Column, Floats, Mask
from nephron.errors import InvalidRequestError, Reason, Refusal
from nephron.intake import admit
from nephron.notation import is_blank
from nephron.quantities import AGE
from nephron.spec import Field
from nephron.tables.dates import days, readings
from nephron.tables.headers import (
    BIRTH_DATE,
    COLLECTION_DATE,
    DATE_ORDERS,
    Layout,
    Source,
    find_header,
)
from nephron.v1 import model_pb2

_DISAGREES = Refusal(
    Reason.CONFLICTING_VALUES.value,
    "age",
    "age is over a year from what the birth and collection dates give",
)
_NO_CENTURY = Refusal(
    "ambiguous_date", "age", "birth_date could be in either century; write its year in full"
)
_UNBORN = Refusal(Reason.IMPLAUSIBLE.value, "age", "the collection date is before birth_date")


@dataclass(frozen=True)
class BirthDates:
    dates: Mapping[str, Source | date]  # birth, then collection: a column, or one for every row
    checking: bool  # whether age itself is given too
    required: bool

    @classmethod
    def find(
        cls,
        model: model_pb2.Model,
        headers: Sequence[str],
        sources: Mapping[str, Source],
        layout: Layout,
    ) -> "BirthDates | None":
        age = next((field for field in model.inputs if field.name == "age"), None)
        if age is None:
            return None
        checking = "age" in sources or "age" in layout.values
        # A forecast is for the age on its index date.
        day = next((f for f in model.inputs if f.name == "index_date"), COLLECTION_DATE)
        day = day if day.name in {*sources, *layout.values} else COLLECTION_DATE
        needed = age.required and not checking
        birth = _find(BIRTH_DATE, headers, layout, checking)
        collection = _find(day, headers, layout, checking) if birth else None
        if birth and collection:
            return cls({BIRTH_DATE.name: birth, day.name: collection}, checking, age.required)
        if birth and needed:
            message = (
                "age needs a collection date beside the birth date; name its column with "
                "--column collection_date=HEADER, or give collection_date=YYYY-MM-DD for every row"
            )
            raise InvalidRequestError("missing_column", message, COLLECTION_DATE.name)
        return None

    @property
    def sources(self) -> dict[str, Source]:
        """The columns that age depends on."""
        found = {name: at for name, at in self.dates.items() if isinstance(at, Source)}
        return {} if self.checking else found

    def ages(self, patients: pl.DataFrame, order: str) -> tuple[Floats, dict[Refusal, Mask]]:
        found = self._readings(patients)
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
        ages = _ages(found[0], found[1], order)
        unstated = found[0]["unstated"].fill_null(False).to_numpy()
        faults |= {_UNBORN: ages < 0, _NO_CENTURY: unstated & (ages + 100 <= AGE.plausible.ends[1])}
        return ages, faults

    def check(self, patients: pl.DataFrame, given: Column, order: str) -> dict[Refusal, Mask]:
        """Refuses only where no reading of the dates fits."""
        if any(isinstance(at, Source) and at.header not in patients for at in self.dates.values()):
            return {}  # they differ between a patient's lines
        stated = np.floor(admit([Field(AGE)], {"age": given}, len(patients))[0]["age"].values)
        birth, collection = self._readings(patients)
        gaps = []
        alike = all(
            f[DATE_ORDERS[0]].equals(f[o]) for f in (birth, collection) for o in DATE_ORDERS
        )
        for each in [order or DATE_ORDERS[0]] if order or alike else DATE_ORDERS:
            gap = stated - np.floor(_ages(birth, collection, each))
            gaps += [abs(gap), np.where(birth["unstated"].fill_null(False), abs(gap - 100), np.nan)]
        return {_DISAGREES: np.fmin.reduce(gaps) > 1}

    def _readings(self, patients: pl.DataFrame) -> list[pl.DataFrame]:
        return [
            readings(
                patients[at.header]
                if isinstance(at, Source)
                else pl.repeat(at, len(patients), eager=True)
            )
            for at in self.dates.values()
        ]


def _ages(birth: pl.DataFrame, collection: pl.DataFrame, order: str) -> Floats:
    collected = days(collection, order)
    return age_at(days(birth, order, collected).to_numpy(), collected.to_numpy())


def _find(
    wanted: model_pb2.Field, headers: Sequence[str], layout: Layout, checking: bool
) -> Source | date | None:
    name = wanted.name
    if name in layout.values:
        if not checking and find_header(wanted, headers, layout) is not None:
            message = f"{name} is given both as a column and as a value for every row"
            raise InvalidRequestError("conflicting_values", message, name)
        with suppress(ValueError):
            return date.fromisoformat(str(layout.values[name])[:10])
        raise InvalidRequestError("wrong_type", f"write {name} as YYYY-MM-DD", name)
    try:
        header = find_header(wanted, headers, layout)
    except InvalidRequestError as error:
        if checking and error.reason == "ambiguous_column":
            return None
        raise
    return None if header is None else Source(wanted, header, "", None)
