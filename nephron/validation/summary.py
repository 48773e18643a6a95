"""An evaluation as tables of text, for the report and the terminal alike."""

from collections.abc import Iterable, Mapping, Sequence

from nephron.statistics.risk import NON_INFERIORITY_MARGIN
from nephron.statistics.tables import Section, by_column, by_row, p_value
from nephron.validation.evaluation import Comparison, Evaluation

TESTS = {
    "wilcoxon_errors": "Wilcoxon, errors",
    "wilcoxon_sizes": "Wilcoxon, absolute errors",
    "mcnemar_p30": "McNemar, within 30%",
    "non_inferiority": f"AUC no more than {NON_INFERIORITY_MARGIN} lower",
    "superiority": "AUC higher",
}
INTERVALS = "Brackets hold 95% confidence intervals."


def counted(causes: Mapping[str, int], prefix: str) -> Iterable[Sequence[str]]:
    return ([f"{count:,}", f"{prefix}{cause}"] for cause, count in causes.items())


def sections(evaluation: Evaluation) -> list[Section]:
    """An evaluation's tables: who the patients were, and then how the models did."""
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
    return [
        Section("Rows", ["", ""], rows),
        evaluation.baseline,
        *(by_column(**vars(table)) for table in evaluation.cohort_tables),
        by_column(
            "Accuracy", {label: evaluation.figures}, f"{evaluation.outcome.note} {INTERVALS}"
        ),
        *(_comparison(label, other) for other in evaluation.comparisons),
        *(by_column(**vars(table)) for table in evaluation.tables),
        by_row("Subgroups", "Patients", groups, "A group that is too small has no figures."),
    ]


def _comparison(label: str, other: Comparison) -> Section:
    notes = [f"On the {other.patients:,} patients that both scored."]
    if other.fitted_on:
        notes.append(f"{other.label} was fitted on {other.fitted_on:,} of them, which flatters it.")
    notes += [f"{TESTS.get(test, test)}: {p_value(p)}." for test, p in other.p_values.items()]
    ours = {name: figure for name, figure in other.ours.items() if name in other.theirs}
    sides = [(label, ours), (other.label, other.theirs), ("Difference", other.difference)]
    kind = ", a published model" if other.published else ""
    return by_column(f"Against {other.label}{kind}", dict(sides), " ".join(notes))
