"""Published equations for GFR, on dialysis too, and for the risk of kidney failure."""

from pathlib import Path

from nephron import Estimator, Parameters, Plugin
from nephron_equations import b2m, ckd_epi, ckid_u25, cockcroft_gault, ekfc, kfre, power_law
from nephron_equations.parameters import check

FAMILIES = {
    "b2m": b2m,
    "ckd-epi": ckd_epi,
    "ckid-u25": ckid_u25,
    "cockcroft-gault": cockcroft_gault,
    "ekfc": ekfc,
    "kfre": kfre,
    "power-law": power_law,
}


def build(parameters: Parameters) -> Estimator:
    estimator: Estimator = FAMILIES[parameters["family"]].build(parameters)
    return estimator


_FOR_GFR = ("ckd-epi-2021-cr", "ekfc-cr", "ckd-epi-2012-cys", "ckid-u25-cr", "ckid-u25-cys")
plugin = Plugin(
    build,
    bundled=Path(__file__).parent / "versions",
    research=["vilar-2015"],
    comparators={name: {} for name in (*_FOR_GFR, "vilar-2015")}
    | {name: {"region": "other"} for name in ("kfre-4", "kfre-6", "kfre-8")},
    changes={
        "kfre-4": "It adds region=uk, the baseline for UK primary care. "
        "The other regions get the same risks as before."
    },
    check=check,
)
