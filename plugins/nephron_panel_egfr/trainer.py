"""What `nephron train`, `compare` and `recalibrate` call."""

import numpy as np

from nephron import (
    Category,
    Field,
    InvalidRequestError,
    Options,
    Parameters,
    Patients,
    Quantity,
    Reason,
    Recalibrator,
    Refusal,
    Text,
    Trainer,
    flag,
)
from nephron.arrays import Floats
from nephron.gfr import MEASURED_GFR
from nephron.validation.support import check_sexes, check_varied, dense_range, unusable
from nephron_panel_egfr.estimator import PLAUSIBLE_FOLD, demographics, sample_of
from nephron_panel_egfr.fitting import fit_panel
from nephron_panel_egfr.markers import KNOWN, read_markers
from nephron_panel_egfr.parameters import ADULTS, METHODS, PanelParameters
from nephron_panel_egfr.transfer import LEAST_PATIENTS, transfer

_PATIENTS_PER_MARKER = 10
_WILD_MADS, _WILD_FOLD = 12, 5  # about 8 SDs, and times the median


def _markers(settings: Options) -> list[Quantity]:
    return read_markers(settings.get("markers", ",".join(KNOWN)))


def inputs(settings: Options) -> list[Field]:
    if settings.get("method", "").endswith("knn") and settings.get("keep_patients") != "yes":
        message = (
            "a knn version holds its training patients' markers, for all who can read the "
            "registry; to agree to that, set keep_patients=yes"
        )
        raise InvalidRequestError("bad_setting", message, "keep_patients")
    used = settings.get("age_and_sex") == "yes"
    return [*map(Field, _markers(settings)), *demographics(ADULTS, used)]


def screen(patients: Patients) -> None:
    """Refuses wild values, as one in a wrong unit would make its marker look useless."""
    names = [marker.name for marker in _markers(patients.options)]
    if len(patients) <= len(names):
        return
    x = sample_of(patients, names, age_and_sex=False).markers
    x = x - np.median(x, axis=0)
    unexplained = x @ np.linalg.pinv(np.cov(x.T))  # by the patient's other markers
    gaps = abs(unexplained - np.median(unexplained, axis=0))
    at_odds = (gaps > _WILD_MADS * np.median(gaps, axis=0)) & (abs(x) > np.log(_WILD_FOLD))
    for name, wild in zip(names, (at_odds | (abs(x) > np.log(PLAUSIBLE_FOLD))).T, strict=True):
        message = f"{name} is far from this cohort's other values; check it and its unit"
        patients.refuse(wild, Refusal(Reason.IMPLAUSIBLE.value, name, message))


def fit(patients: Patients, mgfr: Floats, seed: int) -> Parameters:
    markers, used = _markers(patients.options), patients.options.get("age_and_sex") == "yes"
    if len(patients) < (needed := _PATIENTS_PER_MARKER * len(markers)):
        raise unusable(
            f"{len(patients)} patients have every marker, and {len(markers)} markers take {needed}"
        )
    if used:
        creatinine = patients["creatinine"] if KNOWN["creatinine"] in markers else None
        check_sexes(patients["sex"] == "F", creatinine, mgfr)
        check_varied({"age": patients["age"]})
    sample = sample_of(patients, [marker.name for marker in markers], used)
    fitted = fit_panel(markers, sample, np.log(mgfr), patients.options.get("method", "mixture"))
    if used:
        low, high = dense_range(patients["age"])
        fitted.ages = (low, high)
    return fitted.model_dump(mode="json")


def adapt(parameters: Parameters, patients: Patients, mgfr: Floats, seed: int) -> Parameters:
    parent = PanelParameters.model_validate(parameters)
    sample = sample_of(patients, parent.names, parent.uses_age_and_sex)
    return transfer(parent, sample, np.log(mgfr)).model_dump(mode="json")


TRAINER = Trainer(
    inputs,
    lambda _: MEASURED_GFR,
    fit,
    settings=[
        Field(Text("markers", "Such as: creatinine, btp [mg/L]. By default the paper's 8"), False),
        Field(Category("method", "By default the mixture", METHODS), False),
        Field(flag("age_and_sex", "Allow for age and sex, which the paper does not"), False),
        Field(flag("keep_patients", "Let a knn version hold its patients' markers"), False),
    ],
    screen=screen,
    # `nephron compare` stores nothing, so its knn variants need no consent.
    variants={method: {"method": method, "keep_patients": "yes"} for method in METHODS},
)
RECALIBRATOR = Recalibrator(adapt, min_patients=LEAST_PATIENTS)
