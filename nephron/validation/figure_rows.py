"""An evaluation's figures, unrounded, as the rows of one long table."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nephron.statistics import Figure
from nephron.validation.evaluation import Evaluation


class FigureRow(NamedTuple):
    """One statistic of one model, on the patients of one of the report's tables."""

    table: str
    model: str  # empty for a figure of the cohort itself
    group: str  # empty for all of the table's patients
    patients: int
    statistic: str
    value: float
    low: float | None
    high: float | None
    error: float | None


def figure_rows(
    table: str, model: str, patients: int, figures: Mapping[str, Figure | float], group: str = ""
) -> Iterator[FigureRow]:
    """A row for each figure."""
    for name, figure in figures.items():
        own = figure if isinstance(figure, Figure) else Figure(figure)
        yield FigureRow(table, model, group, patients, name, **vars(own))


def as_figures(p_values: Mapping[str, float]) -> dict[str, float]:
    """Tests' p-values, under names like those of the other figures."""
    return {f"{test}_p": p for test, p in p_values.items()}


def rows_of(evaluation: Evaluation) -> Iterator[FigureRow]:
    """Every figure, under the title of its table in the report."""
    label, patients = evaluation.label, evaluation.patients
    yield from figure_rows("Accuracy", label, patients, evaluation.figures)
    for other in evaluation.comparisons:
        title, difference = f"Against {other.label}", other.difference | as_figures(other.p_values)
        yield from figure_rows(title, label, other.patients, other.ours)
        yield from figure_rows(title, other.label, other.patients, other.theirs)
        yield from figure_rows(title, "Difference", other.patients, difference)
    for table in evaluation.tables:
        for model, figures in table.figures.items():
            yield from figure_rows(table.title, model, len(evaluation.observed), figures)
    for group in evaluation.subgroups:
        yield from figure_rows("Subgroups", label, group.patients, group.figures, group.name)
    for table in evaluation.cohort_tables:
        for name, figures in table.figures.items():
            yield from figure_rows(table.title, "", patients, figures, name)
