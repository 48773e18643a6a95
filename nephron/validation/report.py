"""Evaluations as one HTML page that needs nothing else, in a notebook, and as JSON."""

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import date
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from nephron.engine.version import Model
from nephron.plots import as_png
from nephron.statistics.tables import Section, by_column
from nephron.validation.cohort import Records
from nephron.validation.evaluation import Evaluation
from nephron.validation.figure_rows import FigureRow, figure_rows, rows_of
from nephron.validation.recalibrating import cross_validated
from nephron.validation.summary import INTERVALS, sections
from nephron.validation.training import Fit

if TYPE_CHECKING:
    import pandas as pd

SIMULATED = (
    "These patients are simulated. This says nothing of real ones, and does not count towards "
    "promotion."
)


@dataclass(frozen=True)
class ReportPart:
    """What the page says of one target."""

    title: str
    headline: str
    cautions: Sequence[str] = ()
    sections: Sequence[Section] = ()
    pictures: Mapping[str, bytes] = field(default_factory=dict)
    note: str = ""
    # The same for a program to use.
    target: str = ""
    figures: Sequence[FigureRow] = ()
    draw: Callable[[], Mapping[str, Any]] = dict


@dataclass(frozen=True)
class Reported:
    """A result that gives its report's figures as a data frame, and its plots as figures."""

    parts: Sequence[ReportPart] = field(default=(), repr=False, compare=False, kw_only=True)

    def to_frame(self) -> "pd.DataFrame":
        """Every figure unrounded, one in each row of a pandas data frame.

        The columns are `target`, `table`, `model`, `group`, `patients`, `statistic`, `value`, the
        95% interval's `low` and `high`, and the standard `error`.
        """
        import pandas as pd

        rows = [(part.target, *row) for part in self.parts for row in part.figures]
        frame = pd.DataFrame(rows, columns=["target", *FigureRow._fields])
        return frame.astype(dict.fromkeys(("value", "low", "high", "error"), float))

    def plots(self) -> dict[str, Any]:
        """New matplotlib figures, by title and target, as in `Decision curves (krt:2)`."""
        drawn = ((part.target, part.draw()) for part in self.parts)
        return {f"{title} ({of})": plot for of, plots in drawn for title, plot in plots.items()}


@dataclass(frozen=True)
class Evaluated(Reported):
    """A version's evaluations on one cohort, one for each target that the cohort can show."""

    model: Model = field(repr=False)
    evaluations: Sequence[Evaluation]
    skipped: Mapping[str, str]  # the other targets, in words, and why
    origin: str  # who the patients were, and when
    unseen: bool  # whether any that it was fitted on could be told, and so were left out
    day: date = field(default_factory=date.today)
    report: str = field(default="", repr=False)  # HTML

    def __repr__(self) -> str:
        lines = [repr(evaluation) for evaluation in self.evaluations]
        lines += [f"Not evaluated for {target}: {why}" for target, why in self.skipped.items()]
        cautions = dict.fromkeys(c for each in self.evaluations for c in each.cautions)
        return "\n".join([*lines, *(f"Caution: {caution}" for caution in cautions)])

    def _repr_html_(self) -> str:
        return render_fragment(self.title, self.facts(), self.parts)

    @property
    def title(self) -> str:
        return f"Evaluation of {self.model.label}"

    @property
    def evaluation(self) -> Evaluation:
        """That of the first target."""
        return self.evaluations[0]

    def of(self, model: Model) -> "Evaluated":
        """The same, once the version has been registered and has its number."""
        evaluations = [each.relabelled(model.label) for each in self.evaluations]
        return replace(self, model=model, evaluations=evaluations)

    def facts(self) -> dict[str, str]:
        """What was evaluated, on whom and when."""
        version, spec, first = self.model.version, self.model.scorer.spec, self.evaluation
        return {
            "Model": f"{self.model.label}: {spec.title}",
            "Made from": f"{version.evidence}. {version.provenance}",
            "Meant for": spec.population,
            "Cohort": self.origin or "Not stated. Say who, where and when with --origin",
            "Entered": first.entered or "Not in the file, which has no index_date or index_year",
            "Evaluated": self.day.isoformat(),
            "Version": version.digest,
        }

    def to_json(self) -> str:
        """Every figure in full, with null for one that has no finite value."""

        def plain(value: Any) -> Any:
            if isinstance(value, date):
                return value.isoformat()
            return {f.name: getattr(value, f.name) for f in fields(value) if f.repr}

        finite = json.loads(json.dumps(self, default=plain), parse_constant=lambda _: None)
        return json.dumps({"format": 1, "model": self.model.label} | finite, indent=1)


def render_report(title: str, facts: Mapping[str, str], parts: Sequence[ReportPart]) -> str:
    """A whole page, or nothing if there are no parts."""
    return _render(title=title, facts=facts, parts=parts, is_page=True) if parts else ""


def render_fragment(title: str, facts: Mapping[str, str], parts: Sequence[ReportPart]) -> str:
    """The same as one element, whose styles reach nothing else in a notebook."""
    return _render(title=title, facts=facts, parts=parts, is_page=False)


def _render(**content: Any) -> str:
    environment = jinja2.Environment(autoescape=True)
    environment.filters["base64"] = lambda png: base64.b64encode(png).decode()
    template = environment.from_string(Path(__file__).with_name("report.html").read_text())
    return template.render(content)


def part_of(evaluation: Evaluation, prevalences: Sequence[float] = ()) -> ReportPart:
    plotted = f"The plots have the {len(evaluation.observed):,} patients whom all in them scored."
    draw = partial(evaluation.plots, prevalences)
    return ReportPart(
        f"Against {evaluation.outcome}",
        evaluation.headline,
        [*([SIMULATED] if evaluation.simulated else []), *evaluation.cautions],
        sections(evaluation),
        _pictures(draw()),
        f"{plotted} Data {evaluation.data}",
        str(evaluation.target),
        list(rows_of(evaluation)),
        draw,
    )


def cross_validation(fit: Fit, records: Records) -> list[ReportPart]:
    """A part for a recalibration, and none for any other fit."""
    if not fit.estimates:
        return []
    (estimates, observed), outcome = cross_validated(fit, records), records.outcome
    if not outcome.computable(observed):
        return []
    figures = {label: outcome.figures(each, observed) for label, each in estimates.items()}
    rows = (figure_rows("Cross-validated", n, len(observed), own) for n, own in figures.items())
    draw = partial(outcome.plots, estimates, observed, ())
    part = ReportPart(
        f"Before and after recalibration, against {outcome}",
        f"On the {len(observed):,} fitted patients, each estimated by a fit that left them out",
        list(filter(None, [SIMULATED if records.simulated else "", outcome.caution])),
        [by_column("Accuracy", figures, f"{outcome.note} {INTERVALS}")],
        _pictures(draw()),
        f"Data {fit.sample.digest}",
        str(outcome.target),
        list(chain(*rows)),
        partial(_retitled, draw, "{}, cross-validated"),
    )
    return [part]


def _retitled(draw: Callable[[], Mapping[str, Any]], form: str) -> dict[str, Any]:
    return {form.format(title): figure for title, figure in draw().items()}


def _pictures(figures: Mapping[str, Any]) -> dict[str, bytes]:
    return {title: as_png(figure) for title, figure in figures.items()}
