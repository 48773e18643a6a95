"""Writes the bundled pk-rrf and pk-rrf-clearance: python -m nephron_pk_rrf.recipe

Prints the figures that docs/pk-rrf.md gives.
"""

import numpy as np

from nephron import Field, Version
from nephron.engine.version import Model
from nephron.residual import MEASURED_CLEARANCE
from nephron.simulation import simulate
from nephron.statistics.tables import shown
from nephron.validation.cohort import Cohort, Records
from nephron.validation.evaluation import evaluate
from nephron.validation.training import train
from nephron_pk_rrf import plugin
from nephron_pk_rrf.quantities import DIALYTIC_CLEARANCE
from nephron_pk_rrf.trainer import inputs

MODELS = {"pk-rrf": "basic", "pk-rrf-clearance": "clearance"}
ORIGIN = "the default population of the simulator b2m"


def simulated(patients: int, seed: int) -> Records:
    cohort = Cohort(simulate("b2m", patients, seed))
    return cohort.read(MEASURED_CLEARANCE, inputs({"equation": "clearance"}))


def main() -> None:
    assert plugin.bundled is not None
    fitted_on, fresh = simulated(200_000, seed=2019), simulated(50_000, seed=2020)
    for name, equation in MODELS.items():
        fit = train("pk-rrf", fitted_on, {"equation": equation}, holdout=0, origin=ORIGIN).version
        model = Model(name, "1", fit, fit.load())
        evaluation = evaluate(model, fresh)
        provenance = (
            f"{fit.provenance} Fresh: {evaluation.headline}. No real patient has tested it."
        )
        version = Version.create("pk-rrf", fit.parameters, fit.evidence, provenance)
        version.write_if_changed(plugin.bundled / f"{name}.json")
        print(name, provenance, evaluation.refused, sep="\n")
        print(*(f"  {n}: {shown(n, f)}" for n, f in evaluation.figures.items()), sep="\n")

    outputs, truth = fresh.score(model.scorer).spread(), fresh.values(Field(DIALYTIC_CLEARANCE))
    for name in ("dialytic_clearance", "leypoldt_clearance"):
        lower, median, upper = np.nanpercentile(outputs[name].values - truth, (25, 50, 75))
        print(f"{name}: median error {median:.1f}, IQR {upper - lower:.1f} mL/min")


if __name__ == "__main__":
    main()
