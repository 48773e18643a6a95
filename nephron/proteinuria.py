"""ACR from PCR, both in mg/g, by the crude form of Sumida K et al., Ann Intern Med 2020."""

from collections.abc import Sequence

import numpy as np

from nephron.contract.columns import Floats
from nephron.contract.spec import Category

SUMIDA = [5.3920, 0.3072, 1.5793, 1.1266]
ACR_SOURCE = Category(
    "acr_source",
    "Whether the ACR was measured, or converted from PCR",
    ("measured", "pcr"),
    noted=True,
)


def acr_from_pcr(pcr: Floats, coefficients: Sequence[float] = SUMIDA) -> Floats:
    """The expected ACR for each `pcr`, by the equation's four `coefficients`."""
    a, b, c, d = coefficients
    return np.exp(
        a
        + b * np.log(np.minimum(pcr / 50, 1))
        + c * np.log(np.clip(pcr / 500, 0.1, 1))
        + d * np.log(np.maximum(pcr / 500, 1))
    )
