"""How well a version does on a cohort, alone and beside others on the rows that both score."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import compress
from typing import Any

import numpy as np

from nephron.contract.columns import Mask
from nephron.contract.spec import Field, Target
from nephron.engine.version import Evidence, Model
from nephron.outcomes import Estimates, Outcome
from nephron.outcomes.outcome import LEAST_TO_EVALUATE, Performance
from nephron.quantities import AGE, EGFR, SEX
from nephron.statistics import Figures
from nephron.statistics.tables import FigureTable, Section
from nephron.validation.baseline import baseline
from nephron.validation.cohort import Records
from nephron.validation.comparators import Comparator, best_for
from nephron.validation.estimates import estimates_of
from nephron.validation.identities import digest_of
from nephron.validation.sample import check_enough

_POOLED = (
    "This cohort mixes populations that the model treats apart. Telling them apart raises the "
    "pooled AUC, so judge it by the subgroups, or evaluate each on its own."
)
_LOST_BY = "Who was lost depended on {}, so the weights are estimated within its bands."
_SHARE_TO_PLOT = 0.5  # of the patients, that a comparator must score to share their plots


@dataclass(frozen=True)
class Comparison:
    """Our figures beside those of one comparator."""

    label: str
    digest: str
    published: bool
    refused: dict[str, int]
    patients: int  # that both scored
    fitted_on: int  # of those; they flatter the comparator
    ours: Figures = field(default_factory=dict)
    theirs: Figures = field(default_factory=dict)
    difference: Figures = field(default_factory=dict)
    p_values: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Subgroup:
    """The main figures for some of the patients, or none if they are too few."""

    name: str
    patients: int
    figures: Figures


@dataclass(frozen=True, kw_only=True)
class Evaluation(Performance):
    """One version against one target. Fields with `repr=False` are for plots, and never stored."""

    label: str
    digest: str
    target: Target
    data: str  # a digest
    entered: str  # the years in which the patients did, if the file says
    simulated: bool
    rows: int
    left_out: dict[str, int]
    refused: dict[str, int]
    cautions: list[str]
    baseline: Section
    cohort_tables: list[FigureTable]
    comparisons: list[Comparison]
    tables: list[FigureTable]
    strata: dict[str, Performance]
    subgroups: list[Subgroup]
    outcome: Outcome[Any] = field(repr=False)
    observed: Any = field(repr=False)  # of the patients that all of `models` scored
    models: dict[str, Estimates] = field(repr=False)

    def __repr__(self) -> str:
        return f"{self.label} against {self.outcome}: {self.headline}"

    def relabelled(self, label: str) -> "Evaluation":
        def renamed(named: Mapping[str, Any]) -> dict[str, Any]:
            return {label if name == self.label else name: each for name, each in named.items()}

        tables = [replace(table, figures=renamed(table.figures)) for table in self.tables]
        return replace(self, label=label, tables=tables, models=renamed(self.models))

    def plots(self, prevalences: Sequence[float] = ()) -> dict[str, Any]:
        """Matplotlib figures, by title."""
        return self.outcome.plots(self.models, self.observed, prevalences)


def evaluate(
    model: Model,
    records: Records,
    comparators: Sequence[Comparator] = (),
    excluded: Mapping[str, Mask] | None = None,
    published: Sequence[Comparator] = (),
) -> Evaluation:
    """Measures a model against the outcome that `records` hold, less the rows `excluded` by cause.

    The best of `published` joins the comparators, unless a published one among them does as well.
    """
    outcome, observed, inputs = records.outcome, records.observed, model.scorer.spec.inputs
    eligible, left_out = _choose_rows(records, excluded or {})
    answers = records.score(model.scorer)
    refused, scored = answers.refusals.counts(eligible), eligible & answers.refusals.accepted
    check_enough(records, scored, LEAST_TO_EVALUATE, "to evaluate on", left_out | refused)
    estimates = estimates_of(model, records, answers)
    published = [each for each in published if each.estimates(outcome.target)]

    def measure(rows: Mask, of: str = "") -> Performance:
        return outcome.result(estimates[rows], observed[rows], records.who + of)

    def summarise(name: str, rows: Mask) -> Subgroup:
        enough = outcome.computable(own := observed[rows])
        figures = outcome.main_figures(estimates[rows], own) if enough else {}
        return Subgroup(name, len(own), figures)

    result, comparisons, models = measure(scored), [], {model.label: estimates}
    for other in _with_published(model, records, scored, comparators, published):
        theirs = records.score(other.model.scorer, other.assumed)
        rival, both = estimates_of(other.model, records, theirs), scored & theirs.refusals.accepted
        comparison = Comparison(
            other.label,
            other.model.version.digest,
            other.is_published,
            theirs.refusals.counts(eligible),
            int(both.sum()),
            0 if other.fitted_on is None else int((both & other.fitted_on).sum()),
        )
        if outcome.computable(shared := observed[both]):
            ours = result if comparison.patients == result.patients else measure(both)
            difference, p_values = outcome.compare(estimates[both], rival[both], shared)
            own = outcome.figures(rival[both], shared)
            comparison = replace(
                comparison, ours=ours.figures, theirs=own, difference=difference, p_values=p_values
            )
            together = _scored_by_all(models, both)
            is_most = together.sum() >= _SHARE_TO_PLOT * scored.sum()
            if is_most and outcome.computable(observed[together]):
                models[other.label] = rival
        comparisons.append(comparison)

    plotted = _scored_by_all(models, scored)
    models = {label: each[plotted] for label, each in models.items()}
    strata = {name: rows & scored for name, rows in records.strata(inputs) if (rows & scored).any()}
    mixed = {name: rows for name, rows in strata.items() if rows.sum() < result.patients}
    groups = mixed | {name: rows & scored for name, rows in _subgroups(records, estimates)}
    cautions = [
        outcome.caution,
        *(_LOST_BY.format(name) for name in records.lost_by),
        _POOLED if mixed else "",
        _uncompared(model, comparisons, published),
    ]
    return Evaluation(
        **vars(result),
        label=model.label,
        digest=model.version.digest,
        target=outcome.target,
        data=digest_of(compress(records.identities(inputs), scored)),
        entered=records.entry_years(scored),
        simulated=records.simulated,
        rows=records.size,
        left_out=left_out,
        refused=refused,
        cautions=list(filter(None, cautions)),
        baseline=baseline(records, inputs, scored),
        cohort_tables=outcome.describe(observed[scored]),
        comparisons=comparisons,
        tables=outcome.tables(models, observed[plotted]),
        strata={
            name: measure(rows, f" of {name}") if name in mixed else result
            for name, rows in strata.items()
            if outcome.computable(observed[rows])
        },
        subgroups=[summarise(name, rows) for name, rows in groups.items() if rows.any()],
        outcome=outcome,
        observed=observed[plotted],
        models=models,
    )


def _choose_rows(records: Records, excluded: Mapping[str, Mask]) -> tuple[Mask, dict[str, int]]:
    """One row for each patient who can be evaluated, and how many others there are, by cause."""
    rows, left_out = np.ones(records.size, bool), {}
    for cause, mask in excluded.items():
        left_out[cause], rows = int((rows & mask).sum()), rows & ~mask
    left_out |= records.unlabelled.counts(rows)
    chosen = records.one_each(labelled := rows & records.unlabelled.accepted)
    left_out["further rows of one patient"] = int((labelled & ~chosen).sum())
    return chosen, {cause: count for cause, count in left_out.items() if count}


def _with_published(
    model: Model,
    records: Records,
    rows: Mask,
    comparators: Sequence[Comparator],
    published: Sequence[Comparator],
) -> list[Comparator]:
    chosen = [each for each in comparators if each.estimates(records.outcome.target)]
    offered = [each for each in published if each.model.version.digest != model.version.digest]
    best = best_for([*(each for each in chosen if each.is_published), *offered], records, rows)
    is_new = best and best.label not in (each.label for each in chosen)
    return [*chosen, best] if best and is_new else chosen


def _uncompared(model: Model, found: Sequence[Comparison], published: Sequence[Comparator]) -> str:
    if model.version.evidence is Evidence.PUBLISHED or any(c.published and c.theirs for c in found):
        return ""
    if not published:
        return "No published model of this outcome is installed, so there is none to compare with."
    needs = (f.name for f in published[0].model.scorer.spec.inputs if f.required and not f.when)
    return (
        "No published model could score these patients, so a wrong unit or column would not show. "
        f"{published[0].model.name} takes {', '.join(needs)}."
    )


def _scored_by_all(models: Mapping[str, Estimates], rows: Mask) -> Mask:
    return reduce(np.logical_and, (estimates.given for estimates in models.values()), rows)


def _subgroups(records: Records, estimates: Estimates) -> Iterator[tuple[str, Mask]]:
    sex, age, egfr = (records.values(Field(kind)) for kind in (SEX, AGE, EGFR))
    yield from (("Women", sex == "F"), ("Men", sex == "M"))
    yield "Age under 18", age < 18
    for low, high in ((18, 40), (40, 65), (65, 80)):
        yield f"Age {low} to {high - 1}", (age >= low) & (age < high)
    yield "Age 80 and over", age >= 80
    yield from records.outcome.subgroups(estimates, records.observed, egfr)
