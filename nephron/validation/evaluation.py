"""How well a version does on a cohort, alone and beside others on the rows that both score."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from nephron.columns import Floats, Mask
from nephron.errors import InvalidRequestError
from nephron.quantities import AGE, SEX
from nephron.spec import Field, Target
from nephron.statistics import Figure, Figures, gfr
from nephron.validation.cohort import Records, events_in
from nephron.validation.estimates import Estimates, estimates_of
from nephron.validation.figures import LEAST_TO_EVALUATE, brief, computable
from nephron.validation.identities import digest_of
from nephron.validation.sample import check_enough
from nephron.validation.targets import yardstick
from nephron.version import Model

_POOLED = (
    "This cohort mixes populations that the model treats apart. Telling them apart raises the "
    "pooled AUC, so judge it by the subgroups, or evaluate each on its own."
)


@dataclass(frozen=True)
class Comparison:
    label: str
    digest: str
    refused: dict[str, int]
    patients: int  # that both scored
    fitted_on: int  # of those; they flatter the comparator
    ours: Figures = field(default_factory=dict)
    theirs: Figures = field(default_factory=dict)
    difference: Figures = field(default_factory=dict)
    p_values: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Subgroup:
    name: str
    patients: int
    figures: dict[str, float]


@dataclass(frozen=True)
class Evaluation:
    label: str
    digest: str
    target: Target
    data: str  # a digest
    simulated: bool
    rows: int
    left_out: dict[str, int]
    refused: dict[str, int]
    patients: int
    events: int
    figures: Figures
    subgroups: list[Subgroup]
    comparisons: list[Comparison]
    # For plots, and never stored: the outcomes, and each model's estimates, NaN where refused.
    outcome: Floats = field(repr=False)
    estimates: list[Estimates] = field(repr=False)
    caveat: str = ""


def target_of(model: Model, years: float | None = None) -> Target:
    targets = [output.target for output in model.scorer.spec.outputs if output.target]
    for target in targets:
        if years in (None, target.years):
            return target
    found = " and ".join(map(str, targets)) or "neither indexed GFR nor a risk, nor urea clearance"
    raise InvalidRequestError("no_target", f"{model.label} estimates {found}", "model")


def evaluate(
    model: Model,
    records: Records,
    comparators: Sequence[tuple[Model, Mask]] = (),
    excluded: dict[str, Mask] | None = None,
) -> Evaluation:
    """Each comparator comes with the rows that it was fitted on. `excluded` is by cause."""
    target = records.target
    included, left_out = _choose_rows(records, excluded or {})
    eligible = included & records.unlabelled.accepted
    answers = records.score(model.scorer)
    refused, scored = answers.refusals.counts(eligible), eligible & answers.refusals.accepted
    check_enough(records, scored, LEAST_TO_EVALUATE, "to evaluate on", left_out | refused)
    estimate, outcome = estimates_of(model, records, answers), records.outcome

    def summarise(name: str, rows: Mask) -> Subgroup:
        return Subgroup(name, int(rows.sum()), brief(target, estimate[rows], outcome[rows]))

    figures = yardstick(target).figures(estimate[scored], outcome[scored])
    if target.years:
        figures["observed"] = Figure(float(outcome[scored].mean()))
        figures["kaplan_meier"] = Figure(records.kaplan_meier(included & answers.refusals.accepted))
    if (covers := estimate.covers(outcome)) is not None:
        figures["coverage"] = gfr.percentage(covers[scored])
    groups = ((name, rows & scored) for name, rows in _subgroups(records, model, estimate))
    comparisons, estimates = [], [estimate[scored]]
    for other, fitted_on in comparators:
        theirs = records.score(other.scorer)
        rival = estimates_of(other, records, theirs)
        both = scored & theirs.refusals.accepted
        counts = Comparison(
            other.label,
            other.version.digest,
            theirs.refusals.counts(eligible),
            int(both.sum()),
            int((both & fitted_on).sum()),
        )
        comparisons.append(_compare(counts, target, estimate[both], rival[both], outcome[both]))
        estimates.append(rival[scored])
    identities = records.identities(model.scorer.spec.inputs)
    events = events_in(target, outcome[scored])
    return Evaluation(
        model.label,
        model.version.digest,
        target,
        digest_of(compress(identities, scored)),
        records.simulated,
        records.size,
        left_out,
        refused,
        int(scored.sum()),
        0 if events is None else int(events.sum()),
        figures,
        [summarise(name, rows) for name, rows in groups if rows.any()],
        comparisons,
        outcome[scored],
        estimates,
        _POOLED if any(_strata(records, model)) else "",
    )


def _choose_rows(records: Records, excluded: dict[str, Mask]) -> tuple[Mask, dict[str, int]]:
    """One row for each patient who is not excluded, and how many others there are, by cause."""
    rows, left_out = np.ones(records.size, bool), {}
    for cause, mask in excluded.items():
        left_out[cause], rows = int((rows & mask).sum()), rows & ~mask
    left_out |= records.unlabelled.counts(rows)
    labelled = rows & records.unlabelled.accepted
    repeats = labelled & ~records.one_each(labelled)
    left_out["further rows of one patient"] = int(repeats.sum())
    return rows & ~repeats, {cause: count for cause, count in left_out.items() if count}


def _compare(
    counts: Comparison, target: Target, ours: Estimates, theirs: Estimates, outcome: Floats
) -> Comparison:
    if not computable(target, outcome):
        return counts
    own, other, difference = yardstick(target).side_by_side(ours, theirs, outcome)
    tests = yardstick(target).paired_tests(ours, theirs, outcome)
    return replace(counts, ours=own, theirs=other, difference=difference, p_values=tests)


def _strata(records: Records, model: Model) -> Iterator[tuple[str, Mask]]:
    """By each input that picks among a model's calibrations, if the cohort mixes them."""
    for chooser in (f for f in model.scorer.spec.inputs if f.stratifies):
        words = records.values(chooser)
        if len(groups := [w for w in words.levels if w and (words == w).any()]) > 1:
            yield from ((f"{chooser.name} {word}", words == word) for word in groups)


def _subgroups(records: Records, model: Model, estimate: Estimates) -> Iterator[tuple[str, Mask]]:
    yield from _strata(records, model)
    sex, age = records.values(Field(SEX)), records.values(Field(AGE))
    yield from (("Women", sex == "F"), ("Men", sex == "M"))
    yield "Age under 18", age < 18
    yield "Age 18 to 39", (age >= 18) & (age < 40)
    yield "Age 40 to 64", (age >= 40) & (age < 65)
    yield "Age 65 and over", age >= 65
    yield from yardstick(records.target).bands(records, estimate)
