"""The promotion gate: what recorded evaluations must show before a version may be champion."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from nephron.contract.spec import Range, Target
from nephron.outcomes import Bar, find_outcome
from nephron.outcomes.outcome import Performance
from nephron.outcomes.risk import IGNORING
from nephron.quantities import DEATH
from nephron.statistics import Figures
from nephron.statistics.tables import shown, title_of

MAX_EXTRA_REFUSED = 0.1  # of the patients, beyond what the champion refuses
_ROUNDING = 1e-9  # two models that rank patients alike differ in AUC by less
SUPERSEDED = "superseded, as its method left out patients who died or were lost"
OVERRIDES = (
    "few-patients",
    "unevaluated",
    "unknown-training",
    "no-comparator",
    "low-accuracy",
    "worse-than-champion",
    "worse-than-published",
    "no-deaths",
    "suspect-cohort",
    "withdrawn",
    "other-fields",
    "narrower",
    "no-outcome",
)
_GAPS = {
    "unknown-training": "Nephron does not know which patients it was fitted on, so they may be "
    "among those it was evaluated on; give them to `nephron register --fitted-on` and evaluate it "
    "again, or say in the reason why they cannot be",
    "no-deaths": "it was evaluated on a cohort that records no deaths, so a risk that is too high "
    "would not show; evaluate it on a file with a `death` column",
    "no-comparator": "no evaluation sets it beside a published model, so a wrong unit would not "
    "show; evaluate it on a file that has such a model's inputs too",
    "worse-than-champion": "no evaluation compares it with the present champion; evaluate it on "
    "patients that both can score",
}

Objections = Iterator[tuple[str, str]]  # each with the override that it needs


@dataclass(frozen=True)
class Rival:
    """How the version did against another, on the patients that both scored."""

    refused: int
    figures: Figures  # the other's own
    difference: Figures
    published: bool


@dataclass(frozen=True, kw_only=True)
class Recorded(Performance):
    """What the gate needs of an evaluation against one target."""

    target: Target
    day: str
    origin: str
    simulated: bool
    unseen: bool  # whether the patients that the version was fitted on were known, and left out
    refused: int
    rivals: dict[str, Rival]  # by digest
    strata: dict[str, Performance]  # as under "region=uk"
    withdrawn: bool = False  # its run was deleted in MLflow
    superseded: bool = False  # a risk, measured without those who died or were lost

    @property
    def bar(self) -> Bar:
        return find_outcome(self.target).bar

    @property
    def is_enough(self) -> bool:
        return self.bar.is_large_enough(self)

    @property
    def counts(self) -> bool:
        return not (self.simulated or self.withdrawn or self.superseded)

    @property
    def ignores_deaths(self) -> bool:
        """Whether it measures a risk on a cohort with no deaths. Only its headline stores that."""
        return IGNORING.format(DEATH.name) in self.headline

    @property
    def standing(self) -> str:
        """Whether it counts towards promotion, and if not why."""
        causes = {
            f"no: {SUPERSEDED}": self.superseded,
            "no: withdrawn": self.withdrawn,
            "no: simulated patients": self.simulated,
            "only against it: its own patients may be in the cohort": not self.unseen,
            "only against it: the cohort records no deaths": self.ignores_deaths,
        }
        return next((cause for cause, holds in causes.items() if holds), "yes")


def shortcomings(evaluations: Sequence[Recorded], champion: str | None) -> Objections:
    """What the evaluations show to be wrong. `champion` is the present one's digest.

    Every large enough one counts, so a bad one cannot be buried under a later, kinder one.
    """
    for evaluation in evaluations:
        bar, said = evaluation.bar, evaluation.headline
        for result in {r.headline: r for r in (*evaluation.strata.values(), evaluation)}.values():
            is_small = not bar.is_large_enough(result)
            if shortfall := _outside(result.figures, bar.limits, surely=is_small):
                yield "low-accuracy", f"{shortfall}: {result.headline}"
        compared = [rival for rival in evaluation.rivals.values() if rival.figures]
        published, is_small = [r for r in compared if r.published], not evaluation.is_enough
        faults = [_outside(r.figures, bar.plausible, is_small) for r in published or compared]
        if faults and all(faults):
            cause = f"for the model that it was set beside, {faults[0]}"
            yield "suspect-cohort", f"{cause}, so check the file's units and columns: {said}"
        if not champion:  # or a new name would be a way around the comparison
            for deficit in filter(None, (_deficit(bar, r, "a published model") for r in published)):
                yield "worse-than-published", f"{deficit}: {said}"
        elif (rival := evaluation.rivals.get(champion)) and rival.difference:
            deficit = _deficit(bar, rival, "the champion") or _extra_refusals(evaluation, rival)
            if deficit:
                yield "worse-than-champion", f"{deficit}: {said}"


def gaps(evaluations: Sequence[Recorded], champion: str | None, comparable: bool) -> Objections:
    """What one target's evaluations fail to show. `comparable`: a published model estimates it."""
    if not (counted := [evaluation for evaluation in evaluations if evaluation.is_enough]):
        counted = list(evaluations)
        largest = max(counted, key=lambda evaluation: (evaluation.events, evaluation.patients))
        needs = f"it takes {largest.bar.size}, and its largest evaluation is {largest.headline}"
        yield "few-patients", needs
    rivals = [(d, r) for each in counted for d, r in each.rivals.items() if r.difference]
    stands = {
        "unknown-training": not any(each.unseen for each in counted),
        "no-deaths": all(each.ignores_deaths for each in counted),
        "no-comparator": comparable and not any(rival.published for _, rival in rivals),
        "worse-than-champion": champion and champion not in dict(rivals),
    }
    yield from ((name, why) for name, why in _GAPS.items() if stands[name])


def _outside(figures: Figures, limits: Mapping[str, Range], surely: bool) -> str:
    """The first figure beyond its limits. With few patients, `surely` asks that of its interval."""
    for name in (name for name in limits if name in figures):
        figure, (low, high) = figures[name], limits[name].ends
        least, most = (figure.low, figure.high) if surely else (figure.value, figure.value)
        if least is not None and most is not None and not (most >= low and least <= high):
            allowed = limits[name].describe("1")
            return f"{_title(name)} is {shown(name, figure.value)}, not {allowed}"
    return ""


def _deficit(bar: Bar, rival: Rival, who: str) -> str:
    """The first figure whose difference from the rival's has its whole 95% interval worse."""
    for name in bar.higher_is_better:
        if (gap := rival.difference.get(name)) and (gap.high or 0) < -_ROUNDING:
            return f"its {_title(name)} is {-gap.value:.3g} below {who}'s"
    for name in bar.lower_is_better:
        if (gap := rival.difference.get(name)) and (gap.low or 0) > _ROUNDING:
            return f"its {_title(name)} is {gap.value:.2g} above {who}'s"
    return ""


def _extra_refusals(evaluation: Recorded, rival: Rival) -> str:
    extra = (evaluation.refused - rival.refused) / (evaluation.patients + evaluation.refused)
    return f"it refuses {extra:.0%} more of the patients" if extra > MAX_EXTRA_REFUSED else ""


def _title(name: str) -> str:
    """A figure's name as it is written within a sentence."""
    title = title_of(name).removesuffix(", %")
    return title if title.isupper() or name == "brier" else title.lower()
