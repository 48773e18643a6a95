"""An imported boosted model beside its peers, and a formula: python -m benchmarks.own_models

One fitted object is imported into Nephron, and served as it is by MLServer and by MLflow.
"""

import pickle
import statistics
import timeit
from functools import partial

import mlflow.sklearn
import numpy as np
import pandas as pd
import uvloop
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks import contenders as start
from benchmarks import serving
from benchmarks.figures import record
from benchmarks.gateways import MODEL, PEERS, workspace
from benchmarks.peers.equation import egfr
from nephron.contract.columns import Column, Labels
from nephron.engine.version import bundled_versions
from nephron.runtime.settings import Settings
from nephron.validation.cohort import Cohort
from nephron_registry.importing import read_model
from nephron_registry.workflow import Workflow

LOADS = [load._replace(most=load.most // 4) for load in serving.LOADS if load.callers]


def fit_and_import(home):
    """scikit-learn's default boosting, on simulated patients who span the benchmark's own."""
    draws, size = np.random.default_rng(0), 20_000
    ranges = (draws.uniform(10, 95, size), draws.integers(0, 2, size), draws.uniform(0.3, 6, size))
    patients = np.column_stack(ranges)
    mgfr = (egfr(*patients.T) * draws.lognormal(0, 0.15, size)).clip(2, 290)
    fitted = HistGradientBoostingRegressor(early_stopping=False).fit(patients, mgfr)
    frame = pd.DataFrame(patients, columns=["age", "sex", "creatinine"])
    frame = frame.assign(mgfr=mgfr, simulated="yes")
    cohort = Cohort(frame, units={"mgfr": "mL/min/1.73m2"}, codes={"sex": {1: "F", 0: "M"}})
    inputs = {"age": "years", "sex": "", "creatinine": "mg/dL"}
    workflow = Workflow(Settings(home=home))
    return fitted, workflow.import_model(fitted, "boosted", inputs, "mgfr", cohort)


def served():
    with workspace() as (processes, folder):
        fitted, label = fit_and_import(folder / "local")
        (pickled := folder / "model.joblib").write_bytes(pickle.dumps(fitted))
        mlflow.sklearn.save_model(
            fitted, folder / "mlflow-model", serialization_format="cloudpickle", pip_requirements=[]
        )
        runtime = {"implementation": "mlserver_sklearn.SKLearnModel"}
        runtime["parameters"] = {"uri": str(pickled)}
        peers = []
        for threads in (1, 2):
            env = {"OMP_NUM_THREADS": str(threads)}
            for workers, adaptive in ((0, False), (0, True), (2, False))[
                : 3 if threads == 1 else 2
            ]:
                peers += start.start_mlserver(processes, folder, workers, adaptive, runtime, env)
            peers += start.start_mlflow(processes, folder, 3 - threads, env)
        contenders = [*start.start_nephron(processes, folder, "local", label), *peers]
        processes.wait_until_listening()
        serving.wait_until_quiet()
        population = serving.Population(fitted.predict)
        rows = [
            row for load in LOADS for row in uvloop.run(serving.race(contenders, load, population))
        ]
    return [row for load in LOADS for row in best(load, rows)]


def best(load, rows):
    """Each server's fastest configuration at this load."""
    rows = sorted((row for row in rows if row["load"] == load.name), key=lambda row: row["rate"])
    fastest = {row["system"]: row for row in rows}
    return [
        {
            "Load": load.name.capitalize(),
            "Server": system,
            "At its best": row["configuration"],
            "Patients a second": row["rate"],
            "Nephron is faster by": fastest[start.LOCAL]["rate"] / row["rate"],
        }
        for system, row in reversed(fastest.items())
    ]


def formula():
    """CKD-EPI 2021 as a formula and as the bundled Python, each through validation."""
    versions = (read_model(PEERS / "ckd_epi.toml")[1], dict(bundled_versions())[MODEL])
    rows = []
    for size in (1, 100, 10_000, 1_000_000):
        age, female, creatinine = (patients := serving.Population().draw(size)).T.copy()
        sex = Column(texts=Labels(["M", "F"], female.astype(int)))
        columns = {"age": Column(age), "sex": sex, "creatinine": Column(creatinine, unit="mg/dL")}
        calls = [partial(version.load().score, columns, size, {}) for version in versions]
        for call in calls:
            np.testing.assert_allclose(call().columns["egfr"].values, egfr(*patients.T), 1e-12)
        number = max(1, 200_000 // (size + 500))
        rounds = [[timeit.timeit(call, number=number) for call in calls] for _ in range(9)]
        ours, python = (1e6 * statistics.median(own) / number for own in zip(*rounds, strict=True))
        rows.append({"Patients": size, "Formula, µs": ours, "Python, µs": python})
        rows[-1]["Ratio"] = ours / python
    return rows


if __name__ == "__main__":
    record("formula", formula())
    record("imported", served())
