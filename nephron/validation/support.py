"""For a trainer: where a cohort supports a fit, and faults that it would fit without complaint."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from nephron.contract.columns import Floats, Mask
from nephron.contract.refusals import unusable

__all__ = ["check_sexes", "check_varied", "dense_range", "unusable"]

_PATIENTS_BEYOND = 15
_PATIENTS_NEARBY = 20
_NEARBY = 0.25  # standard deviations
_LEAST_OF_EACH_SEX = 20


def dense_range(values: Floats) -> list[float]:
    """The lowest and highest of `values` that a fit can be trusted for.

    Each end has 15 patients beyond it and 20 nearby, or 2.5% of a small cohort, which cuts off a
    long, thin tail. The ends are rounded outward to two digits, to be nobody's own value.
    """
    ordered, few = np.sort(values), len(values) // 40
    scale = np.log(ordered) if ordered[0] > 0 else ordered
    reach = _NEARBY * scale.std()
    nearby = np.searchsorted(scale, scale + reach, "right") - np.searchsorted(scale, scale - reach)
    dense = np.flatnonzero(nearby >= min(_PATIENTS_NEARBY, few))
    beyond = min(_PATIENTS_BEYOND, few)
    low, high = ordered[max(dense[0], beyond)], ordered[min(dense[-1], len(values) - 1 - beyond)]
    return [_two_digits(low, math.floor), _two_digits(high, math.ceil)]


def check_varied(columns: Mapping[str, Floats]) -> None:
    """Raises InvalidRequestError if one of the named `columns` is the same in every row."""
    for name, values in columns.items():
        if not np.ptp(values):
            raise unusable(f"{name} is the same in every row", name)


def check_sexes(female: Mask, creatinine: Floats | None, mgfr: Floats) -> None:
    """Raises InvalidRequestError if a sex is rare, or `creatinine` shows them to be swapped."""
    women, men = int(female.sum()), int((~female).sum())
    if min(women, men) < _LEAST_OF_EACH_SEX:
        message = f"there are {women} women and {men} men to fit on; it takes "
        raise unusable(f"{message}{_LEAST_OF_EACH_SEX} of each")
    if creatinine is None:
        return
    # Creatinine times GFR is what the muscles make, which is about a fifth less in women.
    made = np.log(creatinine * mgfr)
    if made[female].mean() - made[~female].mean() > 3 * made.std() * np.sqrt(1 / women + 1 / men):
        message = "the women here make more creatinine than the men; is sex coded the wrong way?"
        raise unusable(message, "sex")


def _two_digits(value: float, outward: Callable[[float], int]) -> float:
    exponent = math.floor(math.log10(abs(value) or 1)) - 1
    return float(f"{outward(round(value / 10.0**exponent, 9))}e{exponent}")
