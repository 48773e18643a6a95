"""Draws each server's best rates, in colours that show on a light page and on a dark one."""

import matplotlib
from matplotlib.figure import Figure

from benchmarks.contenders import ECHO, LOCAL, REMOTE
from benchmarks.figures import short
from benchmarks.targets import BATCH, BENTOML, CROWD, MLFLOW, MLSERVER, STREAM, best

SYSTEMS = (ECHO, LOCAL, MLSERVER, REMOTE, BENTOML, MLFLOW)
_PANELS = (
    ("Single calls, 32 callers\nthousands a second", CROWD, 1e3),
    ("One stream\nthousand messages a second", STREAM, 1e3),
    ("Batches of 10,000\nmillion rows a second", BATCH, 1e6),
)
_INK, _OURS, _OTHERS = "#777f89", "#2f81f7", "#9198a1"
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "nephron", "font.size": 10, "text.color": _INK}


@matplotlib.rc_context(_STYLE)
def draw(runs, path):
    figure = Figure(figsize=(9, 2.6), layout="constrained")
    for axes, (title, load, scale) in zip(figure.subplots(1, 3, sharey=True), _PANELS, strict=True):
        found = [best(runs, system, load) for system in SYSTEMS]
        rates = [run["rate"] / scale if run else 0 for run in found]
        colours = [_OURS if system in (LOCAL, REMOTE) else _OTHERS for system in SYSTEMS]
        bars = axes.barh(SYSTEMS, rates, 0.6, color=colours)
        axes.bar_label(bars, [short(rate) if rate else "no stream" for rate in rates], padding=3)
        axes.set(xticks=[], xlim=(0, 1.25 * max(rates)), ylim=(len(SYSTEMS) - 0.5, -0.5))
        axes.set_title(title, loc="left", fontsize=10)
        axes.tick_params(length=0, colors=_INK)
        axes.spines[:].set_visible(False)
    figure.savefig(path, transparent=True, metadata={"Date": None})
