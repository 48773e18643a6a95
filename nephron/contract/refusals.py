"""Which patients of a request are refused, and the words for why."""

from collections.abc import Iterator

import numpy as np

from nephron.contract.columns import Indices, Mask
from nephron.contract.spec import Category, Field, Quantity
from nephron.errors import InvalidRequestError, Reason, Refusal


class Refusals:
    """A patient keeps the first refusal given. Refusals hold no values, so few are distinct."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.causes: list[Refusal | None] = [None]
        self.codes = np.zeros(size, np.int32)  # positions in `causes`

    def __bool__(self) -> bool:
        return len(self.causes) > 1

    @property
    def accepted(self) -> Mask:
        return np.equal(self.codes, 0)

    def add(self, rows: Indices, refusal: Refusal) -> None:
        rows = rows[self.codes[rows] == 0]
        if len(rows):
            if refusal not in self.causes:
                self.causes.append(refusal)
            self.codes[rows] = self.causes.index(refusal)

    def add_where(self, rows: Mask, field: Field, reason: Reason) -> None:
        if np.count_nonzero(rows):
            refusal = Refusal(reason.value, field.name, _explain(field, reason))
            self.add(np.flatnonzero(rows), refusal)

    def add_missing(self, rows: Mask, field: Field, stand_ins: list[str]) -> None:
        message = ", or ".join([f"{field.name} is required", *stand_ins])
        if isinstance(field.kind, Category):
            message += f" ({' or '.join(field.kind.values)})"
        self.add(np.flatnonzero(rows), Refusal(Reason.MISSING.value, field.name, message))

    def absorb(self, other: "Refusals", owners: Indices) -> None:
        """Takes over `other`'s refusals; its row i belongs to our row `owners[i]`."""
        for refusal, rows in other.groups():
            self.add(owners[rows], refusal)

    def groups(self) -> Iterator[tuple[Refusal, Indices]]:
        for code, refusal in enumerate(self.causes):
            if refusal is not None:
                yield refusal, np.flatnonzero(self.codes == code)

    def counts(self, among: Mask | None = None) -> dict[str, int]:
        """How many patients each cause refused, the commonest first."""
        tally = np.bincount(self.codes if among is None else self.codes[among])
        commonest = np.argsort(-tally, kind="stable")
        return {
            str(self.causes[code]): int(tally[code]) for code in commonest if code and tally[code]
        }

    def tolist(self) -> list[Refusal | None]:
        return [self.causes[code] for code in self.codes.tolist()]


def unusable(message: str, field: str = "") -> InvalidRequestError:
    """The error to raise for a cohort that cannot be fitted or evaluated on as a whole."""
    return InvalidRequestError("unusable_cohort", message, field)


def _explain(field: Field, reason: Reason) -> str:
    name, kind = field.name, field.kind
    if isinstance(kind, Category):
        return f"{name} must be {' or '.join(kind.values)}"
    assert isinstance(kind, Quantity)
    units = ", ".join(kind.units)
    supported = (field.supported or kind.plausible).describe(kind.unit)
    return {
        Reason.NOT_A_NUMBER: f"{name} must be a number",
        Reason.AMBIGUOUS_NUMBER: f"{name} has a mark that could be decimal or separate thousands; "
        "write it without grouping and with a decimal point (for a file, see --decimal)",
        Reason.NOT_WHOLE: f"{name} must be a whole number"
        + {"1": "", "a": " of years"}.get(kind.unit, f" in {kind.unit}"),
        Reason.CENSORED: f"{name} must be a measured value, not a limit with < or >",
        Reason.MISSING_UNIT: f"{name} needs a unit: {units}",
        Reason.UNKNOWN_UNIT: f"{name} must be in one of these units: {units}",
        Reason.CONFLICTING_UNITS: f"{name} is given two different units",
        Reason.IMPLAUSIBLE: f"{name} must be {kind.plausible.describe(kind.unit)}; "
        "check the value and its unit",
        Reason.UNSUPPORTED: f"this model needs {name} {supported}"
        + (f"; {field.otherwise}" if field.otherwise else ""),
    }[reason]
