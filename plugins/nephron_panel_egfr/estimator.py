"""Serves a panel: its spec, its refusals and its outputs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nephron import Estimator, Field, Parameters, Patients, Range, Reason, Refusal, Spec, Text
from nephron import quantities as q
from nephron.arrays import Floats, listed
from nephron.gfr import ABSOLUTE, BSA_FOR_ABSOLUTE, STEADY_STATE, gfr_outputs, report_gfr
from nephron_panel_egfr.markers import LEAST, quantity
from nephron_panel_egfr.panel import LogMarkers, Panel
from nephron_panel_egfr.parameters import PanelParameters

_DISCOUNTED = Text(
    "discounted", "The markers that were judged to mislead; empty if none was", noted=True
)
_UNMEASURED = Text("unmeasured", "The markers that were not given; empty if all were")
_DISCORDANT = Refusal(
    "discordant_markers",
    "egfr",
    "the markers disagree too much to say which are right; check each value and its unit",
)
_FEW_MARKERS = (
    "Two markers can show that they disagree, but not which is wrong, so neither is ever "
    "discounted. Three can show one that is far out, but not two that move together."
)
PLAUSIBLE_FOLD = 300  # either way from the typical value, for a lab's own marker
_QUICK_MARKERS = 10


def sample_of(patients: Patients, names: Sequence[str], age_and_sex: bool) -> LogMarkers:
    markers = np.log(np.column_stack([patients[name] for name in names]))
    others = (patients["age"], patients["sex"] == "F") if age_and_sex else ()
    return LogMarkers.of(markers, *others)


def demographics(ages: Sequence[float], used: bool) -> list[Field]:
    """Where age is not used it may still be given, so that a child is refused."""
    age = Field(q.AGE, used, Range(*ages), otherwise="use ekfc-cr")
    return [age, Field(q.SEX)] if used else [age]


def build(parameters: Parameters) -> Estimator:
    fitted = PanelParameters.model_validate(parameters)
    panel, names, spec = Panel(fitted), fitted.names, _spec(fitted)
    egfr = spec.outputs[0]
    message = f"this model needs {fitted.needs} of: {', '.join(names)}"
    too_few = Refusal(Reason.MISSING.value, "markers", message)

    def score(patients: Patients) -> dict[str, Any]:
        sample = sample_of(patients, names, fitted.uses_age_and_sex)
        mixed = panel.mix(sample)
        estimates = panel.estimate(sample, mixed)
        patients.refuse(np.isnan(estimates.gfr), too_few)
        if egfr.supported and fitted.method != "mixture":
            # The paper's methods pull an extreme patient towards the middle, and into the range.
            outside = egfr.supported.excludes(np.exp(mixed.gfr))
            patients.refusals.add_where(outside, egfr, Reason.UNSUPPORTED)
        patients.refuse(estimates.discordant, _DISCORDANT)
        low, high = (np.exp(estimates.gfr + end * estimates.sd) for end in fitted.interval)
        return report_gfr(np.exp(estimates.gfr), patients) | {
            "egfr_low": low,
            "egfr_high": high,
            "discounted": listed(names, estimates.discounted, " "),
            "unmeasured": listed(names, np.isnan(sample.markers), " "),
        }

    return Estimator(spec, score)


def _spec(fitted: PanelParameters) -> Spec:
    age = round(sum(fitted.ages) / 2)
    markers = []
    example: dict[str, Any] = {"age": age, "sex": "F"} if fitted.uses_age_and_sex else {}
    for marker, typical in zip(fitted.markers, _typical(fitted, age), strict=True):
        ends = (float(f"{typical * PLAUSIBLE_FOLD**side:.0e}") for side in (-1, 1))
        markers.append(Field(quantity(marker.name, marker.unit, Range(*ends)), required=False))
        example[marker.name] = f"{typical:.3g} {'' if marker.unit == '1' else marker.unit}".strip()
    egfr, *others = gfr_outputs(interval=True)
    advice = "use an equation, such as ckd-epi-2021-cr-cys"
    notes = [f"It needs {fitted.needs} of its markers.", *fitted.notes]
    if fitted.doubts_pairs and (fitted.sufficient or fitted.least_markers == LEAST):
        notes.append(_FEW_MARKERS)
    if fitted.neighbours:
        notes.append("This version holds the markers of the patients that it was fitted on.")
    return Spec(
        title=f"Panel eGFR from {len(markers)} markers, by the method {fitted.method}",
        population=fitted.population,
        citation="After the methods of Fino NF et al. 2024, doi 10.1371/journal.pone.0313154",
        inputs=[*markers, *demographics(fitted.ages, fitted.uses_age_and_sex), BSA_FOR_ABSOLUTE],
        outputs=[
            replace(egfr, supported=Range(*fitted.supported), otherwise=advice),
            *others,
            *(Field(each, False, about_inputs=True) for each in (_DISCOUNTED, _UNMEASURED)),
        ],
        options=[ABSOLUTE],
        example=example,
        notes=[*notes, STEADY_STATE],
        ignored=() if fitted.uses_age_and_sex else ("sex",),
        slow=len(markers) > _QUICK_MARKERS or bool(fitted.neighbours),
    )


def _typical(fitted: PanelParameters, age: float) -> Floats:
    """The markers of a woman whose estimate lies in the middle of the supported range."""
    joint, mean = Panel(fitted).joint, np.array([1, age, 1][: len(fitted.mean)]) @ fitted.mean
    distance = (np.log(fitted.supported).mean() - mean[0]) / (joint.weights @ joint.with_gfr)
    return np.asarray(np.exp(mean[1:] + distance * joint.with_gfr))
