"""What the simulator and the equations share, so that one's output is the other's input."""

from dataclasses import replace

from nephron import Quantity, Range
from nephron.quantities import CREATININE, CYSTATIN_C, WEIGHT
from nephron.residual import B2M_POST, B2M_PRE, DURATION, PRESERVED, ULTRAFILTRATION, UREA

CITATION = (
    "The method of: Predicting residual function in hemodialysis and hemodiafiltration, a "
    "population kinetic, decision analytic approach"
)
PUBLISHED_UREA_RATIO = 0.751  # the paper's Equation 4

DRY_WEIGHT = replace(WEIGHT, description="Weight after dialysis", loinc=())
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

INPUTS = {
    "basic": [B2M_PRE],
    "clearance": [B2M_PRE, B2M_POST, DRY_WEIGHT, DURATION, ULTRAFILTRATION],
}
MARKERS = {kind.name: kind for kind in (UREA, CREATININE, CYSTATIN_C)}
