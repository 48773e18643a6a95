"""A risk report's tables on follow-up, and on acting at a threshold."""

from collections.abc import Mapping

import numpy as np

from nephron.contract.columns import Floats, Mask
from nephron.contract.followup import FollowUp
from nephron.statistics import Figure, risk
from nephron.statistics.influence import weighted_mean
from nephron.statistics.tables import FigureTable

_LOST = "Lost"


def endings(followup: FollowUp, causes: Mapping[str, str]) -> dict[str, Mask]:
    """Where each patient stood at the horizon, by title."""
    ended = {
        title: (followup.ending == name) & ~followup.followed for name, title in causes.items()
    }
    return ended | {_LOST: followup.lost, "No event": followup.followed}


def follow_up(followup: FollowUp, causes: Mapping[str, str], period: str) -> FigureTable:
    figures = {
        title: {"patients": Figure(int(rows.sum()))}
        | ({} if title == _LOST else {"share": weighted_mean(rows, followup).as_share()})
        for title, rows in endings(followup, causes).items()
    }
    lower, median, upper = np.quantile(followup.time, [0.25, 0.5, 0.75])
    note = (
        f"Patients were followed for a median of {median:.1f} years (IQR {lower:.1f} to "
        f"{upper:.1f}), and for {followup.time.sum():,.0f} years in all. The weights assume that "
        "those who were lost were like those who stayed."
    )
    return FigureTable(f"Follow-up at {period}", figures, note)


def at_threshold(risks: Mapping[str, Floats], followup: FollowUp, threshold: float) -> FigureTable:
    models = {**risks, "Act on everyone": np.ones(len(followup))}
    figures = {name: risk.at_threshold(each, followup, threshold) for name, each in models.items()}
    note = (
        f"On {len(followup):,} patients. Net benefit is true positives for each patient, less "
        f"false ones, each counted as {threshold / (1 - threshold):.2g} of a true one."
    )
    return FigureTable(f"Acting on a risk of {100 * threshold:g}% or more", figures, note)


def referral(risks: Mapping[str, Floats], followup: FollowUp) -> FigureTable:
    rules = {label: risk.youden(each, followup)[1:] for label, each in risks.items()}
    figures = {}
    for label, (sensitivity, specificity) in (rules | {"Refer everyone": (1, 0)}).items():
        numbers = map(Figure, risk.referral(sensitivity, specificity, followup.risk))
        figures[label] = dict(zip(("referred", "prevented", "nnt"), numbers, strict=True))
    note = (
        f"A simulation: of 10,000 patients, {10_000 * followup.risk:,.0f} have an event, and a "
        "programme is assumed to divide the risk of those referred by 1.5. Each model refers from "
        "its Youden cut-off, which was chosen on these patients and so flatters it."
    )
    return FigureTable("Referral", figures, note)
