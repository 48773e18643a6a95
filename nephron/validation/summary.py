"""An evaluation as tables of text, for the report and the terminal alike."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from nephron.statistics import Figure, Figures
from nephron.statistics.risk import NON_INFERIORITY_MARGIN, referral
from nephron.validation.evaluation import Comparison, Evaluation
from nephron.validation.targets import yardstick

# Each statistic's name, and its decimals.
NAMES = {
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
    "observed_over_expected": ("Observed / expected", 2),
    "observed": ("Share with an event", 4),
    "kaplan_meier": ("The same by Kaplan-Meier", 4),
    "calibration_intercept": ("Calibration intercept", 2),
    "calibration_slope": ("Calibration slope", 2),
    "spiegelhalter_p": ("Spiegelhalter's p", 3),
    "youden_cut_off": ("Youden cut-off", 4),
    "sensitivity": ("Sensitivity there", 2),
    "specificity": ("Specificity there", 2),
    "mean_error": ("Mean error", 2),
    "median_error": ("Median error", 2),
    "error_iqr": ("IQR of errors", 2),
    "mae": ("Mean absolute error", 2),
    "rmse": ("RMSE", 2),
    "within_half": ("Within 0.5 mL/min, %", 1),
    "within_two": ("Within 2 mL/min, %", 1),
    "line_intercept": ("Measured on estimated, intercept", 2),
    "line_slope": ("Measured on estimated, slope", 2),
}
TESTS = {
    "wilcoxon_errors": "Wilcoxon, errors",
    "wilcoxon_sizes": "Wilcoxon, absolute errors",
    "mcnemar_p30": "McNemar, within 30%",
    "non_inferiority": f"DeLong, AUC no more than {NON_INFERIORITY_MARGIN} lower",
    "superiority": "DeLong, AUC higher",
}


@dataclass(frozen=True)
class Section:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


def shown(name: str, figure: Figure | float | None) -> str:
    if figure is None:
        return ""
    figure = figure if isinstance(figure, Figure) else Figure(figure)
    value, low, high = (
        f"{x or 0:z.{NAMES[name][1]}f}" for x in (figure.value, figure.low, figure.high)
    )
    return value if figure.low is None else f"{value} ({low} to {high})"


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def headline(evaluation: Evaluation) -> str:
    who = "simulated patients" if evaluation.simulated else "patients"
    figures = {name: shown(name, figure) for name, figure in evaluation.figures.items()}
    figures["p30"] = figures.get("p30", "").replace(" ", "% ", 1)
    return yardstick(evaluation.target).HEADLINE.format(
        **figures, patients=f"{evaluation.patients:,} {who}", events=evaluation.events
    )


def by_row(
    title: str, first: str, figures: Mapping[str, Mapping[str, float]], note: str = ""
) -> Section:
    names = [name for name in NAMES if any(name in row for row in figures.values())]
    rows = [[label, *(shown(n, row.get(n)) for n in names)] for label, row in figures.items()]
    return Section(title, [first, *(NAMES[name][0] for name in names)], rows, note)


def by_column(title: str, figures: Mapping[str, Figures], note: str) -> Section:
    names = dict.fromkeys(name for column in figures.values() for name in column)
    rows = [[NAMES[n][0], *(shown(n, column.get(n)) for column in figures.values())] for n in names]
    return Section(title, ["", *figures], rows, note)


def counted(causes: Mapping[str, int], prefix: str) -> Iterable[Sequence[str]]:
    return ([f"{count:,}", f"{prefix}{cause}"] for cause, count in causes.items())


def sections(evaluation: Evaluation) -> list[Section]:
    label = evaluation.label
    groups = {f"{group.name} ({group.patients:,})": group.figures for group in evaluation.subgroups}
    rows = [
        [f"{evaluation.rows:,}", "in the cohort"],
        *counted(evaluation.left_out, "left out, "),
        *counted(evaluation.refused, f"refused by {label}, "),
        [f"{evaluation.patients:,}", "evaluated"],
    ]
    for other in evaluation.comparisons:
        rows += counted(other.refused, f"refused by {other.label}, ")
    cautions = [Section("Caution", [], [], evaluation.caveat)] if evaluation.caveat else []
    return [
        *cautions,
        by_column("Accuracy", {label: evaluation.figures}, yardstick(evaluation.target).NOTE),
        *(_comparison(label, other) for other in evaluation.comparisons),
        *([_referral(evaluation)] if evaluation.target.years else []),
        by_row("Subgroups", "Patients", groups, "A group that is too small has no figures."),
        Section("Rows", ["", ""], rows),
    ]


def _referral(evaluation: Evaluation) -> Section:
    models = {evaluation.label: evaluation.figures}
    models |= {other.label: other.theirs for other in evaluation.comparisons if other.theirs}
    rules = {label: (f["sensitivity"].value, f["specificity"].value) for label, f in models.items()}
    prevalence = evaluation.events / evaluation.patients
    rows = [
        [label, *(f"{number:,.0f}" for number in referral(rule[0], rule[1], prevalence))]
        for label, rule in (rules | {"Refer everyone": (1, 0)}).items()
    ]
    note = (
        f"A simulation: of 10,000 patients, {10_000 * prevalence:,.0f} have an event, and a "
        "programme is assumed to divide the risk of those referred by 1.5. Each model refers from "
        "its Youden cut-off, which was chosen on these patients and so flatters it."
    )
    return Section(
        "Referral", ["", "Referred", "Events prevented", "Number needed to treat"], rows, note
    )


def _comparison(label: str, other: Comparison) -> Section:
    notes = [f"On the {other.patients:,} patients that both scored."]
    if other.fitted_on:
        notes.append(f"{other.label} was fitted on {other.fitted_on:,} of them, which flatters it.")
    notes += [f"{TESTS[test]}: {p_value(p)}." for test, p in other.p_values.items()]
    sides = [(label, other.ours), (other.label, other.theirs), ("Difference", other.difference)]
    return by_column(f"Against {other.label}", dict(sides), " ".join(notes))
