"""The caller's side of a simulation, wherever it runs: from arguments, to a table in chunks."""

from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
import polars as pl

from nephron.contract.columns import Columns
from nephron.engine.limits import check_cohort
from nephron.engine.scorer import Batch
from nephron.errors import InvalidRequestError
from nephron.protocol import wire
from nephron.protocol.description import read_description
from nephron.rows import row_of
from nephron.simulation.population import read_population
from nephron.tables.cells import write_output
from nephron.tables.frames import score_frame
from nephron.tables.headers import name_of
from nephron.tables.layout import Layout
from nephron.tables.scoring import Scored, TableScorer
from nephron.v1.simulation_pb2 import SimulateRequest, SimulateResponse, Simulator

Overrides: TypeAlias = str | Path | Mapping[str, Any] | None


class Simulations(Protocol):
    """Where simulators run: behind a Client, or from this process."""

    def simulators(self) -> list[Simulator]: ...
    def describe_simulator(self, simulator: str) -> Simulator: ...
    def simulate_chunks(self, request: SimulateRequest) -> Iterator[SimulateResponse]: ...


class Simulation:
    """One simulator with one set of options. Its digest is pinned, as a version would be."""

    def __init__(self, where: Simulations, simulator: str, options: Mapping[str, Any]) -> None:
        self._where, self._options = where, row_of(options)
        described = read_description(where.describe_simulator(simulator).model)
        self.scorer = _Marking(described, self._answer)

    def draw(self, patients: int, seed: int | None, population: Overrides) -> Iterator[Scored]:
        check_cohort(patients, seed)
        request = self._request(patients=patients, seed=seed)
        if isinstance(population, str | Path):
            population = read_population(Path(population))
        if population:
            request.population.update(_as_json(population))
        for chunk in self._where.simulate_chunks(request):
            drawn, _ = wire.read_columns(chunk.inputs)
            numbers = pl.Series("patient", np.arange(chunk.size) + chunk.first + 1)
            fields = (field for field in self.scorer.model.inputs if field.name in drawn)
            inputs = pl.DataFrame([numbers, *(write_output(drawn[f.name], f) for f in fields)])
            yield self.scorer.beside(inputs, wire.read_answers(chunk))

    def frame(self, patients: Any, seed: int | None, population: Overrides) -> Any:
        if isinstance(patients, Real):
            chunks = self.draw(patients, seed, population)  # type: ignore[arg-type]
            return pl.concat([chunk.table for chunk in chunks], rechunk=True)
        if seed is not None or population:
            message = "explicit patients take no seed or population"
            raise InvalidRequestError("conflicting_values", message, "patients")
        return score_frame(self.scorer, patients, Layout())

    def _answer(self, columns: Columns, size: int) -> Iterator[Batch]:
        request = self._request()
        wire.write_columns(columns, request.inputs)
        return map(wire.read_answers, self._where.simulate_chunks(request))

    def _request(self, **fields: Any) -> SimulateRequest:
        model = self.scorer.model
        request = SimulateRequest(simulator=model.name, digest=model.digest, **fields)
        wire.write_row(self._options, request.options)
        return request


class _Marking(TableScorer):
    """Marks every row as simulated."""

    @property
    def origin(self) -> dict[str, str]:
        return {"simulator": self.model.name, "simulated": "yes"}

    def score(self, frames: Iterable[pl.DataFrame], layout: Layout) -> Iterator[Scored]:
        for chunk in super().score(frames, layout):
            if "simulator" in map(name_of, chunk.patients.columns):
                outputs = [field.name for field in self.model.outputs]
                message = (
                    "the table holds an earlier simulation's results, which would be read in place "
                    f"of the new ones; remove simulator, {', '.join(outputs)}"
                )
                raise InvalidRequestError("conflicting_values", message, "simulator")
            # Our mark would get a prefix, and the table's own would be believed.
            for own in (cells for cells in chunk.patients if name_of(cells.name) == "simulated"):
                if not own.cast(pl.String).eq_missing("yes").all():
                    message = "the table's column `simulated` must be all yes, or be left out"
                    raise InvalidRequestError("conflicting_values", message, "simulated")
            yield chunk


def _as_json(entry: Any) -> Any:
    """Keys, dates and NumPy's values become text, for intake to read."""
    if isinstance(entry, Mapping):
        return {str(key): _as_json(value) for key, value in entry.items()}
    if isinstance(entry, list | tuple):
        return list(map(_as_json, entry))
    if entry is None or isinstance(entry, bool):
        return entry
    return float(str(entry)) if isinstance(entry, int | float) else str(entry)
