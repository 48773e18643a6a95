"""Phosphate kinetics in haemodialysis: each patient's Bayesian posterior."""

from pathlib import Path

from nephron import Plugin
from nephron_phosphate.estimator import build
from nephron_phosphate.simulator import SIMULATOR

plugin = Plugin(
    build, bundled=Path(__file__).parent / "versions", simulators={"phosphate": SIMULATOR}
)
