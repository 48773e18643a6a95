"""One request to simulate, checked whole and then worked through in chunks."""

from collections.abc import Generator
from contextlib import ExitStack
from functools import lru_cache, partial

from google.protobuf.json_format import MessageToDict

from nephron.contract.columns import Columns, Mask, slice_columns, spans
from nephron.engine.limits import SLOW_CHUNK, check_cohort
from nephron.engine.scorer import Batch
from nephron.errors import InvalidRequestError, UnusableVersionError
from nephron.protocol import wire
from nephron.runtime.cluster import Cluster
from nephron.runtime.parallel import cores, in_order
from nephron.simulation.simulators import LoadedSimulator, load_simulator
from nephron.v1.simulation_pb2 import SimulateRequest, SimulateResponse

_FIRST_CHUNK = 64
_REDRAWS = 3
_MAX_CHUNK = 2**16
_CHUNK_BYTES = 2 * 2**20  # half of what a gRPC client accepts by default


class Run:
    """One simulation, whose request is checked in full before any patient is drawn."""

    def __init__(self, request: SimulateRequest, simulator: LoadedSimulator | None = None) -> None:
        self._request = request
        self._simulator = simulator = simulator or load_simulator(request.simulator)
        self._given, self.total, self._options = wire.read_batch(request, simulator.scorer)
        if request.HasField("population") and not request.population.fields:
            # Node's client drops a plain object's keys, and the default would be drawn unnoticed.
            message = "the population is empty: leave it out, or put its entries in `fields`"
            raise InvalidRequestError("bad_population", message, "population")
        if request.inputs:
            if request.patients or request.HasField("seed") or request.population.fields:
                message = "explicit patients take no size, seed or population"
                raise InvalidRequestError("conflicting_values", message, "inputs")
        else:
            self.total = request.patients
            check_cohort(self.total, request.seed if request.HasField("seed") else None)
            try:
                overrides = MessageToDict(request.population)
            except ValueError:
                message = "in the population, every number must be finite"
                raise InvalidRequestError("bad_population", message, "population") from None
            self._population = simulator.population(overrides, self._options)
        if request.digest and request.digest != simulator.digest:
            message = f"another version of the simulator {simulator.name} is installed"
            raise UnusableVersionError("simulator_differs", message, "digest")

    def chunks(self, scheduler: str, threads: int, size: int) -> Generator[bytes, None, None]:
        """Each SimulateResponse in order, from threads or from a Dask cluster.

        The first chunk is small, and shows how many patients fit in a message.
        """
        first = self.chunk(range(min(self.total, _FIRST_CHUNK)))
        step = self._fitting(first)
        ready = [first] if len(first) <= _CHUNK_BYTES else []
        later = spans(range(len(ready) * _FIRST_CHUNK, self.total), size or step)
        with ExitStack() as cleanup:
            if scheduler:
                cluster = cleanup.enter_context(Cluster(scheduler))
                pinned = SimulateRequest(digest=self._simulator.digest)
                pinned.MergeFrom(self._request)
                work = partial(cluster.call, _chunk_of, pinned.SerializeToString())
                rest = in_order(work, later, cluster.width)
            else:
                rest = in_order(self.chunk, later, threads or cores())
            yield from ready
            yield from rest

    def chunk(self, rows: range) -> bytes:
        response = SimulateResponse(first=rows.start, size=len(rows), total=self.total)
        if self._given:
            answers = self._score(slice_columns(self._given, rows), rows)
        else:
            inputs, answers = self._draw(rows)
            wire.write_columns(inputs, response.inputs)
        wire.write_answers(answers, response)
        return response.SerializeToString()

    def _draw(self, rows: range) -> tuple[Columns, Batch]:
        """From the default population, a patient who proves impossible is drawn again."""
        again: list[Mask] = []
        while True:
            inputs = self._population.draw(self._request.seed, rows.start, rows.stop, again)
            answers = self._score(inputs, rows)
            if self._request.population.fields or not answers.refusals or len(again) == _REDRAWS:
                return inputs, answers
            again.append(~answers.refusals.accepted)

    def _score(self, inputs: Columns, rows: range) -> Batch:
        return self._simulator.scorer.score(inputs, len(rows), self._options)

    def _fitting(self, first: bytes) -> int:
        """How many patients a chunk should hold, going by the first."""
        groups = SimulateResponse.FromString(first).refusals
        accepted = _FIRST_CHUNK - sum(len(group.rows) for group in groups)
        # Inputs that are each possible may be impossible together. Only the plugin knows.
        if not accepted and not self._given:
            cause = max(groups, key=lambda group: len(group.rows)).refusal
            message = f"the population's first {_FIRST_CHUNK} patients are all refused"
            raise InvalidRequestError("bad_population", f"{message}: {cause.message}", cause.field)
        fitting = max(1, _CHUNK_BYTES * accepted // len(first)) if accepted else _FIRST_CHUNK
        return min(fitting, SLOW_CHUNK if self._simulator.scorer.spec.slow else _MAX_CHUNK)


def _chunk_of(request: bytes, rows: range) -> bytes:
    """What a Dask worker runs."""
    return _run_of(request).chunk(rows)


@lru_cache(4)
def _run_of(request: bytes) -> Run:
    return Run(SimulateRequest.FromString(request))
