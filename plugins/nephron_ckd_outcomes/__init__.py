"""The risks of kidney failure and of dying first, from cause-specific hazards."""

from pathlib import Path

from nephron import Plugin
from nephron_ckd_outcomes.estimator import build
from nephron_ckd_outcomes.trainer import RECALIBRATOR, TRAINER

plugin = Plugin(
    build, bundled=Path(__file__).parent / "versions", trainer=TRAINER, recalibrator=RECALIBRATOR
)
