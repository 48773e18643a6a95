"""Serves the networks from their log tables, in numpy."""

from typing import Any

import numpy as np

from nephron import Estimator, Field, Parameters, Patients, Reason, Refusal, Spec, Target, Text
from nephron.arrays import Floats, Mask, listed
from nephron.ckd import in_setting, setting_input
from nephron.proteinuria import ACR_SOURCE
from nephron.quantities import EGFR, probability
from nephron_progres_ckd import bounds, diabetes
from nephron_progres_ckd.explanation import EXPLAIN, EXPLANATIONS, Explanation
from nephron_progres_ckd.network import NaiveBayes, ProgresParameters
from nephron_progres_ckd.record import findings_of
from nephron_progres_ckd.variables import INPUTS, KINDS

NAMES = list(KINDS)
_RISK_NOTES = {
    "competing-death": "The risk is as it happens: a patient who dies first has no kidney failure.",
    "no-deaths": "The risk is for a world in which nobody dies, as no deaths were recorded for its "
    "patients. It overstates the risk of the old and frail.",
    "paper": "The risk is that of a patient who lives, and is followed, to the horizon: those who "
    "died or were lost earlier were left out. It overstates the risk of the old and frail.",
}
_OLD_BOUNDS = (
    "risk_low and risk_high hold if all the missing variables are supplied. With only some of "
    "them, the risk may fall outside."
)


def build(parameters: Parameters) -> Estimator:
    fitted = ProgresParameters.model_validate(parameters)

    def score(patients: Patients) -> dict[str, Any]:
        found, size = findings_of(patients, fitted.summary), len(patients)
        risks, unused = np.full((3, size), np.nan), np.zeros((len(NAMES), size), bool)
        explains = patients.options.get("explain") == "yes"
        explanation = Explanation(size, fitted.networks.values()) if explains else None
        for setting, network in fitted.networks.items():
            here = in_setting(patients, setting)
            if (outside := here & network.covered.excludes(found.values["egfr"])).any():
                patients.refuse(outside, _not_covered(setting, network))
            if len(rows := np.flatnonzero(here)):
                bins = network.bins({name: found.values[name][rows] for name in network.nodes})
                risk = network.risk(bins)
                if fitted.bounds == "any-supplied":
                    low, high = bounds.any_supplied(network, bins, found.provisional.take(rows))
                else:
                    low, high = bounds.all_supplied(network, bins)
                risks[:, rows] = risk, np.minimum(low, risk), np.maximum(high, risk)
                unused |= here & _unused(network, found.values)
                if explanation:
                    explanation.add(network, rows, bins, risk)
        outputs = {
            **dict(zip(("risk", "risk_low", "risk_high"), risks, strict=True)),
            "acr_source": found.acr_source,
            "unused": listed(NAMES, unused.T, ", "),
        }
        return outputs | (explanation.tables() if explanation else {})

    return Estimator(_spec(fitted), score)


def _not_covered(setting: str, network: NaiveBayes) -> Refusal:
    needed = network.covered.describe(EGFR.unit) + ("" if setting == "any" else f" in {setting}")
    message = f"this model needs egfr {needed}; kfre-4 covers any below 60"
    return Refusal(Reason.UNSUPPORTED.value, "egfr", message)


def _unused(network: NaiveBayes, values: dict[str, Floats]) -> Mask:
    """A row for each variable: whose value is known, and makes no difference."""
    unused = np.array([np.isfinite(values[name]) for name in NAMES])
    unused[list(map(NAMES.index, network.nodes))] = False
    for name, rows in diabetes.counted_indirectly(network.nodes, values).items():
        unused[NAMES.index(name)] &= np.logical_not(rows)
    return unused


def _spec(fitted: ProgresParameters) -> Spec:
    settings = setting_input(fitted.networks)
    low, high = next(iter(fitted.networks.values())).egfr
    egfr = [f"{low + (high - low) * share:.3g} mL/min/1.73m2" for share in (0.4, 0.7)]
    record = [
        {"record_date": "2026-03-02", "egfr": egfr[1], "pcr": "60 mg/mmol", "icd10": "E11.2 I10"},
        {"record_date": "2027-02-01", "acr": "900 mg/g", "icd10": "I50.0"},
    ]
    example = {"age": 65, "sex": "M", "egfr": egfr[0], "index_date": "2027-01-04", "record": record}
    kind = "latest values" if fitted.summary == "latest" else "12-month means"
    uses = (
        f"{'It' if name == 'any' else f'In {name} it'} covers eGFR from {n.egfr[0]:g} to below "
        f"{n.egfr[1]:g}, and uses {', '.join(n.nodes)}."
        for name, n in fitted.networks.items()
    )
    horizon = f"within {fitted.months} months"
    return Spec(
        title=f"PROGRES-CKD's method: kidney failure {horizon}, from {kind}",
        population="Adults in stages 3 to 5 of kidney disease, before dialysis or a transplant",
        citation="The method of the Prognostic Reasoning System for Chronic Kidney Disease "
        "(PROGRES-CKD), 2021",
        inputs=[*settings, *INPUTS],
        outputs=[
            Field(
                probability("risk", f"Risk of dialysis or transplant {horizon}"),
                target=Target("krt", fitted.months / 12),
                bounds=("risk_low", "risk_high"),
            ),
            Field(probability("risk_low", "The lowest that the missing values could make it")),
            Field(probability("risk_high", "The highest that the missing values could make it")),
            Field(ACR_SOURCE, required=False, about_inputs=True),
            Field(
                Text("unused", "Known values that this version does not use", noted=True),
                False,
                about_inputs=True,
            ),
            *EXPLANATIONS,
        ],
        options=[EXPLAIN],
        example={field.name: field.values[0] for field in settings} | example,
        notes=[
            *fitted.notes,
            *uses,
            _RISK_NOTES[fitted.labelling],
            *([_OLD_BOUNDS] if fitted.bounds == "all-supplied" else []),
        ],
    )
