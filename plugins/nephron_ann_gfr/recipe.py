"""Writes the bundled ann-gfr: python -m nephron_ann_gfr.recipe LYON.csv ARK.csv

Prints the figures that docs/ann-gfr.md gives.
"""

import sys

from nephron.arrays import Mask
from nephron.gfr import MEASURED_GFR
from nephron.recipes import Cohort, Comparator, Records, bundle, evaluate, load, sections, train
from nephron_ann_gfr.trainer import inputs

ORIGIN = (
    "adults in Lyon with inulin clearance (Selistre et al. 2016, doi 10.1371/journal.pmed.1001979)"
)
ABOUT = {
    "population": "Adults; fitted on hospital referrals in Lyon, not selected for diabetes",
    "notes": [
        "These are Nephron's own weights. The authors' are not available, and their accuracy says "
        "nothing of these.",
        "The licence of the Lyon data is unconfirmed, and the ARK data (Fabian et al. 2022, doi "
        "10.1016/S2214-109X(22)00239-X) state none. Neither is distributed with Nephron.",
    ],
}


def read(path: str, **columns: str) -> Records:
    cohort = Cohort(path, columns, units={"mgfr": "mL/min/1.73m2"})
    return cohort.read(MEASURED_GFR, inputs({}))


def main(lyon_path: str, ark_path: str) -> None:
    lyon, ark = read(lyon_path), read(ark_path, creatinine="creatinine_umol_l")
    fit = train("ann-gfr", lyon, {}, origin=ORIGIN)
    model = load("ann-gfr", fit.version)
    known = [Comparator(load(name)) for name in ("ckd-epi-2021-cr", "ekfc-cr")]

    def report(records: Records, **excluded: Mask) -> str:
        evaluation = evaluate(model, records, known, excluded)
        for section in sections(evaluation):
            lines = map(" | ".join, (section.headers, *section.rows))
            print(section.title, *lines, sep="\n", end="\n\n")
        return evaluation.headline

    findings = f"Held out: {report(lyon, fitted=~fit.sample.held_out)}. ARK: {report(ark)}."
    bundle("ann-gfr", fit.version, findings, **ABOUT)


if __name__ == "__main__":
    main(*sys.argv[1:])
