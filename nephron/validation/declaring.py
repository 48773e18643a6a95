"""Declares an imported model's inputs, from what its user states and from its patients."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from nephron.contract.columns import Floats
from nephron.contract.spec import Field, Quantity, Text, flag
from nephron.declared import SHARED, Input
from nephron.errors import InvalidRequestError, cause_of
from nephron.tables.mixed import as_text
from nephron.validation.cohort import Records
from nephron.validation.support import dense_range

_MOST_WORDS, _MOST_CODES = 100, 12  # of a category in text, and in whole numbers
_LEAST_MISSING = 20  # patients without an input, for a model to have learnt to do without it


class ModelInput:
    """One input of an imported model. `stated` is its unit, or the keys of an `Input`.

    field: reads the cohort's column as widely as the input's kind allows.
    cells, codes: after `learn`, that column as the model takes it, and its value for each word.
    example: after `learn`, a usual value.

    Raises InvalidRequestError.
    """

    def __init__(self, name: str, stated: str | Mapping[str, Any] | None) -> None:
        self.name = name
        self._stated = dict(stated) if isinstance(stated, Mapping) else {"unit": stated or ""}
        own = {} if name in SHARED else {"description": name}
        self._keys: dict[str, Any] = own | self._stated
        self.unit = self.declared.unit
        self.codes: dict[str, Any] = {}
        if name in SHARED or self.declared.values:
            self.field = self._field()
        elif self.unit:
            self.field = self._field(at_least=-1e15, at_most=1e15)
        else:
            self.field = Field(Text(name, name))

    @property
    def declared(self) -> Input:
        try:
            return Input(**self._keys)
        except ValueError as error:
            raise self._fault(cause_of(error)) from None

    @property
    def required(self) -> bool:
        return self.declared.required

    def check_unit(self, unit: str) -> None:
        """Raises unless the cohort's `unit` for this input is the model's."""
        assert self.field.quantity
        if self.field.quantity.factor(unit) != self.field.quantity.factor(self.unit):
            raise self._fault("fitted_on must hold it in the unit that the model was fitted in")

    def learn(self, records: Records, source: Any) -> None:
        """Takes its range or words, and whether it may be missing, from the cohort's patients."""
        if (header := records.headers.get(self.name)) is None:
            raise self._fault("fitted_on must have a column for it, as the model was given")
        if isinstance(source, pd.DataFrame):
            cells = source.iloc[:, records.table.columns.index(header)].reset_index(drop=True)
        else:
            cells = _typed(as_text(records.table[header]).to_pandas())
        values = records.values(self.field)
        if self.field.quantity:
            numbers, lacking = self._learn_range(self.field.quantity, values), np.isnan(values)
            cells = cells if pd.api.types.is_numeric_dtype(cells) else pd.Series(numbers)
        else:
            # To a model, "None" or "unknown" in a column of its own words is a word like any other.
            as_written = cells.astype("string").str.strip().fillna("").astype(object)
            words = (
                pd.Series(values.tolist()) if self.field.category else self._own_words(as_written)
            )
            self._learn_words(words, cells)
            lacking = words == ""
        self.cells = cells.rename(header)
        self._keys.setdefault("required", bool((lacking & cells.isna()).sum() < _LEAST_MISSING))

    def require(self) -> None:
        """Refuses patients without this input, as the model gives them no answer."""
        if "required" in self._stated:
            raise self._fault("the model gives no answer without it, so it cannot be optional")
        self._keys["required"] = True

    def _learn_range(self, kind: Quantity, values: Floats) -> Floats:
        factor, offset = self.declared.scale(kind)
        numbers = (values - offset) / factor
        if len(set(known := numbers[~np.isnan(numbers)])) < 2:
            raise self._fault("no two patients have different, plausible values; check its unit")
        known = _without_codes(known)
        low, high = dense_range(known)
        if low == high:  # nearly all have one value
            low, high = float(known.min()), float(known.max())
        self._keys.setdefault("at_least", low)
        if "below" not in self._keys:
            self._keys.setdefault("at_most", high)
        self._keys.setdefault("otherwise", "it was fitted on too few such patients")
        usual = np.clip(float(f"{np.median(known):.2g}"), low, high)
        self.example = f"{usual:g}" + ("" if self.unit in ("", "1") else f" {self.unit}")
        return numbers

    def _learn_words(self, words: Any, cells: Any) -> None:
        pairs = pd.DataFrame({"word": words, "cell": cells})[words != ""]
        if pairs.empty:
            raise self._fault("no patient has a known value; say what its codes mean with `codes`")
        self.example, pairs = pairs["word"].mode()[0], pairs.drop_duplicates()
        for word in pairs["word"][pairs["word"].duplicated()]:
            raise self._fault(f"{word} is written in two ways, which the model may tell apart")
        found = dict(zip(pairs["word"], pairs["cell"].tolist(), strict=True))
        self.codes = {w: found[w] for w in self.field.values or sorted(found) if w in found}
        self._keys["values"] = list(self.codes)

    def _own_words(self, texts: Any) -> Any:
        """Takes a column without a unit for a flag, or for a few words or codes."""
        yes_no, found = flag(self.name, ""), set(texts) - {""}
        if all(text.casefold() in yes_no.positions for text in found):
            return texts.map(lambda text: text and yes_no.values[yes_no.positions[text.casefold()]])
        numbers = pd.to_numeric(pd.Series(list(found)), errors="coerce")
        are_codes = len(found) <= _MOST_CODES and (numbers % 1 == 0).all()
        if len(found) > _MOST_WORDS or (numbers.notna().all() and not are_codes):
            raise self._fault('give its unit, or "1" for none; or its values, if it is a category')
        return texts.str.removesuffix(".0") if are_codes else texts

    def _field(self, **keys: Any) -> Field:
        try:
            return self.declared.model_copy(update=keys | {"required": True}).field(self.name)
        except ValueError as error:
            raise self._fault(str(error)) from None

    def _fault(self, cause: str) -> InvalidRequestError:
        return InvalidRequestError("bad_input", f"input {self.name}: {cause}", self.name)


def _without_codes(values: Floats) -> Floats:
    """Drops a code for no value, such as -999: an end further from the rest than they span."""
    if len(distinct := np.unique(values)) <= _MOST_CODES:
        return values
    low, high = float(distinct[1]), float(distinct[-2])
    return values[(2 * low - high <= values) & (values <= 2 * high - low)]


def _typed(texts: Any) -> Any:
    """A file's cells as pandas would have read them, for the user who fitted the model."""
    texts = texts.mask(texts.isin(["", "NA", "N/A", "NaN", "nan", "NULL", "null"]))
    if texts.dropna().str.lower().isin(["true", "false"]).all():
        return texts.str.lower().map({"true": True, "false": False})
    numbers = pd.to_numeric(texts, errors="coerce")
    return numbers if numbers.count() == texts.count() else texts
