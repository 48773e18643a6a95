"""What the simulator and the equations share, so that one's output is the other's input."""

from dataclasses import replace

from nephron import Category, Quantity, Range
from nephron.quantities import CREATININE, CYSTATIN_C, WEIGHT
from nephron.residual import B2M_POST, B2M_PRE, PRESERVED

CITATION = (
    "The method of: Predicting residual function in hemodialysis and hemodiafiltration, a "
    "population kinetic, decision analytic approach"
)
PUBLISHED_UREA_RATIO = 0.751  # the paper's Equation 4

_COUNTS = [str(count) for count in range(1, 8)]
SESSIONS = Category(
    "sessions_per_week", "Dialysis sessions a week", _COUNTS, {f"{n}.0": n for n in _COUNTS}
)
DRY_WEIGHT = replace(WEIGHT, description="Weight after dialysis", loinc=())
DURATION = Quantity("duration", "Length of the session", "min", Range(60, 720), {"h": 60})
ULTRAFILTRATION = Quantity(
    "ultrafiltration",
    "Net fluid removed in the session, without substitution fluid",
    "L",
    Range(0, 15),
    {"mL": 0.001, "kg": 1.0},
)
RRF = Quantity(
    "rrf", "Residual kidney function as GFR, not indexed to body surface", "mL/min", Range(0, 40)
)
DIALYTIC_CLEARANCE = Quantity(
    "dialytic_clearance",
    "B2M clearance of the dialyser, convection included",
    "mL/min",
    Range(0, 300),
)
UREA_RATIO = Quantity(
    "urea_ratio",
    f"Urea clearance over GFR; {PUBLISHED_UREA_RATIO} if not given",
    "1",
    Range(0.3, 1.2),
    unit_implied=True,
)
PREVALENCE_LOW = Quantity(
    "prevalence_low",
    f"The share of your patients whose urea clearance is under {PRESERVED:g} mL/min",
    "1",
    Range(0.05, 0.95),
    {"%": 0.01},
    unit_implied=True,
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

INPUTS = {
    "basic": [B2M_PRE],
    "clearance": [B2M_PRE, B2M_POST, DRY_WEIGHT, DURATION, ULTRAFILTRATION],
}
MARKERS = {kind.name: kind for kind in (UREA, CREATININE, CYSTATIN_C)}
