"""Each patient's diagnoses, from the codes in their record and the flags that were stated."""

import numpy as np

from nephron import Patients, Reason, Refusal
from nephron.arrays import Floats, Indices, Mask
from nephron_progres_ckd.icd10 import BITS, diagnoses_in
from nephron_progres_ckd.variables import FLAGS

# As in the Charlson index, a worse form of a disease replaces the milder one.
_REPLACES = {
    "diabetes_with_organ_damage": "diabetes_without_complications",
    "moderate_or_severe_liver_disease": "mild_liver_disease",
}


def diagnoses_of(
    patients: Patients,
    given: dict[str, Floats],
    stated: dict[str, Floats],
    owner: Indices,
    known: Mask,
) -> dict[str, Floats]:
    """`given` are the plain inputs, `stated` the last word, and `known` the lines that count."""
    codes, shown = patients["record"]["icd10"], np.zeros(len(patients), int)
    by_line = codes.expand(list(map(diagnoses_in, codes.levels)), int)
    np.bitwise_or.at(shown, owner[known], by_line[known])
    coded = {name: shown & bit > 0 for name, bit in BITS.items()}
    message = "icd10 must be codes such as E11.2, with spaces, commas or semicolons between"
    patients.refuse(coded["not_a_code"], Refusal("not_a_code", "icd10", message))
    message = "icd10 shows dialysis or a transplant; this model is for patients before either"
    patients.refuse(coded["on_krt"], Refusal(Reason.UNSUPPORTED.value, "icd10", message))

    complete = patients["codes_complete"] == "yes"
    message = "codes_complete needs at least one icd10 code up to the index date"
    patients.refuse(complete & ~coded["any"], Refusal(Reason.MISSING.value, "icd10", message))
    for worse, milder in _REPLACES.items():
        coded[milder] &= ~coded[worse]
    found = {}
    for name in (flag.name for flag in FLAGS):
        patients.refuse(coded[name] & (given[name] == 0), contradiction(name))
        uncoded = np.where(complete & np.isnan(stated[name]), 0, stated[name])
        found[name] = np.where(coded[name], 1, uncoded)
    return found


def contradiction(name: str) -> Refusal:
    message = f"{name} is given as no, but a code or another input shows it"
    return Refusal(Reason.CONFLICTING_VALUES.value, name, message)
