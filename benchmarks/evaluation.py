"""AUC and Brier score with intervals, beside R's riskRegression: python -m benchmarks.evaluation

Both start from simulated patients in memory, of whom some die first and some are lost, and both
estimate the censoring weights. Without R and riskRegression, Nephron is timed alone.
"""

import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.figures import QUICK, record
from benchmarks.timing import timed
from nephron import FollowUp, Labels
from nephron.statistics import risk

SIZES, ROUNDS = ((10_000,), 1) if QUICK else ((10_000, 1_000_000), 3)
HORIZON = 5
PEER = Path(__file__).parent / "peers" / "score.R"


def invent(size, seed):
    """Constant hazards of the event and of death, with each patient's true risk."""
    draws = np.random.default_rng(seed)
    event, death = draws.lognormal(-4, 1.2, size), draws.lognormal(-3, 0.6, size)
    times = [draws.uniform(0, 8, size), draws.exponential(1 / event), draws.exponential(1 / death)]
    true = event / (event + death) * -np.expm1(-HORIZON * (event + death))
    return {"time": np.min(times, axis=0), "status": np.argmin(times, axis=0), "risk": true}


def ours(patients):
    time, status = patients["time"], patients["status"]
    followup = FollowUp(time, Labels(["", "krt", "death"], status), "krt", HORIZON, 0 * status)
    return [figure(patients["risk"], followup) for figure in (risk.auc, risk.brier)]


def theirs(patients):
    """Its seconds, and the AUC and Brier score, each with its standard error."""
    with tempfile.TemporaryDirectory() as folder:
        pl.DataFrame(patients).write_csv(path := Path(folder, "patients.csv"))
        printed = subprocess.check_output(["Rscript", PEER, path, str(HORIZON)], timeout=1800)
    return list(map(float, printed.split()))


def has_peer():
    check = ["Rscript", "-e", "library(riskRegression)"]
    return shutil.which("Rscript") and not subprocess.run(check, capture_output=True).returncode


def main():
    rows, compared = [], has_peer()
    for size in SIZES:
        own, peer = [], []
        for seed in range(ROUNDS):
            figures, seconds = timed(ours, patients := invent(size, seed))
            own.append(seconds)
            if compared:
                seconds, *found = theirs(patients)
                np.testing.assert_allclose([f.value for f in figures], found[::2], atol=1e-6)
                if size == SIZES[0]:  # at a million, its AUC's error is 165 times too small
                    np.testing.assert_allclose([f.error for f in figures], found[1::2], rtol=0.02)
                peer.append(seconds)
        row = {"Patients": size, "Nephron, s": statistics.median(own)}
        if compared:
            row["riskRegression, s"] = statistics.median(peer)
            row["Times as fast"] = statistics.median(peer) / statistics.median(own)
        rows.append(row)
    record("evaluation", rows)


if __name__ == "__main__":
    main()
