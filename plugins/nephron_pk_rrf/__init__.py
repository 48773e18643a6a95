"""Residual kidney function on dialysis from beta-2 microglobulin, fitted on simulated kinetics."""

from nephron import Estimator, Parameters, Plugin
from nephron_pk_rrf.simulator import B2M_SIMULATOR


def build(_: Parameters) -> Estimator:
    return B2M_SIMULATOR.estimator


plugin = Plugin(build, simulators={"b2m": B2M_SIMULATOR})
