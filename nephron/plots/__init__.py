"""An evaluation's plots. They are stored in the registry, so they bin patients, never plot one."""

import io
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

GUIDE: dict[str, Any] = {"color": "0.45", "linewidth": 1, "linestyle": "--"}


class _Plot(Figure):
    """Shows itself in a notebook, as a plain Figure does only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        return as_png(self)


def new_panels(rows: int, columns: int, shared: bool = False) -> tuple[Figure, list[Axes]]:
    """A figure and its grid of axes, which have one scale if `shared`."""
    figure = _Plot(figsize=(4.2 * columns, 3.7 * rows), layout="constrained")
    figure.subplots(rows, columns, sharex=shared, sharey=shared)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, figure.axes


def as_png(figure: Figure) -> bytes:
    """The figure as a PNG file."""
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
    return buffer.getvalue()
