"""Simulations from this process, on its threads or on a Dask cluster."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass

from nephron.simulation.runs import Run
from nephron.simulation.simulators import LoadedSimulator, installed_simulators, load_simulator
from nephron.v1.simulation_pb2 import SimulateRequest, SimulateResponse, Simulator


@dataclass(frozen=True)
class LocalSimulations:
    """Runs simulators without a gateway, behind the same methods as a Client."""

    scheduler: str = ""
    threads: int = 0  # one for each core
    chunk_size: int = 0  # as many patients as fit a message
    uninstalled: LoadedSimulator | None = None  # runs in place of whichever is named

    def simulators(self) -> list[Simulator]:
        installed = sorted(installed_simulators().items())
        return [LoadedSimulator(*named).describe() for named in installed]

    def describe_simulator(self, simulator: str) -> Simulator:
        loaded = self.uninstalled or load_simulator(simulator)
        return loaded.describe(loaded.digest)

    def chunks(self, request: SimulateRequest) -> Generator[bytes, None, None]:
        run = Run(request, self.uninstalled)
        yield from run.chunks(self.scheduler, self.threads, self.chunk_size)

    def simulate_chunks(self, request: SimulateRequest) -> Iterator[SimulateResponse]:
        return map(SimulateResponse.FromString, self.chunks(request))
