"""Writes the bundled pk-rrf and pk-rrf-clearance: python -m nephron_pk_rrf.recipe

Prints the figures that docs/pk-rrf.md gives.
"""

import numpy as np

from nephron import Field
from nephron.recipes import Cohort, Records, bundle, evaluate, load, shown, train
from nephron.residual import MEASURED_CLEARANCE
from nephron.simulation import simulate
from nephron_pk_rrf.quantities import DIALYTIC_CLEARANCE
from nephron_pk_rrf.trainer import inputs

MODELS = {"pk-rrf": "basic", "pk-rrf-clearance": "clearance"}
ORIGIN = "the default population of the simulator b2m"


def simulated(patients: int, seed: int) -> Records:
    cohort = Cohort(simulate("b2m", patients, seed))
    return cohort.read(MEASURED_CLEARANCE, inputs({"equation": "clearance"}))


def main() -> None:
    fitted_on, fresh = simulated(200_000, seed=2019), simulated(50_000, seed=2020)
    for name, equation in MODELS.items():
        fit = train("pk-rrf", fitted_on, {"equation": equation}, holdout=0, origin=ORIGIN).version
        model = load(name, fit)
        evaluation = evaluate(model, fresh)
        findings = f"Fresh: {evaluation.headline}. No real patient has tested it."
        print(name, bundle(name, fit, findings).provenance, evaluation.refused, sep="\n")
        print(*(f"  {n}: {shown(n, f)}" for n, f in evaluation.figures.items()), sep="\n")

    outputs, truth = fresh.score(model.scorer).spread(), fresh.values(Field(DIALYTIC_CLEARANCE))
    for name in ("dialytic_clearance", "leypoldt_clearance"):
        lower, median, upper = np.nanpercentile(outputs[name].values - truth, (25, 50, 75))
        print(f"{name}: median error {median:.1f}, IQR {upper - lower:.1f} mL/min")


if __name__ == "__main__":
    main()
