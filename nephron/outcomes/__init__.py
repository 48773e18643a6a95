"""What models are measured against. Add one to `_BUILT_IN`, or to a plugin's `outcomes`."""

from dataclasses import replace
from typing import Any

from nephron.contract.plugin import installed_plugins
from nephron.contract.spec import Field, Range, Target
from nephron.errors import InvalidRequestError
from nephron.outcomes.clearance import UREA_CLEARANCE_OUTCOME
from nephron.outcomes.gfr import MEASURED_GFR_OUTCOME
from nephron.outcomes.measurement import Measurement
from nephron.outcomes.outcome import Bar, Estimates, Outcome
from nephron.outcomes.risk import BAR, KRT_TITLE, Risk
from nephron.quantities import DEATH, KRT

__all__ = ["Bar", "Estimates", "Measurement", "Outcome", "Risk", "find_outcome"]

_BUILT_IN: tuple[Outcome[Any], ...] = (
    MEASURED_GFR_OUTCOME,
    UREA_CLEARANCE_OUTCOME,
    Risk(title=KRT_TITLE, event=KRT, thresholds={2: (0.1, 0.4), 5: (0.05,)}),
    Risk(
        title=f"death before {KRT_TITLE}",
        event=DEATH,
        competing=[Field(KRT)],
        bar=replace(BAR, limits={**BAR.limits, "auc": Range(0.65)}),
    ),
)


def find_outcome(target: Target) -> Outcome[Any]:
    """The outcome that a target names, at the target's horizon.

    Raises InvalidRequestError if there is none, if plugins disagree on what it is, or if a risk
    has no horizon or a measurement has one.
    """
    known = list(_BUILT_IN)
    if target.name not in (outcome.name for outcome in known):
        known += [each for plugin in installed_plugins().values() for each in plugin.outcomes]
    if not (found := [outcome for outcome in known if outcome.name == target.name]):
        names = ", ".join(outcome.name for outcome in known)
        problem = f"there is no outcome {target.name!r}; there is {names}"
    elif any(outcome != found[0] for outcome in found):
        problem = f"two installed plugins define the outcome {target.name!r} differently"
    elif isinstance(found[0], Risk) != (target.years > 0):
        problem = f"the target {target.name} {'takes no' if target.years else 'needs its'} years"
    else:
        return replace(found[0], years=target.years)
    raise InvalidRequestError("no_target", problem, "model")
