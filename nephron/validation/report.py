"""Evaluations as one HTML page that needs nothing else."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from nephron.validation.cohort import Records
from nephron.validation.evaluation import Evaluation
from nephron.validation.figures import computable
from nephron.validation.plots import draw
from nephron.validation.recalibrating import cross_validated
from nephron.validation.summary import Section, by_column, headline, sections
from nephron.validation.targets import yardstick
from nephron.validation.training import Fit


@dataclass(frozen=True)
class Part:
    title: str
    headline: str
    simulated: bool
    sections: Sequence[Section]
    pictures: Mapping[str, bytes]
    digest: str
    data: str


def render_report(evaluation: Evaluation | None, pictures: Mapping[str, bytes], *more: Part) -> str:
    parts = [*([_evaluated(evaluation, pictures)] if evaluation else []), *more]
    environment = jinja2.Environment(autoescape=True)
    environment.filters["base64"] = lambda png: base64.b64encode(png).decode()
    source = Path(__file__).with_name("report.html").read_text()
    return environment.from_string(source).render(parts=parts) if parts else ""


def cross_validation(fit: Fit, records: Records) -> list[Part]:
    """A part for a recalibration, and none for any other fit."""
    if not fit.estimates:
        return []
    (estimates, outcome), target = cross_validated(fit, records), records.target
    if not computable(target, outcome):
        return []
    figures = {label: yardstick(target).figures(each, outcome) for label, each in estimates.items()}
    part = Part(
        f"Before and after recalibration, against {target}",
        f"On the {len(outcome):,} fitted patients, each estimated by a fit that left them out",
        records.simulated,
        [by_column("Accuracy", figures, yardstick(target).NOTE)],
        draw(target, estimates, outcome),
        fit.version.digest,
        fit.sample.digest,
    )
    return [part]


def _evaluated(evaluation: Evaluation, pictures: Mapping[str, bytes]) -> Part:
    return Part(
        f"{evaluation.label} against {evaluation.target}",
        headline(evaluation),
        evaluation.simulated,
        sections(evaluation),
        pictures,
        evaluation.digest,
        evaluation.data,
    )
