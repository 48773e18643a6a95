"""GFR from a panel of markers, robust to misleading ones, after Fino et al. 2024."""

from pathlib import Path

from nephron import Plugin
from nephron_panel_egfr.estimator import build
from nephron_panel_egfr.trainer import RECALIBRATOR, TRAINER

plugin = Plugin(
    build,
    bundled=Path(__file__).parent / "versions",
    trainer=TRAINER,
    recalibrator=RECALIBRATOR,
    changes={
        "panel-egfr": "It scores creatinine and cystatin C alone, or with B2M. The earlier one "
        "needs four markers, and with four or more their answers are the same."
    },
)
