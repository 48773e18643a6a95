"""A stranger's model with targets of its own, which says nothing about lab messages."""

from nephron import Estimator, Field, Quantity, Range, Spec, Target
from nephron.quantities import CREATININE, probability

URINE_SODIUM = Quantity("una", "Urine sodium", "mmol/L", Range(1, 400), loinc=["2955-3"])
# Each risk is this share of the creatinine in mg/dL.
RISKS = {
    "soon": (0.01, "Risk", Target("aki", 30 / 365.25)),
    "later": (0.02, "Risk", Target("aki", 90 / 365)),
    "risk_2y": (0.1, "Risk by 2 years, for patients seen within 3 months", Target("krt", 2)),
    "death_2y": (0.2, "Risk by 2 years", Target("death", 2)),
}
OUTPUT = Quantity("urine_output", "Tomorrow's urine", "L/d", Range(0, 20))


def score(patients):
    risks = {name: share * patients["creatinine"] for name, (share, *_) in RISKS.items()}
    return risks | {"urine_output": patients["una"] / 30}


OUTLOOK = Estimator(
    Spec(
        title="Outlook",
        population="Nobody",
        citation="None",
        inputs=[Field(CREATININE), Field(URINE_SODIUM)],
        outputs=[
            *(Field(probability(name, text), target=to) for name, (_, text, to) in RISKS.items()),
            Field(OUTPUT, target=Target("diuresis")),
        ],
        example={"creatinine": "1 mg/dL", "una": "40 mmol/L"},
    ),
    score,
)
