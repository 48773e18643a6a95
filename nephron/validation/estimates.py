"""What a model says of an outcome, for each row of a cohort."""

import numpy as np

from nephron.contract.refusals import unusable
from nephron.contract.spec import Field, Target
from nephron.engine.scorer import Batch
from nephron.engine.version import Model
from nephron.errors import InvalidRequestError
from nephron.outcomes import Estimates, find_outcome
from nephron.validation.cohort import Records

_ROUNDING = 0.051


def targets_of(model: Model, years: float | None = None) -> list[Target]:
    """Every target of the model, or those with this horizon. Raises if there is none."""
    targets = model.scorer.spec.targets
    if chosen := [target for target in targets if years in (None, target.years)]:
        return chosen
    found = " and ".join(str(find_outcome(t)) for t in targets) or "nothing that can be measured"
    raise InvalidRequestError("no_target", f"{model.label} estimates {found}", "model")


def output_for(model: Model, target: Target) -> Field:
    if not (output := model.scorer.spec.output_for(target)):
        message = f"{model.label} does not estimate {find_outcome(target)}"
        raise InvalidRequestError("no_target", message, "model")
    return output


def estimates_of(model: Model, records: Records, answers: Batch) -> Estimates:
    outcome = records.outcome
    output = output_for(model, outcome.target)
    estimates = outcome.estimates(answers.spread(), output)
    # An output with its target's name comes back as the outcome if a scored file is read.
    if output.name == outcome.name and not outcome.years:
        gaps = np.abs(estimates.value - records.observed)
        if len(known := gaps[~np.isnan(gaps)]) and known.max() < _ROUNDING:
            message = (
                f"{output.name} in this file is {model.label}'s own estimate; give the measured one"
            )
            raise unusable(message, output.name)
    return estimates
