"""What the simulator and the equations share, so that one's output is the other's input."""

from dataclasses import replace

from nephron import Category, Quantity, Range
from nephron.quantities import WEIGHT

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
