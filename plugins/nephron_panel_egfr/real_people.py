"""How often each detector flags real people: python -m nephron_panel_egfr.real_people NHANES.csv

NHANES has three of the markers and no measured GFR, so the panel is fitted on simulated patients.
"""

import sys

import numpy as np
import polars as pl

from nephron_panel_egfr import population
from nephron_panel_egfr.markers import KNOWN
from nephron_panel_egfr.panel import LogMarkers
from nephron_panel_egfr.paper_methods import DETECTORS
from nephron_panel_egfr.recipe import NHANES, read_nhanes
from nephron_panel_egfr.research import experiments


def flag_rates(nhanes_path: str) -> pl.DataFrame:
    """In percent: the people with any marker discounted, and with each."""
    people = np.log(read_nhanes(nhanes_path).select(*NHANES).to_numpy())
    draws, chosen = np.random.default_rng(0), list(map(list(KNOWN).index, NHANES))
    fitted_on, fresh = (population.draw(n, draws) for n in (population.PAPER_SIZE, len(people)))
    table = []
    for method in (*(f"{detector}+screened" for detector in DETECTORS), "mixture"):
        panel = experiments.fit(fitted_on, method, chosen)
        real, simulated = (
            panel.estimate(LogMarkers.of(logs)).discounted
            for logs in (people, fresh.markers[:, chosen])
        )
        shares = [simulated.any(axis=1).mean(), real.any(axis=1).mean(), *real.mean(axis=0)]
        table.append((method.partition("+")[0], len(people), *np.multiply(shares, 100).round(1)))
    return pl.DataFrame(table, ["detector", "people", "simulated", "real", *NHANES], orient="row")


if __name__ == "__main__":
    print(flag_rates(sys.argv[1]))
