"""Estimates against measurements, a panel for each model."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nephron.contract.columns import Floats
from nephron.plots import GUIDE, new_panels


def measured_against_estimated(
    models: Mapping[str, Floats],
    measured: Floats,
    unit: str,
    within: float = 0,
    cuts: Sequence[float] = (),
) -> Figure:
    """Dashed lines mark a relative error of `within`, and each of `cuts` on both axes."""
    figure, panels = new_panels(1, len(models), shared=True)
    ends = _ends(measured, *models.values())
    for axes, (label, estimate) in zip(panels, models.items(), strict=True):
        _density(axes, estimate, measured, (*ends, *ends))
        axes.axline((0, 0), slope=1, color="black", linewidth=1)
        for ratio in (1 - within, 1 + within) if within else ():
            axes.axline((0, 0), slope=1 / ratio, **GUIDE)
        for cut in cuts:
            axes.axhline(cut, **GUIDE)
            axes.axvline(cut, **GUIDE)
        dashed = f" (dashed: within {within:.0%})" if within else ""
        axes.set(title=label, xlabel=f"Estimated{dashed}", ylabel=f"Measured, {unit}")
    return figure


def bland_altman(models: Mapping[str, Floats], measured: Floats) -> Figure:
    figure, panels = new_panels(1, len(models), shared=True)
    widest = 1.02 * float(max(abs(each - measured).max() for each in models.values())) or 1
    ends = _ends(*((estimate + measured) / 2 for estimate in models.values()))
    for axes, (label, estimate) in zip(panels, models.items(), strict=True):
        error = estimate - measured
        _density(axes, (estimate + measured) / 2, error, (*ends, -widest, widest))
        mean, spread = error.mean(), 1.96 * error.std(ddof=1)
        axes.axhline(mean, color="black", linewidth=1)
        for limit in (mean - spread, mean + spread):
            axes.axhline(limit, **GUIDE)
        title = f"{label}\nmean {mean:z.2g}, limits {mean - spread:.3g} to {mean + spread:.3g}"
        axes.set(title=title, xlabel="Mean of the two", ylabel="Estimated minus measured")
    return figure


def _ends(*series: Floats) -> tuple[float, float]:
    return min(0, *(float(s.min()) for s in series)), max(float(s.max()) for s in series)


def _density(axes: Axes, x: Floats, y: Floats, extent: tuple[float, float, float, float]) -> None:
    axes.hexbin(x, y, gridsize=28, extent=extent, mincnt=1, cmap="Blues", bins="log", vmin=0.4)
