"""Coverage with two or three markers: python -m nephron_panel_egfr.research.small_panels

It scores simulated patients with the bundled version, as it is served.
"""

from collections.abc import Mapping
from itertools import product

import numpy as np
import polars as pl

from nephron.gfr import MEASURED_GFR
from nephron.recipes import Cohort, load
from nephron_panel_egfr import population
from nephron_panel_egfr.markers import KNOWN

SIZES = (2, 3, 8)  # the first so many of KNOWN: creatinine, cystatin C, B2M and the rest
# What each marker is multiplied by.
CASES: dict[str, Mapping[str, float]] = {
    "none": {},
    "creatinine halved": {"creatinine": 0.5},
    "cystatin C up by half": {"cystatin_c": 1.5},
    "cystatin C doubled": {"cystatin_c": 2},
    "cystatin C and B2M up by half": {"cystatin_c": 1.5, "b2m": 1.5},
}


def coverage(patients: int = 20_000, seed: int = 1) -> pl.DataFrame:
    """The percent refused and, of the rest, inside the interval; and its median high over low."""
    scorer, table = load("panel-egfr").scorer, []
    clean = population.draw(patients, np.random.default_rng(seed))
    for (case, factors), size in product(CASES.items(), SIZES):
        shifts = np.log([factors.get(name, 1) for name in KNOWN])
        frame = clean._replace(markers=clean.markers + shifts).frame()
        frame = frame.drop(frame.columns[size : len(KNOWN)])
        records = Cohort(frame).read(MEASURED_GFR, scorer.spec.inputs)
        outputs = records.score(scorer).spread()
        low, high = (np.asarray(outputs[end].values, float) for end in ("egfr_low", "egfr_high"))
        scored = np.sum(~np.isnan(low))
        inside = np.sum((low <= records.observed) & (records.observed <= high))
        shares = 100 * (1 - scored / patients), 100 * inside / scored
        table.append((case, size, *shares, np.nanmedian(high / low)))
    return pl.DataFrame(table, ["case", "markers", "refused", "inside", "width"], orient="row")


if __name__ == "__main__":
    with pl.Config(tbl_rows=-1, float_precision=2):
        print(coverage())
