"""The simulators that installed plugins declare, ready to run."""

import hashlib
import json
from functools import cache, cached_property

from nephron.contract.plugin import Simulator, installed_plugins
from nephron.engine.scorer import Scorer, in_use
from nephron.engine.version import Evidence
from nephron.errors import NotFoundError, Refusal
from nephron.protocol.description import Description, write_description
from nephron.rows import Row, plain
from nephron.simulation.population import Entries, Population, read_population
from nephron.v1 import simulation_pb2

_WITNESSES = 8


class LoadedSimulator:
    """A simulator with its scorer and default population."""

    def __init__(self, name: str, simulator: Simulator) -> None:
        self.name, self.scorer = name, Scorer(simulator.estimator)
        self._default = read_population(simulator.population)
        self._default_text = simulator.population.read_text("utf-8-sig")

    def population(self, overrides: Entries, options: Row) -> Population:
        inputs = self.scorer.spec.inputs
        used = in_use(inputs, options)
        unused = {field.name for field in inputs} - {field.name for field in used}
        default, own = (
            {name: entry for name, entry in entries.items() if name not in unused}
            for entries in (self._default, overrides)
        )
        return Population(used, default, own)

    def describe(self, digest: str = "") -> simulation_pb2.Simulator:
        spec, evidence = vars(self.scorer.spec), Evidence.SIMULATED.value
        model = write_description(
            Description(**spec, name=self.name, digest=digest, evidence=evidence)
        )
        return simulation_pb2.Simulator(model=model, population=self._default_text)

    @cached_property
    def digest(self) -> str:
        """A digest of its spec and sample results, which tells two installations of it apart."""
        drawn = self.population({}, {}).draw(0, 0, _WITNESSES)
        outcomes = self.scorer.score(drawn, _WITNESSES, {}).outcomes()
        results = json.dumps([str(o) if isinstance(o, Refusal) else plain(o) for o in outcomes])
        # Processors differ in the last digits.
        rounded = json.loads(results, parse_float=lambda number: f"{float(number):.6g}")
        content = self.describe().SerializeToString(deterministic=True) + repr(rounded).encode()
        return f"sha256:{hashlib.sha256(content).hexdigest()}"


def installed_simulators() -> dict[str, Simulator]:
    plugins = installed_plugins().values()
    return {name: found for plugin in plugins for name, found in plugin.simulators.items()}


@cache
def load_simulator(name: str) -> LoadedSimulator:
    owners = [own for own, plugin in installed_plugins().items() if name in plugin.simulators]
    if not owners:
        known = ", ".join(sorted(installed_simulators())) or "none"
        message = f"there is no simulator {name[:60]!r}; installed: {known}"
        raise NotFoundError("unknown_simulator", message, "simulator")
    if len(owners) > 1:
        message = f"plugins {' and '.join(owners)} each have a simulator {name!r}; uninstall one"
        raise NotFoundError("unknown_simulator", message, "simulator")
    return LoadedSimulator(name, installed_simulators()[name])
