"""Where data are dense enough for a fit to be trusted."""

import math
from collections.abc import Callable

import numpy as np

from nephron.contract.columns import Floats

_PATIENTS_BEYOND = 15
_PATIENTS_NEARBY = 20
_NEARBY = 0.25  # standard deviations


def dense_range(values: Floats) -> list[float]:
    """Each end has 15 patients beyond it and 20 nearby, or 2.5% of a small cohort.

    Counting those nearby cuts off a long, thin tail, such as the few patients with kidney disease
    in a community cohort. The ends are rounded outward to two digits, to be nobody's own value.
    """
    ordered, few = np.sort(values), len(values) // 40
    scale = np.log(ordered) if ordered[0] > 0 else ordered
    reach = _NEARBY * scale.std()
    nearby = np.searchsorted(scale, scale + reach, "right") - np.searchsorted(scale, scale - reach)
    dense = np.flatnonzero(nearby >= min(_PATIENTS_NEARBY, few))
    beyond = min(_PATIENTS_BEYOND, few)
    low, high = ordered[max(dense[0], beyond)], ordered[min(dense[-1], len(values) - 1 - beyond)]
    return [_two_digits(low, math.floor), _two_digits(high, math.ceil)]


def _two_digits(value: float, outward: Callable[[float], int]) -> float:
    exponent = math.floor(math.log10(abs(value) or 1)) - 1
    return float(f"{outward(round(value / 10.0**exponent, 9))}e{exponent}")
