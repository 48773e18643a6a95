"""Where a command finds its simulators: at a gateway, or in this process."""

from typing import TYPE_CHECKING

from nephron import Client
from nephron.runtime.settings import Settings

if TYPE_CHECKING:
    from nephron.simulation.cohorts import Simulations


def open_simulations(settings: Settings) -> "Simulations":
    if settings.server:
        return Client.from_settings(settings)
    from nephron.simulation.local import LocalSimulations

    return LocalSimulations(settings.scheduler, settings.simulation_threads)
