"""An evaluation's plots. They are stored in the registry, so they bin patients, never plot one."""

import io
from collections.abc import Callable, Container, Mapping, Sequence
from itertools import compress

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_curve

from nephron.columns import Floats
from nephron.residual import PRESERVED
from nephron.spec import Target
from nephron.statistics.risk import net_benefit
from nephron.validation.estimates import Estimates
from nephron.validation.evaluation import Evaluation

_GUIDE = {"color": "0.45", "linewidth": 1, "linestyle": "--"}


Models = Mapping[str, Estimates]
_Drawing = Callable[[Models, Floats, Sequence[float]], dict[str, Figure]]


def plots(evaluation: Evaluation, prevalences: Sequence[float] = ()) -> dict[str, bytes]:
    """PNG files by title. Models are drawn on the patients that all of them scored."""
    compared = [True, *(bool(other.ours) for other in evaluation.comparisons)]
    labels = [evaluation.label, *(other.label for other in evaluation.comparisons)]
    models = dict(compress(zip(labels, evaluation.estimates, strict=True), compared))
    shared = np.all([estimates.given for estimates in models.values()], axis=0)
    models = {label: estimates[shared] for label, estimates in models.items()}
    return draw(evaluation.target, models, evaluation.outcome[shared], prevalences)


def draw(
    target: Target, models: Models, outcome: Floats, prevalences: Sequence[float] = ()
) -> dict[str, bytes]:
    figures = _DRAWINGS[target.name](models, outcome, prevalences)
    return {title: _png(figure) for title, figure in figures.items()}


def _of_gfr(models: Models, measured: Floats, _: Sequence[float]) -> dict[str, Figure]:
    values = {label: estimates.value for label, estimates in models.items()}
    return {
        "Measured against estimated GFR": _agreement(values, measured),
        "Bland-Altman": _bland_altman(values, measured),
    }


def _of_risk(models: Models, event: Floats, prevalences: Sequence[float]) -> dict[str, Figure]:
    risks, share = {label: estimates.value for label, estimates in models.items()}, event.mean()
    others = prevalences or [share / 2, min(2 * share, (1 + share) / 2)]
    return {
        "Discrimination and calibration": _roc_and_calibration(risks, event),
        "Decision curves": _decision_curves(risks, event, [share, *others]),
    }


def _of_clearance(
    models: Models, measured: Floats, prevalences: Sequence[float]
) -> dict[str, Figure]:
    """The risk here is that of a low clearance. A model without one puts it at 0 or 1."""
    low = (measured < PRESERVED).astype(float)
    values = {label: each.value for label, each in models.items() if each.to_scale}
    risks = {n: 1 - each.p_preserved for n, each in models.items() if each.p_preserved is not None}
    # Those that only rank come last, so that the others keep one colour in every plot.
    ranks = {label: risks.get(label, -models[label].value) for label in (*values, *models)}
    figures = {"Finding a low clearance": _roc_and_calibration(ranks, low, risks)}
    if values:
        rules = {n: risks.get(n, (values[n] < PRESERVED).astype(float)) for n in values}
        shares = [low.mean(), *(prevalences or (0.3, 0.9))]
        figures["Measured against estimated urea clearance"] = _clearances(values, measured)
        figures["Opt-out decision curves"] = _opting_out(rules, low, shares)
    return figures


_DRAWINGS: dict[str, _Drawing] = {"mgfr": _of_gfr, "krt": _of_risk, "urea_clearance": _of_clearance}


def new_panels(rows: int, columns: int, shared: bool = False) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(4.2 * columns, 3.7 * rows), layout="constrained")
    figure.subplots(rows, columns, sharex=shared, sharey=shared)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, figure.axes


def _png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
    return buffer.getvalue()


def _density(axes: Axes, x: Floats, y: Floats, extent: tuple[float, float, float, float]) -> None:
    axes.hexbin(x, y, gridsize=28, extent=extent, mincnt=1, cmap="Blues", bins="log", vmin=0.4)


def _agreement(models: dict[str, Floats], measured: Floats) -> Figure:
    figure, panels = new_panels(1, len(models), shared=True)
    top = float(max(measured.max(), *(estimate.max() for estimate in models.values())))
    for axes, (label, estimate) in zip(panels, models.items(), strict=True):
        _density(axes, estimate, measured, (0, top, 0, top))
        for ratio in (1 / 0.7, 1 / 1.3):
            axes.axline((0, 0), slope=ratio, **_GUIDE)  # type: ignore[arg-type]
        axes.axline((0, 0), slope=1, color="black", linewidth=1)
        axes.set(title=label, xlabel="Estimated GFR (dashed: within 30%)", ylabel="Measured GFR")
    return figure


def _bland_altman(models: dict[str, Floats], measured: Floats) -> Figure:
    figure, panels = new_panels(1, len(models), shared=True)
    widest = float(max(abs(estimate - measured).max() for estimate in models.values())) + 1
    top = float(max((estimate + measured).max() / 2 for estimate in models.values()))
    for axes, (label, estimate) in zip(panels, models.items(), strict=True):
        error = estimate - measured
        _density(axes, (estimate + measured) / 2, error, (0, top, -widest, widest))
        mean, spread = error.mean(), 1.96 * error.std(ddof=1)
        axes.axhline(mean, color="black", linewidth=1)
        for limit in (mean - spread, mean + spread):
            axes.axhline(limit, **_GUIDE)  # type: ignore[arg-type]
        title = f"{label}\nmean {mean:z.1f}, limits {mean - spread:.0f} to {mean + spread:.0f}"
        axes.set(title=title, xlabel="Mean of the two", ylabel="Estimated minus measured")
    return figure


def _clearances(models: dict[str, Floats], measured: Floats) -> Figure:
    figure, panels = new_panels(1, len(models), shared=True)
    top = float(max(measured.max(), *(estimate.max() for estimate in models.values())))
    for axes, (label, estimate) in zip(panels, models.items(), strict=True):
        _density(axes, estimate, measured, (0, top, 0, top))
        axes.axline((0, 0), slope=1, color="black", linewidth=1)
        for line in (axes.axhline, axes.axvline):
            line(PRESERVED, **_GUIDE)  # type: ignore[arg-type]
        axes.set(title=label, xlabel="Estimated, mL/min", ylabel="Measured, mL/min")
    return figure


def _roc_and_calibration(
    models: dict[str, Floats], event: Floats, risks: Container[str] | None = None
) -> Figure:
    """`risks` names the models that give a probability, if some only rank."""
    figure, (roc, calibration) = new_panels(1, 2)
    for label, risk in models.items():
        (curve,) = roc.plot(*roc_curve(event, risk)[:2], label=label)
        if risks is None or label in risks:
            observed, predicted = calibration_curve(event, risk, n_bins=10, strategy="quantile")
            calibration.plot(predicted, observed, marker="o", color=curve.get_color())
    for axes in (roc, calibration):
        axes.axline((0, 0), slope=1, **_GUIDE)  # type: ignore[arg-type]
    top = max(calibration.get_xlim()[1], calibration.get_ylim()[1])
    calibration.set(xlim=(0, top), ylim=(0, top))
    if small := event.mean() < 0.5:  # then most risks are
        for scale in (calibration.set_xscale, calibration.set_yscale):
            scale("function", functions=(lambda x: np.sqrt(abs(x)), np.square))
    roc.set(title="ROC", xlabel="1 - specificity", ylabel="Sensitivity")
    roc.legend(frameon=False)
    title = f"Calibration by tenths{', root scale' if small else ''}"
    calibration.set(title=title, xlabel="Predicted risk", ylabel="Observed share")
    return figure


def _decision_curves(
    models: dict[str, Floats], event: Floats, prevalences: Sequence[float]
) -> Figure:
    figure, panels = new_panels(2, len(prevalences), shared=True)
    thresholds = np.linspace(0.005, min(0.95, max(0.4, 3 * max(prevalences))), 200)
    for position, share in enumerate(prevalences):
        opt_in, opt_out = panels[position :: len(prevalences)]
        for label, risk in models.items():
            curves = net_benefit(risk, event == 1, thresholds, share)
            for axes, curve in zip((opt_in, opt_out), curves, strict=True):
                axes.plot(thresholds, curve, label=label)
        for side, (axes, policy) in enumerate(((opt_in, "Opt-in"), (opt_out, "Opt-out"))):
            blanket = net_benefit(np.full(len(event), 1.0 - side), event == 1, thresholds, share)
            axes.plot(thresholds, blanket[side], label=("Treat all", "Treat none")[side], **_GUIDE)  # type: ignore[arg-type]
            title = f"{policy}, prevalence {share:.1%}{'' if position else ' as observed'}"
            axes.set(title=title, ylim=(-0.05, 1.02), xlabel="Risk threshold")
            if not position:
                axes.set_ylabel("Standardised net benefit")
                axes.legend(frameon=False)
    return figure


def _opting_out(models: dict[str, Floats], low: Floats, prevalences: Sequence[float]) -> Figure:
    """Against the usual dialysis for all, which a patient leaves if their risk is low enough."""
    figure, panels = new_panels(1, len(prevalences), shared=True)
    thresholds = np.linspace(0.01, 0.99, 200)
    for position, (axes, share) in enumerate(zip(panels, prevalences, strict=True)):
        for label, risk in (models | {"All opt out": 0 * low}).items():
            _, curve = net_benefit(risk, low == 1, thresholds, share)
            axes.plot(thresholds, curve, label=label, **({} if label in models else _GUIDE))  # type: ignore[arg-type]
        axes.axhline(0, color="black", linewidth=1, label="Nobody opts out")
        title = f"{share:.0%} under {PRESERVED:g} mL/min{'' if position else ', as observed'}"
        axes.set(title=title, ylim=(-0.25, 1.02), xlabel="Highest accepted risk of a low clearance")
    panels[0].set_ylabel("Standardised net benefit")
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    return figure
