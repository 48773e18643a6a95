"""Residual kidney function on dialysis: what its models take and give."""

from dataclasses import replace

from nephron.contract.spec import Lab, Quantity, Range, Target
from nephron.quantities import B2M, probability

PRESERVED = 2.0  # mL/min of urea clearance, from which guidelines allow less dialysis
MEASURED_CLEARANCE = Target("urea_clearance")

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
