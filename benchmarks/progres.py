"""PROGRES-CKD beside pgmpy's variable elimination, on 34 variables: python -m benchmarks.progres

Nephron scores 100,000 invented patients, with intake. pgmpy's rate is taken on the first 2,000,
already binned, as all of them would take minutes.
"""

import statistics

import numpy as np
from pgmpy.inference import VariableElimination

from benchmarks.figures import QUICK, record
from benchmarks.progres_peer import evidence_of, invent_cohort, pgmpy_model, uncalibrated
from benchmarks.timing import timed
from nephron import Target, Version
from nephron.validation.cohort import Cohort
from nephron.validation.training import train
from nephron_progres_ckd.trainer import TRAINER

PATIENTS, PEER_PATIENTS, ROUNDS = 100_000, 2000, 1 if QUICK else 5


def read(frame):
    return Cohort(frame).read(Target("krt", 2), TRAINER.inputs({}))


def main():
    parameters = uncalibrated(
        train("progres-ckd", read(invent_cohort(5000)), {}).version.parameters
    )
    scorer = Version.create("progres-ckd", parameters, "simulated", "a benchmark").load()
    network = parameters["networks"]["any"]
    peer, rounds = VariableElimination(pgmpy_model(network)), []
    for seed in range(1, ROUNDS + 1):
        frame = invent_cohort(PATIENTS, seed)
        columns = read(frame).columns
        cases = [
            evidence_of(row, network) for row in frame.head(PEER_PATIENTS).iter_rows(named=True)
        ]
        ours, plain = timed(lambda c=columns: scorer.score(c, PATIENTS, {}).spread()["risk"].values)
        _, explained = timed(lambda c=columns: scorer.score(c, PATIENTS, {"explain": ("yes", "")}))
        theirs, slow = timed(
            lambda c=cases: [peer.query(["event"], e, show_progress=False).values[0] for e in c]
        )
        np.testing.assert_allclose(ours[:PEER_PATIENTS], theirs, atol=1e-9)
        rounds.append((PATIENTS / plain, PATIENTS / explained, PEER_PATIENTS / slow))
    plain, explained, slow = map(statistics.median, zip(*rounds, strict=True))
    rates = {
        "Nephron, with validation": plain,
        "The same with `explain`": explained,
        "pgmpy's variable elimination": slow,
    }
    rows = [
        {"Inference": n, "Patients a second": r, "Times pgmpy": r / slow} for n, r in rates.items()
    ]
    record("progres", rows)


if __name__ == "__main__":
    main()
