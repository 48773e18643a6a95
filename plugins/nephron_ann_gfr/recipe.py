"""Writes the bundled ann-gfr: python -m nephron_ann_gfr.recipe LYON.csv ARK.csv

Prints the figures that docs/ann-gfr.md gives.
"""

import sys

from nephron import Version
from nephron.contract.columns import Mask
from nephron.engine.version import Model, bundled_versions
from nephron.gfr import MEASURED_GFR
from nephron.validation.cohort import Cohort, Records
from nephron.validation.comparators import Comparator
from nephron.validation.evaluation import Evaluation, evaluate
from nephron.validation.summary import sections
from nephron.validation.training import train
from nephron_ann_gfr import plugin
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
    model = Model("ann-gfr", "1", fit.version, fit.version.load())
    wanted = ("ckd-epi-2021-cr", "ekfc-cr")
    known = [Model(n, "1", v, v.load()) for n, v in bundled_versions() if n in wanted]

    def on(records: Records, **excluded: Mask) -> Evaluation:
        evaluation = evaluate(model, records, [*map(Comparator, known)], excluded)
        for section in sections(evaluation):
            print(
                section.title,
                *map(" | ".join, (section.headers, *section.rows)),
                sep="\n",
                end="\n\n",
            )
        return evaluation

    held_out, external = on(lyon, fitted=~fit.sample.held_out), on(ark)
    provenance = (
        f"{fit.version.provenance} Held out: {held_out.headline}. ARK: {external.headline}."
    )
    version = Version.create(
        "ann-gfr", {**fit.version.parameters, **ABOUT}, fit.version.evidence, provenance
    )
    assert plugin.bundled is not None
    version.write_if_changed(plugin.bundled / "ann-gfr.json")


if __name__ == "__main__":
    main(*sys.argv[1:])
