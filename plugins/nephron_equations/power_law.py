"""MDRD and its Japanese refit: eGFR = scale x creatinine^a x age^b x female, in mg/dL."""

from nephron import Estimator, Field, Parameters, Patients
from nephron.arrays import Floats
from nephron.quantities import SEX
from nephron_equations.egfr import ADULT_CREATININE, adult, egfr_estimator

PUBLISHED: dict[str, Parameters] = {
    "mdrd": {
        "about": {
            "title": "MDRD, four variables, for IDMS creatinine, without the race factor",
            "population": "Adults; fitted on people with chronic kidney disease",
            "citation": "Levey AS et al. Using standardized serum creatinine values in the "
            "Modification of Diet in Renal Disease Study equation for estimating glomerular "
            "filtration rate. Ann Intern Med 2006;145:247-254",
            "loinc": ["33914-3"],
            "notes": ["It is unreliable above 60, and CKD-EPI has replaced it."],
        },
        "scale": 175,
        "creatinine": -1.154,
        "age": -0.203,
        "female": 0.742,
    },
    "japanese-2009": {
        "about": {
            "title": "Japanese Society of Nephrology 2009, creatinine",
            "population": "Japanese adults. Nephron cannot check ancestry: the caller must",
            "citation": "Matsuo S et al. Revised equations for estimated GFR from serum "
            "creatinine in Japan. Am J Kidney Dis 2009;53:982-992",
            "notes": ["No independent calculator's results were available to test it against."],
        },
        "scale": 194,
        "creatinine": -1.094,
        "age": -0.287,
        "female": 0.739,
    },
}


def build(parameters: Parameters) -> Estimator:
    def egfr(patients: Patients) -> Floats:
        estimate: Floats = (
            parameters["scale"]
            * patients["creatinine"] ** parameters["creatinine"]
            * patients["age"] ** parameters["age"]
            * patients["sex"].pick({"F": parameters["female"], "M": 1})
        )
        return estimate

    inputs = [adult("from age 1, use ckid-u25-cr"), Field(SEX), ADULT_CREATININE]
    return egfr_estimator(parameters, inputs, egfr)
