"""Figures as tables of text, for the report and the terminal alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nephron.statistics import Figure, Figures

# Each statistic's title, and its decimals.
_NAMES = {
    "bias": ("Median bias", 1),
    "iqr": ("IQR of errors", 1),
    "p10": ("P10, %", 1),
    "p30": ("P30, %", 1),
    "rmse_log": ("RMSE of logs", 3),
    "same_category": ("Same GFR category, %", 1),
    "coverage": ("In the 90% interval, %", 1),
    "events": ("Events", 0),
    "auc": ("AUC", 3),
    "brier": ("Brier score", 4),
    "ipa": ("IPA", 3),
    "observed": ("Observed risk", 4),
    "mean_risk": ("Mean predicted risk", 4),
    "observed_over_expected": ("Observed / expected", 2),
    "calibration_intercept": ("Calibration intercept", 2),
    "calibration_slope": ("Calibration slope", 2),
    "spiegelhalter_p": ("Spiegelhalter's p", 3),
    "youden_cut_off": ("Youden cut-off", 4),
    "flagged": ("Share flagged", 3),
    "sensitivity": ("Sensitivity there", 3),
    "specificity": ("Specificity there", 3),
    "ppv": ("Positive predictive value", 3),
    "npv": ("Negative predictive value", 4),
    "net_benefit": ("Net benefit", 4),
    "referred": ("Referred", 0),
    "prevented": ("Events prevented", 0),
    "nnt": ("Number needed to treat", 0),
    "patients": ("Patients", 0),
    "share": ("Share, allowing for those lost", 4),
    "mean_error": ("Mean error", 2),
    "median_error": ("Median error", 2),
    "error_iqr": ("IQR of errors", 2),
    "mae": ("Mean absolute error", 2),
    "rmse": ("RMSE", 2),
    "r2": ("R squared", 2),
    "within_half": ("Within 0.5 mL/min, %", 1),
    "within_two": ("Within 2 mL/min, %", 1),
    "line_intercept": ("Measured on estimated, intercept", 2),
    "line_slope": ("Measured on estimated, slope", 2),
}


@dataclass(frozen=True)
class Section:
    """A titled table of text."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


@dataclass(frozen=True)
class FigureTable:
    """Figures for each of several models or groups."""

    title: str
    figures: Mapping[str, Figures]
    note: str = ""


def title_of(name: str) -> str:
    return _format(name)[0]


def _format(name: str) -> tuple[str, int]:
    """A plugin's own statistic is titled after its name."""
    return _NAMES.get(name, (name.replace("_", " ").capitalize(), 3))


def shown(name: str, figure: Figure | float | None) -> str:
    """A figure as text, with its interval, to the decimals of the statistic `name`."""
    if figure is None:
        return ""
    figure = figure if isinstance(figure, Figure) else Figure(figure)
    if name.endswith("_p") and figure.value < 0.001:
        return "< 0.001"
    value, low, high = (
        f"{x or 0:z,.{_format(name)[1]}f}" for x in (figure.value, figure.low, figure.high)
    )
    return value if figure.low is None else f"{value} ({low} to {high})"


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def by_row(
    title: str, first: str, figures: Mapping[str, Mapping[str, Figure | float]], note: str = ""
) -> Section:
    names = dict.fromkeys(name for row in figures.values() for name in row)
    rows = [[label, *(shown(n, row.get(n)) for n in names)] for label, row in figures.items()]
    return Section(title, [first, *map(title_of, names)], rows, note)


def by_column(title: str, figures: Mapping[str, Figures], note: str = "") -> Section:
    across = by_row(title, "", figures)
    headers, *rows = map(list, zip(across.headers, *across.rows, strict=True))
    return Section(title, headers, rows, note)
