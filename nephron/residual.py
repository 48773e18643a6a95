"""Dialysis and residual kidney function: what their models take and give."""

from dataclasses import replace

from nephron.contract.spec import Category, Lab, Quantity, Range, Target
from nephron.quantities import B2M, probability

PRESERVED = 2.0  # mL/min of urea clearance, from which guidelines allow less dialysis
MEASURED_CLEARANCE = Target("urea_clearance")

_COUNTS = [str(count) for count in range(1, 8)]
SESSIONS = Category(
    "sessions_per_week", "Dialysis sessions a week", _COUNTS, {f"{n}.0": n for n in _COUNTS}
)
DURATION = Quantity("duration", "Length of the session", "min", Range(60, 720), {"h": 60})
ULTRAFILTRATION = Quantity(
    "ultrafiltration",
    "Net fluid removed in the session, without substitution fluid",
    "L",
    Range(0, 15),
    {"mL": 0.001, "kg": 1.0},
)
DAYS_SINCE_DIALYSIS = Quantity(
    "days_since_dialysis",
    "Days since the session before: 3 from Friday to Monday",
    "d",
    Range(1, 7),
    unit_implied=True,
    whole=True,
)

UREA = Quantity(
    "urea",
    "Serum urea before dialysis; urea nitrogen is bun",
    "mmol/L",
    Range(1, 100),
    {"mg/dL": 1 / 6.006, "g/L": 100 / 6.006},
    ("22664-7", "3091-6"),
)
BUN_PER_UREA = 2.8  # mg/dL per mmol/L
BUN = Quantity(
    "bun",
    "Urea nitrogen before dialysis",
    "mg/dL",
    Range(2.8, 280),
    {"mmol/L": BUN_PER_UREA},
    ("3094-0",),
)
# Without LOINC codes, or one result would fill both the level before and the level after.
UREA_POST = replace(
    UREA,
    name="urea_post",
    description="Serum urea at the end of that session; urea nitrogen is bun_post",
    plausible=Range(0.3, 100),
    loinc=(),
)
BUN_POST = replace(
    BUN,
    name="bun_post",
    description="Urea nitrogen at the end of that session",
    plausible=Range(0.84, 280),
    loinc=(),
)
URINE_UREA = replace(
    UREA_POST,
    name="urine_urea",
    description="Urea in the collected urine; urea nitrogen is urine_urea_nitrogen",
    plausible=Range(0, 700),
    specimen="urine",
)
URINE_UREA_NITROGEN = replace(
    BUN_POST,
    name="urine_urea_nitrogen",
    description="Urea nitrogen in the collected urine",
    plausible=Range(0, 1960),
    specimen="urine",
)

# Without B2M's LOINC code, which does not say when the sample was taken.
B2M_PRE = replace(
    B2M,
    name="b2m_pre",
    description="Beta-2 microglobulin before the first dialysis session of the week",
    loinc=(),
    lab=Lab(marker=True),
)
B2M_POST = replace(
    B2M_PRE,
    name="b2m_post",
    description="Beta-2 microglobulin at the end of that session, not corrected for fluid removal",
)
UREA_CLEARANCE = Quantity(
    "urea_clearance",
    "Urea clearance by the kidneys, not indexed to body surface",
    "mL/min",
    Range(0, 30),
    lab=Lab(decimals=1),
)
P_PRESERVED = probability(
    "p_preserved", f"Probability that urea clearance is {PRESERVED:g} mL/min or more"
)
