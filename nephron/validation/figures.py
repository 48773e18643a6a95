"""When there are enough patients for figures, and the main ones for any target."""

from nephron.columns import Floats
from nephron.spec import Target
from nephron.validation.cohort import events_in
from nephron.validation.estimates import Estimates
from nephron.validation.targets import yardstick

LEAST_TO_EVALUATE = (10, 5)  # patients and events, below which there is nothing to compute


def computable(target: Target, outcome: Floats) -> bool:
    (patients, least), events = LEAST_TO_EVALUATE, events_in(target, outcome)
    rarer = least if events is None else min(events.sum(), (~events).sum())
    return len(outcome) >= patients and bool(rarer >= least)


def brief(target: Target, estimates: Estimates | Floats, outcome: Floats) -> dict[str, float]:
    """The main figures, without intervals. Empty if the patients are too few."""
    if not computable(target, outcome):
        return {}
    estimates = estimates if isinstance(estimates, Estimates) else Estimates(estimates)
    covers = estimates.covers(outcome)
    coverage = {} if covers is None else {"coverage": float(100 * covers.mean())}
    return yardstick(target).brief(estimates, outcome) | coverage
