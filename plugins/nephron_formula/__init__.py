"""Equations written as TOML files, and Cox models turned into such equations."""

from pathlib import Path
from typing import Any

from nephron import FollowUp, Foreign, Plugin
from nephron_formula.estimator import build, check


def recognise(fitted: Any, outcomes: Any) -> Foreign | None:
    """Takes a lifelines Cox model."""
    if type(fitted).__name__ != "CoxPHFitter":
        return None
    if not isinstance(outcomes, FollowUp):
        raise ValueError("a Cox model gives risks, and the target is a measurement")
    from nephron_formula.from_lifelines import CoxModel

    return CoxModel(fitted, outcomes)


plugin = Plugin(build, Path(__file__).parent / "versions", check=check, recognise=recognise)
