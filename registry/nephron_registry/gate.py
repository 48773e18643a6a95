"""The promotion gate: what recorded evaluations must show before a version may be champion."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nephron.residual import PRESERVED
from nephron.spec import Quantity, Range, Spec
from nephron.statistics import Figure


@dataclass(frozen=True)
class Bar:
    """What an evaluation against one target must reach."""

    enough: str  # in words
    patients: int
    events: int
    non_events: int
    limits: Mapping[str, Range]  # by figure, where the evaluation has it


BARS = {
    "mgfr": Bar("100 patients", 100, 0, 0, {"p30": Range(75)}),
    "krt": Bar(
        "100 events", 0, 100, 0, {"auc": Range(0.7), "observed_over_expected": Range(0.5, 2)}
    ),
    "urea_clearance": Bar(
        f"100 patients, with 30 on each side of {PRESERVED:g} mL/min",
        100,
        30,
        30,
        {
            "auc": Range(0.7),
            "observed_over_expected": Range(0.75, 1.5),
            "mean_error": Range(-0.5, 0.5),
        },
    ),
}
_TITLES = {
    "p30": ("P30", "%"),
    "auc": ("AUC", ""),
    "brier": ("Brier score", ""),
    "observed_over_expected": ("observed / expected", ""),
    "mean_error": ("the mean error", " mL/min"),
    "mae": ("mean absolute error", " mL/min"),
}
MAX_EXTRA_REFUSED = 0.1  # of the patients, beyond what the champion refuses
MIN_RANGE_SHARE = 0.6  # of the champion's supported range
SUSPECT_P30, SUSPECT_AUC = 50, 0.55
OVERRIDES = (
    "few-patients",
    "low-accuracy",
    "worse-than-champion",
    "suspect-cohort",
    "withdrawn",
    "other-fields",
    "narrower",
    "no-outcome",
)


@dataclass(frozen=True)
class Rival:
    """How the version did against another, on the patients that both scored."""

    refused: int
    figures: dict[str, Figure]  # the other's own
    difference: dict[str, Figure]


@dataclass(frozen=True)
class Recorded:
    """What the gate needs of an evaluation. It holds no patient that the version was fitted on."""

    headline: str
    simulated: bool
    patients: int
    events: int
    refused: int
    figures: dict[str, Figure]
    rivals: dict[str, Rival]  # by digest
    withdrawn: bool = False  # its run was deleted in MLflow
    target: str = ""  # its name. The earliest records lack it, and their figures tell

    @property
    def bar(self) -> Bar:
        return BARS[self.target or ("krt" if "auc" in self.figures else "mgfr")]

    @property
    def is_enough(self) -> bool:
        bar, others = self.bar, self.patients - self.events
        return (
            self.patients >= bar.patients and self.events >= bar.events and others >= bar.non_events
        )


def objections(evaluations: Sequence[Recorded], champion: str | None) -> dict[str, str]:
    """By the override that each needs. `champion` is the present one's digest.

    Every large enough evaluation counts, so a bad one cannot be buried under a later, kinder one.
    """
    found = {}
    if withdrawn := [evaluation.headline for evaluation in evaluations if evaluation.withdrawn]:
        found["withdrawn"] = f"these evaluations were deleted: {'; '.join(withdrawn)}"
    evaluations = [evaluation for evaluation in evaluations if not evaluation.withdrawn]
    if not (counted := [evaluation for evaluation in evaluations if evaluation.is_enough]):
        counted = list(evaluations)
        largest = max(counted, key=lambda evaluation: (evaluation.events, evaluation.patients))
        found["few-patients"] = (
            f"it takes {largest.bar.enough}, and its largest evaluation is {largest.headline}"
        )
    for evaluation in counted:
        if shortfall := _under_floor(evaluation):
            found["low-accuracy"] = f"{shortfall}: {evaluation.headline}"
        rivals = [rival for rival in evaluation.rivals.values() if rival.figures]
        if rivals and all(map(_is_implausible, rivals)):
            found["suspect-cohort"] = (
                "every model that it was compared with does implausibly badly here, so "
                f"check the file's units and columns: {evaluation.headline}"
            )
    if champion:
        compared = [e for e in counted if champion in e.rivals and e.rivals[champion].difference]
        if not compared:
            found["worse-than-champion"] = (
                "no evaluation compares it with the present champion; evaluate it on patients "
                "that both can score"
            )
        for evaluation in compared:
            if deficit := _worse(evaluation, evaluation.rivals[champion]):
                found["worse-than-champion"] = f"{deficit}: {evaluation.headline}"
    return found


def changed_fields(new: Spec, old: Spec) -> dict[str, str]:
    """What would break the champion's callers. One who reads a dropped output may get 0."""
    inputs, outputs = {f.name for f in new.inputs} | set(new.ignored), {f.name for f in new.outputs}
    had = {f.name for f in old.inputs if f.required}
    changes = {
        "newly needs": [
            f.name for f in new.inputs if f.required and not f.when and f.name not in had
        ],
        "no longer takes": [f.name for f in old.inputs if f.name not in inputs],
        "no longer gives": [f.name for f in old.outputs if f.name not in outputs],
    }
    found = [f"{change} {', '.join(names)}" for change, names in changes.items() if names]
    return {"other-fields": f"callers must change, as it {' and '.join(found)}"} if found else {}


def narrowed_ranges(new: Spec, old: Spec) -> dict[str, str]:
    """An evaluation on patients like its own cannot show whom else a version would refuse."""
    before = {field.name: field for field in (*old.inputs, *old.outputs)}
    found = [
        f"{field.name} {field.supported.describe(field.kind.unit)}"
        for field in (*new.inputs, *new.outputs)
        if isinstance(field.kind, Quantity) and field.supported and field.name in before
        if _share_covered(field.ends, before[field.name].ends) < MIN_RANGE_SHARE
    ]
    message = f"it covers far fewer patients than the champion: only {' and '.join(found)}"
    return {"narrower": message} if found else {}


def _share_covered(new: tuple[float, float], old: tuple[float, float]) -> float:
    ends = [*old, *np.clip(new, *old)]
    old_low, old_high, low, high = np.log(ends) if old[0] > 0 else ends
    return float((high - low) / (old_high - old_low))


def _is_implausible(rival: Rival) -> bool:
    """A wrong unit or column is learnt by the new version, and shows only in the others."""
    floors = {"p30": SUSPECT_P30, "auc": SUSPECT_AUC}
    return any(
        name in rival.figures and rival.figures[name].value < floor
        for name, floor in floors.items()
    )


def _under_floor(evaluation: Recorded) -> str:
    for name, limits in evaluation.bar.limits.items():
        figure, (title, unit) = evaluation.figures.get(name), _TITLES[name]
        if figure and not limits.ends[0] <= figure.value <= limits.ends[1]:
            if limits.at_most is None:
                return f"{title} is under {limits.at_least}{unit}"
            return f"{title} is {figure.value:.2f}{unit}, not {limits.describe('1')}"
    return ""


def _worse(evaluation: Recorded, rival: Rival) -> str:
    """Clearly worse: the whole 95% interval of the difference lies on the wrong side."""
    for name in ("p30", "auc"):
        if (gap := rival.difference.get(name)) and (gap.high or 0) < 0:
            return f"its {_TITLES[name][0]} is {-gap.value:.3g} below the champion's"
    for name in ("brier", "mae"):
        if (gap := rival.difference.get(name)) and (gap.low or 0) > 0:
            return f"its {_TITLES[name][0]} is {gap.value:.2g} above the champion's"
    extra = (evaluation.refused - rival.refused) / (evaluation.patients + evaluation.refused)
    return f"it refuses {extra:.0%} more of the patients" if extra > MAX_EXTRA_REFUSED else ""
