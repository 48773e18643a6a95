"""The promotion gate: what recorded evaluations must show before a version may be champion."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from nephron.contract.spec import Range, Target
from nephron.outcomes import Bar, find_outcome
from nephron.outcomes.outcome import Performance
from nephron.statistics import Figure, Figures
from nephron.statistics.tables import shown, title_of

MAX_EXTRA_REFUSED = 0.1  # of the patients, beyond what the champion refuses
SUPERSEDED = "superseded, as its method left out patients who died or were lost"
OVERRIDES = (
    "few-patients",
    "unevaluated",
    "unknown-training",
    "no-comparator",
    "low-accuracy",
    "worse-than-champion",
    "suspect-cohort",
    "withdrawn",
    "other-fields",
    "narrower",
    "no-outcome",
)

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
    def standing(self) -> str:
        """Whether it counts towards promotion, and if not why."""
        causes = {
            f"no: {SUPERSEDED}": self.superseded,
            "no: withdrawn": self.withdrawn,
            "no: simulated patients": self.simulated,
            "only against it: its own patients may be in the cohort": not self.unseen,
        }
        return next((cause for cause, holds in causes.items() if holds), "yes")


def shortcomings(evaluations: Sequence[Recorded], champion: str | None) -> Objections:
    """What the evaluations show to be wrong. `champion` is the present one's digest.

    Every large enough one counts, so a bad one cannot be buried under a later, kinder one.
    """
    for evaluation in evaluations:
        bar, said = evaluation.bar, evaluation.headline
        for result in {r.headline: r for r in (*evaluation.strata.values(), evaluation)}.values():
            if shortfall := _outside(
                result.figures, bar.limits, surely=not bar.is_large_enough(result)
            ):
                yield "low-accuracy", f"{shortfall}: {result.headline}"
        compared = [rival for rival in evaluation.rivals.values() if rival.figures]
        judges = [rival for rival in compared if rival.published] or compared
        faults = [
            _outside(r.figures, bar.plausible, surely=not evaluation.is_enough) for r in judges
        ]
        if faults and all(faults):
            advice = "so check the file's units and columns"
            yield (
                "suspect-cohort",
                f"for the model that it was set beside, {faults[0]}, {advice}: {said}",
            )
        rival = evaluation.rivals.get(champion or "")
        if rival and rival.difference and (deficit := _worse(evaluation, rival)):
            yield "worse-than-champion", f"{deficit}: {said}"


def gaps(evaluations: Sequence[Recorded], champion: str | None, comparable: bool) -> Objections:
    """What one target's evaluations fail to show. It is `comparable` with a published model."""
    if not (counted := [evaluation for evaluation in evaluations if evaluation.is_enough]):
        counted = list(evaluations)
        largest = max(counted, key=lambda evaluation: (evaluation.events, evaluation.patients))
        needs = f"it takes {largest.bar.size}, and its largest evaluation is {largest.headline}"
        yield "few-patients", needs
    if not any(evaluation.unseen for evaluation in counted):
        yield (
            "unknown-training",
            (
                "Nephron does not know which patients it was fitted on, so they may be among those "
                "it was evaluated on; give them to `nephron register --fitted-on` and evaluate it "
                "again, or say in the reason why they cannot be"
            ),
        )
    rivals = [(d, r) for each in counted for d, r in each.rivals.items() if r.difference]
    if comparable and not any(rival.published for _, rival in rivals):
        yield (
            "no-comparator",
            (
                "no evaluation sets it beside a published model, so a wrong unit would not show; "
                "evaluate it on a file that has such a model's inputs too"
            ),
        )
    if champion and champion not in dict(rivals):
        yield (
            "worse-than-champion",
            (
                "no evaluation compares it with the present champion; evaluate it on patients that "
                "both can score"
            ),
        )


def _outside(figures: Figures, limits: Mapping[str, Range], surely: bool) -> str:
    """The first figure beyond its limits. With few patients, `surely` asks that of its interval."""
    for name in (name for name in limits if name in figures):
        figure, (low, high) = figures[name], limits[name].ends
        least, most = (figure.low, figure.high) if surely else (figure.value, figure.value)
        if least is not None and most is not None and not (most >= low and least <= high):
            return (
                f"{_title(name)} is {shown(name, figure.value)}, not {limits[name].describe('1')}"
            )
    return ""


def _worse(evaluation: Recorded, rival: Rival) -> str:
    """Clearly worse: the whole 95% interval of the difference lies on the wrong side."""
    bar, none = evaluation.bar, Figure(0)
    for name in bar.higher_is_better:
        if ((gap := rival.difference.get(name, none)).high or 0) < 0:
            return f"its {_title(name)} is {-gap.value:.3g} below the champion's"
    for name in bar.lower_is_better:
        if ((gap := rival.difference.get(name, none)).low or 0) > 0:
            return f"its {_title(name)} is {gap.value:.2g} above the champion's"
    extra = (evaluation.refused - rival.refused) / (evaluation.patients + evaluation.refused)
    return f"it refuses {extra:.0%} more of the patients" if extra > MAX_EXTRA_REFUSED else ""


def _title(name: str) -> str:
    """As it stands in a sentence."""
    title = title_of(name).removesuffix(", %")
    return title if title.isupper() or name == "brier" else title.lower()
