"""Simulated cohorts: populations, drawing from them, and running a simulator on the draws."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from nephron.columns import Labels
from nephron.description import describe_field
from nephron.plugin import Simulator
from nephron.rows import row_of
from nephron.scoring import Scorer
from nephron.simulation.population import Population, read_population
from nephron.simulation.simulators import find_simulator
from nephron.tables.cells import write_labels, write_output

__all__ = ["simulate"]


def simulate(
    simulator: str | Simulator,
    patients: int,
    seed: int,
    population: str | Path | Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
) -> pl.DataFrame:
    """A cohort, simulated in this process, with units in its headers.

    `population` is a TOML file, or what one would hold. It overrides the default, input by input.
    """
    found = find_simulator(simulator) if isinstance(simulator, str) else simulator
    scorer = Scorer(found.estimator)
    if isinstance(population, str | Path):
        population = read_population(Path(population))
    spec = scorer.spec
    drawn = Population(spec.inputs, read_population(found.population), population or {})
    inputs = drawn.draw(seed, 0, patients)
    answers = scorer.score(inputs, patients, scorer.read_options(row_of(options or {})))
    outputs, refusals = answers.spread(), answers.refusals
    labels = {
        "status": Labels(["refused" if c else "ok" for c in refusals.causes], refusals.codes),
        "reason": Labels([str(cause or "") for cause in refusals.causes], refusals.codes),
        "simulated": Labels(["yes"], np.zeros(patients, np.int8)),
    }
    return pl.DataFrame(
        [
            pl.Series("patient", np.arange(1, patients + 1)),
            *(
                write_output(columns[field.name], describe_field(field))
                for fields, columns in ((spec.inputs, inputs), (spec.outputs, outputs))
                for field in fields
                if field.name in columns
            ),
            *(write_labels(header, texts) for header, texts in labels.items()),
        ]
    )
