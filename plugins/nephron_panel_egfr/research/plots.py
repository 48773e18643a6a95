"""A figure for each experiment's table."""

from collections.abc import Callable
from typing import Any, TypeAlias

import polars as pl
from matplotlib.figure import Figure

from nephron.plots import new_panels
from nephron_panel_egfr.paper_methods import DETECTORS, ESTIMATORS

Plot: TypeAlias = Callable[[pl.DataFrame], Figure]

# Colour says the detector and shape the estimator, as in the paper.
_STYLES: dict[str, dict[str, Any]] = {
    f"{detector}+{estimator}": {"color": colour, "marker": shape, "fillstyle": "none"}
    for detector, colour in zip(DETECTORS, ("C0", "C1", "C2"), strict=True)
    for estimator, shape in zip(ESTIMATORS, "s^v", strict=True)
} | {
    "least-squares": {"color": "0.5", "marker": "x"},
    "mixture": {"color": "black", "marker": "o", "zorder": 3},
}


def subsets(table: pl.DataFrame) -> Figure:
    figure, (axes,) = new_panels(1, 1)
    axes.plot(table["count"], table["rmse"], "o", alpha=0.3)
    axes.set(xlabel="Markers in the regression")
    return figure


def by_marker(table: pl.DataFrame) -> Figure:
    shapes = table.partition_by("shape")
    figure, places = new_panels(1, len(shapes), shared=True)
    for axes, shape in zip(places, shapes, strict=True):
        for (method,), rows in shape.group_by("method", maintain_order=True):
            axes.plot(rows["rmse"], rows["markers"], linestyle="", label=method, **_STYLES[method])
        axes.set(title=f"Contaminated {shape['shape'][0]}")
    figure.set_size_inches(16, 6)
    return _with_legend(figure)


def by_size(table: pl.DataFrame) -> Figure:
    clean, spoilt = table.filter(markers=0), table.filter(pl.col("markers") > 0)
    cases = spoilt.partition_by("markers", "shape")
    figure, places = new_panels(
        spoilt["markers"].n_unique(), spoilt["shape"].n_unique(), shared=True
    )
    for axes, case in zip(places, cases, strict=True):
        for (method,), rows in pl.concat([clean, case]).group_by("method", maintain_order=True):
            axes.plot(rows["size"], rows["rmse"], linewidth=1, label=method, **_STYLES[method])
        title = f"{case['markers'][0]} of 8, {case['shape'][0]}"
        axes.set(title=title, xlabel="Size, in SDs", ylim=(0.15, 0.45))
    return _with_legend(figure)


def learning_curves(table: pl.DataFrame) -> Figure:
    sites = table.partition_by("site")
    figure, places = new_panels(2, len(sites) // 2)
    colours = {"external": "C3", "local": "C0", "transfer": "C2"}
    for axes, site in zip(places, sites, strict=True):
        for (fit, spoilt), rows in site.group_by("fit", "contaminated", maintain_order=True):
            line, label = ("--", f"{fit}, two contaminated") if spoilt else ("-", fit)
            axes.plot(rows["patients"], rows["rmse"], line, color=colours[fit], label=label)
        axes.set(title=site["site"][0], xlabel="Local patients")
    return _with_legend(figure)


def _with_legend(figure: Figure) -> Figure:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside right center", frameon=False)
    return figure
