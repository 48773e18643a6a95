"""The models that an evaluation sets beside a version."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from nephron.contract.columns import Mask
from nephron.contract.plugin import installed_plugins
from nephron.contract.spec import Target
from nephron.engine.intake import first_lacking
from nephron.engine.version import Evidence, Model, bundled_versions

if TYPE_CHECKING:
    from nephron.validation.cohort import Records

_NEARLY_AS_MANY = 0.9


@dataclass(frozen=True)
class Comparator:
    """A `model` to compare with, the rows it was `fitted_on`, and words `assumed` for columns."""

    model: Model
    fitted_on: Mask | None = None
    assumed: Mapping[str, str] = field(default_factory=dict)

    @property
    def label(self) -> str:
        assumed = ", ".join(f"{name}={word}" for name, word in self.assumed.items())
        return self.model.label + (assumed and f" ({assumed})")

    @property
    def is_published(self) -> bool:
        return self.model.version.evidence is Evidence.PUBLISHED

    def estimates(self, target: Target) -> bool:
        return self.model.scorer.spec.output_for(target) is not None


@cache
def published_comparators() -> list[Comparator]:
    """Those that the installed plugins offer, the preferred first."""
    versions = dict(bundled_versions())
    return [
        Comparator(Model(name, "bundled", versions[name], versions[name].load()), None, assumed)
        for plugin in installed_plugins().values()
        for name, assumed in plugin.comparators.items()
        if name in versions and versions[name].evidence is Evidence.PUBLISHED
    ]


def best_for(candidates: Sequence[Comparator], records: "Records", rows: Mask) -> Comparator | None:
    """The first that scores nearly as many of `rows` as any does."""
    counted = []
    for candidate in candidates:
        assumed = {name: w for name, w in candidate.assumed.items() if not records.has(name)}
        scorer = candidate.model.scorer
        if not first_lacking(scorer.spec.inputs, {*records.columns, *assumed}):
            scored = np.count_nonzero(rows & records.score(scorer, assumed).refusals.accepted)
            counted.append((replace(candidate, assumed=assumed), scored))
            if scored >= _NEARLY_AS_MANY * rows.sum():
                break
    most = max((scored for _, scored in counted), default=0)
    good = (each for each, scored in counted if most and scored >= _NEARLY_AS_MANY * most)
    return next(good, None)
