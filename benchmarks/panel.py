"""Panel eGFR beside loops over patients, on one core: python -m benchmarks.panel

Nephron scores 100,000 simulated patients, with intake; a tenth of their values mislead. The loops'
rates are taken on the first few.
"""

import statistics

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from benchmarks.figures import QUICK, record
from benchmarks.panel_peer import PerPatient, ScreenedInSklearn, invent_panel
from benchmarks.timing import timed
from nephron.gfr import MEASURED_GFR
from nephron.validation.cohort import Cohort
from nephron.validation.training import train
from nephron_panel_egfr.trainer import inputs

PATIENTS, FITTED, ROUNDS = 100_000, 3554, 1 if QUICK else 3
LOOPED, ENUMERATED = 3000, 100


def measure(size, missing):
    frame, markers = invent_panel(size, FITTED)
    settings = {"markers": markers}
    records = Cohort(frame).read(MEASURED_GFR, inputs(settings))
    scorer = train("panel-egfr", records, settings, holdout=0).version.load()
    development, rates = np.log(frame.drop("simulated").to_numpy()), {}
    for seed in range(1, ROUNDS + 1):
        draws, cells = np.random.default_rng(seed), (PATIENTS, size)
        values = invent_panel(size, PATIENTS, seed)[0].drop("simulated").to_numpy().copy()
        values[:, :size] *= draws.lognormal(0, draws.random(cells) < 0.1)
        values[:, :size][draws.random(cells) < missing] = np.nan
        table = pl.DataFrame(values, frame.columns[:-1], orient="row")
        columns = Cohort(table).read(MEASURED_GFR, scorer.spec.inputs).columns
        ours, seconds = timed(
            lambda c=columns: scorer.score(c, PATIENTS, {}).spread()["egfr"].values
        )
        rates.setdefault(f"Nephron, {size} markers", []).append(PATIENTS / seconds)
        if size == 8 and not missing:
            for name, rate in loops(development, np.log(values[:, :size]), ours).items():
                rates.setdefault(name, []).append(rate)
    return {name: statistics.median(each) for name, each in rates.items()}


def loops(development, patients, ours):
    fitted = development[:, :-1], development[:, -1]
    screened, mixture = ScreenedInSklearn(*fitted), PerPatient(*fitted)
    six = next(iter(screened.models))
    _, looped = timed(lambda: [screened.estimate(each, six) for each in patients[:LOOPED]])
    theirs, enumerated = timed(lambda: np.exp(list(map(mixture.estimate, patients[:ENUMERATED]))))
    scored = ~np.isnan(ours[:ENUMERATED])
    np.testing.assert_allclose(ours[:ENUMERATED][scored], theirs[scored], rtol=1e-9)
    return {
        "One scikit-learn regression a patient, and no detection": LOOPED / looped,
        "The same mixture in scipy, one patient at a time": ENUMERATED / enumerated,
    }


def main():
    rows = {}
    for size in (8, 17):
        for header, missing in (("All measured", 0), ("5% missing", 0.05)):
            for name, rate in measure(size, missing).items():
                rows.setdefault(name, {"Patients a second": name})[header] = rate
    record("panel", sorted(rows.values(), key=lambda row: -len(row)))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
