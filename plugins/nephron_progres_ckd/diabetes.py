"""How plain diabetes relates to its two kinds: a patient has it if they have either.

Values are 1 for yes, 0 for no and NaN for unknown.
"""

from collections.abc import Collection

import numpy as np

from nephron.arrays import Floats, Mask
from nephron_progres_ckd.variables import DIABETES_KINDS

RELATED = {"diabetes", *DIABETES_KINDS}


def settle(values: dict[str, Floats]) -> Mask:
    """Fills each of the three in from the others. Returns who has a "no" that they contradict."""
    stated, (damaged, plain) = values["diabetes"], (values[name] for name in DIABETES_KINDS)
    shown = (damaged == 1) | (plain == 1) | (values["diabetic_kidney_disease"] == 1)
    neither = (damaged == 0) & (plain == 0)
    values["diabetes"] = has = np.where(shown, 1, np.where(neither & np.isnan(stated), 0, stated))
    for name in DIABETES_KINDS:  # whoever has it has one of them, so two "no"s say nothing
        values[name] = np.where(has == 0, 0, np.where(neither, np.nan, values[name]))
    return np.asarray(shown & (stated == 0))


def may_lapse(values: dict[str, Floats]) -> dict[str, Mask]:
    """For each kind, before `settle`: whose "no" further inputs could turn into unknown."""
    damaged, plain = (values[name] for name in DIABETES_KINDS)
    unsettled = (values["diabetes"] != 0) & (damaged != 1) & (plain != 1)
    return {name: unsettled & (values[name] == 0) for name in DIABETES_KINDS}


def counted_twice(usable: Collection[str]) -> Collection[str]:
    """What a network must leave out: it takes both kinds, or else plain diabetes."""
    if all(kind in usable for kind in DIABETES_KINDS):
        return ["diabetes"]
    return DIABETES_KINDS if "diabetes" in usable else []


def counted_indirectly(nodes: Collection[str], values: dict[str, Floats]) -> dict[str, Mask | bool]:
    """For variables without a node: whose value reaches one all the same, once it is settled."""
    if "diabetes" in nodes:
        return dict.fromkeys(DIABETES_KINDS, True)
    known = [~np.isnan(values[kind]) for kind in DIABETES_KINDS if kind in nodes]
    return {"diabetes": np.any(known, axis=0)}
