"""Predicted risks against what happened, with censoring weights."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from nephron.contract.columns import Floats
from nephron.contract.followup import FollowUp
from nephron.plots import GUIDE, new_panels
from nephron.statistics.risk import calibration_curve, net_benefit, roc

_BEYOND = 10  # patients at each end, where a calibration curve stops
_TICKS = (0, 0.002, 0.01, 0.025, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1)


def roc_and_calibration(
    ranks: Mapping[str, Floats], risks: Mapping[str, Floats], followup: FollowUp
) -> Figure:
    """`ranks` has every model, and `risks` those that give a probability."""
    figure, (left, right) = new_panels(1, 2)
    colours, rates = {}, np.linspace(0, 1, 201)
    for label, rank in ranks.items():
        _, sensitivity, specificity = roc(rank, followup)
        found = np.interp(1 - rates, np.append(specificity, 1), np.append(sensitivity, 0))
        colours[label] = left.plot([0, *rates], [0, *found], label=label)[0].get_color()
    left.axline((0, 0), slope=1, **GUIDE)
    left.set(title="ROC", xlabel="1 - specificity", ylabel="Sensitivity")
    left.legend(frameon=False, fontsize="small")
    if risks:
        _calibration(right, risks, followup, colours)
    right.set_visible(bool(risks))
    return figure


def _calibration(
    axes: Axes, risks: Mapping[str, Floats], followup: FollowUp, colours: Mapping[str, object]
) -> None:
    top, tail = 0.0, min(_BEYOND / len(followup), 0.05)
    for label, risk in risks.items():
        lowest, highest = np.sqrt(np.quantile(risk, [tail, 1 - tail]))
        at = np.linspace(lowest, highest, 100) ** 2
        curve, low, high = calibration_curve(risk, followup, at)
        axes.plot(at, curve, color=colours[label])
        axes.fill_between(at, low, high, color=colours[label], alpha=0.2, linewidth=0)
        top = min(1, max(top, 1.05 * at[-1], 1.05 * curve.max()))
    small = followup.risk < 0.2  # then most risks are
    edges = np.linspace(0, 1, 41) ** (2 if small else 1) * top
    counts = np.histogram(next(iter(risks.values())), edges)[0]
    heights = 0.15 * np.sqrt(counts / counts.max())
    axes.stairs(
        heights, edges, fill=True, color="0.85", transform=axes.get_xaxis_transform(), zorder=0
    )
    axes.plot([0, 1], [0, 1], **GUIDE)
    for axis, scale in ((axes.xaxis, axes.set_xscale), (axes.yaxis, axes.set_yscale)):
        if small:
            scale("function", functions=(lambda x: np.sqrt(abs(x)), np.square))
            axis.set_ticks([t for t in _TICKS if t == 0 or (t > top / 120 and t != 0.8)])
        axis.set_major_formatter(lambda risk, _: f"{100 * risk:g}")
    title = f"Calibration, with its 95% band{', root scale' if small else ''}"
    axes.set(xlim=(0, top), ylim=(0, top), ylabel="Observed risk, %")
    axes.set_xlabel("Predicted risk, % (grey: where patients lie)")
    axes.set_title(title, fontsize="medium")


def cumulative_incidence(followup: FollowUp, causes: Mapping[str, str]) -> Figure:
    """The risk of each cause, by its title, up to the horizon; and how many were still followed."""
    figure, (left, right) = new_panels(1, 2)
    years = np.linspace(0, followup.horizon, 41)
    for cause, title in causes.items():
        ended = followup.ending == cause
        shares = [followup.weights @ (ended & (followup.time <= t)) / len(followup) for t in years]
        left.plot(years, shares, label=title)
    left.set(title="Cumulative incidence", xlabel="Years", ylim=(0, None))
    left.yaxis.set_major_formatter(PercentFormatter(1))
    left.legend(frameon=False, fontsize="small")
    at_risk = [((followup.time >= t) | followup.followed).sum() for t in years]
    right.plot(years, at_risk, color="black")
    right.set(title="Still followed, with no event", xlabel="Years", ylim=(0, None))
    right.yaxis.set_major_formatter("{x:,.0f}")
    return figure


def decision_curves(
    risks: Mapping[str, Floats],
    followup: FollowUp,
    prevalences: Sequence[float],
    marked: Sequence[float],
) -> Figure:
    """A column for each prevalence, the first as observed. `marked` are clinical thresholds."""
    figure, panels = new_panels(2, len(prevalences), shared=True)
    top = min(0.95, max(0.4, 3 * max(prevalences), *(1.2 * each for each in marked)))
    thresholds = np.linspace(0.005, top, 200)
    for position, share in enumerate(prevalences):
        pair = panels[position :: len(prevalences)]
        for label, risk in risks.items():
            curves = net_benefit(risk, followup, thresholds, share)
            for axes, curve in zip(pair, curves, strict=True):
                axes.plot(thresholds, curve, label=label)
        for side, (axes, policy) in enumerate(zip(pair, ("Opt-in", "Opt-out"), strict=True)):
            blanket = net_benefit(np.full(len(followup), 1.0 - side), followup, thresholds, share)
            axes.plot(thresholds, blanket[side], label=("Treat all", "Treat none")[side], **GUIDE)
            for threshold in marked:
                axes.axvline(threshold, color="0.85", linewidth=1, zorder=0)
            title = f"{policy}, prevalence {share:.1%}{'' if position else ' as observed'}"
            axes.set(title=title, ylim=(-0.05, 1.02), xlabel="Risk threshold")
            if not position:
                axes.set_ylabel("Standardised net benefit")
                axes.legend(frameon=False, fontsize="small")
    return figure


def opting_out(
    risks: Mapping[str, Floats], low: FollowUp, prevalences: Sequence[float], limit: str
) -> Figure:
    """Against the usual dialysis for all, which a patient leaves if their risk is low enough."""
    figure, panels = new_panels(1, len(prevalences), shared=True)
    thresholds = np.linspace(0.01, 0.99, 200)
    for position, (axes, share) in enumerate(zip(panels, prevalences, strict=True)):
        for label, risk in {**risks, "All opt out": np.zeros(len(low))}.items():
            _, curve = net_benefit(risk, low, thresholds, share)
            axes.plot(thresholds, curve, label=label, **({} if label in risks else GUIDE))
        axes.axhline(0, color="black", linewidth=1, label="Nobody opts out")
        title = f"{share:.0%} under {limit}{'' if position else ', as observed'}"
        axes.set(title=title, ylim=(-0.25, 1.02), xlabel="Highest accepted risk of a low clearance")
    panels[0].set_ylabel("Standardised net benefit")
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    return figure
