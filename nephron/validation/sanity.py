"""Faults of a cohort as a whole, which a trainer would otherwise fit without complaint."""

from collections.abc import Mapping

import numpy as np

from nephron.contract.columns import Floats, Mask
from nephron.errors import InvalidRequestError

_LEAST_OF_EACH_SEX = 20


def check_varied(columns: Mapping[str, Floats]) -> None:
    for name, values in columns.items():
        if not np.ptp(values):
            raise InvalidRequestError("unusable_cohort", f"{name} is the same in every row", name)


def check_sexes(female: Mask, creatinine: Floats | None, mgfr: Floats) -> None:
    women, men = int(female.sum()), int((~female).sum())
    if min(women, men) < _LEAST_OF_EACH_SEX:
        message = f"there are {women} women and {men} men to fit on; it takes "
        raise InvalidRequestError("unusable_cohort", f"{message}{_LEAST_OF_EACH_SEX} of each")
    if creatinine is None:
        return
    # Creatinine times GFR is what the muscles make, which is about a fifth less in women.
    made = np.log(creatinine * mgfr)
    if made[female].mean() - made[~female].mean() > 3 * made.std() * np.sqrt(1 / women + 1 / men):
        message = "the women here make more creatinine than the men; is sex coded the wrong way?"
        raise InvalidRequestError("unusable_cohort", message, "sex")
