"""The simulators that installed plugins declare."""

from nephron.errors import NotFoundError
from nephron.plugin import Simulator, installed_plugins


def installed_simulators() -> dict[str, Simulator]:
    plugins = installed_plugins().values()
    return {name: found for plugin in plugins for name, found in plugin.simulators.items()}


def find_simulator(name: str) -> Simulator:
    if name not in (simulators := installed_simulators()):
        message = f"there is no simulator {name[:60]!r}; installed: {', '.join(simulators)}"
        raise NotFoundError("unknown_simulator", message, "simulator")
    return simulators[name]
