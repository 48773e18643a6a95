"""Everything that the gate holds against one version, from its evaluations and its spec."""

from collections.abc import Sequence
from contextlib import suppress

from nephron.contract.spec import Target
from nephron.engine.scorer import Scorer
from nephron.engine.version import Evidence, Model, bundled_versions
from nephron.errors import UnusableVersionError
from nephron.outcomes import find_outcome
from nephron.validation.comparators import published_comparators
from nephron_registry.promotion import differences, gate
from nephron_registry.promotion.evaluation_store import recorded
from nephron_registry.promotion.gate import Objections, Recorded
from nephron_registry.registry import Registry, first_alias
from nephron_registry.storage.listing import CHAMPION, ListedVersion

FINAL = ""  # in place of an override's name, where there is none


def objections(registry: Registry, model: Model, champion: ListedVersion | None) -> Objections:
    old = None
    with suppress(UnusableVersionError):  # a champion that cannot be served has no callers
        old = registry.fetch(champion).load() if champion else None
    if model.version.evidence is not Evidence.PUBLISHED:
        yield from _from_evaluations(registry, model, champion, old)
    if old:
        yield from differences.changed_fields(model.scorer.spec, old.spec).items()
        yield from differences.narrowed_ranges(model.scorer.spec, old.spec).items()


def _from_evaluations(
    registry: Registry, model: Model, champion: ListedVersion | None, old: Scorer | None
) -> Objections:
    targets, digest = model.scorer.spec.targets, champion.digest if champion else None
    stored = [each for each in recorded(registry.store, model.version) if not each.simulated]
    if withdrawn := [each.headline for each in stored if each.withdrawn and not each.superseded]:
        yield "withdrawn", f"these evaluations were deleted: {'; '.join(withdrawn)}"
    evaluations = [each for each in stored if each.counts]
    yield from gate.shortcomings(evaluations, digest)
    if champion and _is_upgrade(registry, model, champion):
        return
    if not targets and model.version.evidence is not Evidence.SIMULATED:
        why = "Nephron has no measured outcome to evaluate it against, so check it yourself"
        yield "no-outcome", why
    elif not evaluations:
        why = "it has no evaluation on real patients it was not fitted on"
        if any(each.superseded for each in stored):
            why += ", as its earlier ones left out patients who died or were lost"
        yield FINAL, f"{why}: run `nephron evaluate {model.label} FILE`; this cannot be overridden"
    for target in targets if evaluations else ():
        own = [each for each in evaluations if each.target == target]
        published = [c.model.scorer for c in published_comparators() if c.estimates(target)]
        if own:
            rival = digest if not old or target in old.spec.targets else None
            yield from gate.gaps(own, rival, bool(published))
        yield from _unevaluated(model.scorer, target, own, [*filter(None, [old]), *published])


def _is_upgrade(registry: Registry, model: Model, champion: ListedVersion) -> bool:
    """Whether a new site would start with this version, and the champion is a bundled one too."""
    name, version = model.name, model.version
    ships = first_alias(name, version) == CHAMPION and (name, version) in bundled_versions()
    return ships and registry.is_bundled(name, champion.digest)


def _unevaluated(
    scorer: Scorer, target: Target, own: Sequence[Recorded], trusted: Sequence[Scorer]
) -> Objections:
    """A target, in each of its strata, needs an evaluation or a trusted model's answers."""
    choosers = [f for f in scorer.spec.inputs if f.stratifies and f.category]
    strata = {f"{f.name}={word}": {f.name: word} for f in choosers for word in f.values}
    outcome = find_outcome(target)
    is_enough = outcome.bar.is_large_enough
    for stratum, given in (strata if own else {"": {}}).items():
        results = [each.strata[stratum] for each in own if stratum in each.strata]
        # Where no whole evaluation is large enough, that objection stands already.
        settled = any(map(is_enough, results)) or not any(map(is_enough, own))
        if (results and settled) or differences.answers_as(scorer, trusted, target, given):
            continue
        what = f"{outcome} with {stratum}" if stratum else str(outcome)
        if results:
            yield "few-patients", f"it takes {outcome.bar.size} for {what} too"
        else:
            yield "unevaluated", f"no evaluation covers {what}"
