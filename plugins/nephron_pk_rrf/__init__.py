"""Residual kidney function on dialysis from beta-2 microglobulin, fitted on simulated kinetics."""

from pathlib import Path

from nephron import Plugin
from nephron_pk_rrf.estimator import build
from nephron_pk_rrf.recalibrator import RECALIBRATOR
from nephron_pk_rrf.simulator import B2M_SIMULATOR
from nephron_pk_rrf.trainer import TRAINER

plugin = Plugin(
    build,
    bundled=Path(__file__).parent / "versions",
    trainer=TRAINER,
    recalibrator=RECALIBRATOR,
    simulators={"b2m": B2M_SIMULATOR},
    changes={
        "pk-rrf": "It asks for b2m_post where b2m_pre is as low as after dialysis. The earlier one "
        "takes such a sample for good kidney function."
    },
)
