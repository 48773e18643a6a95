"""How a version differs from the champion, or from a published model, whatever its evaluations."""

from collections.abc import Mapping, Sequence
from itertools import islice

import numpy as np

from nephron.contract.columns import Floats
from nephron.contract.spec import Spec, Target
from nephron.engine.golden import invent_patients
from nephron.engine.scorer import Scorer
from nephron.rows import row_of, stack

MIN_RANGE_SHARE = 0.6  # of the champion's supported range
_PROBES = 300


def answers_as(
    new: Scorer, trusted: Sequence[Scorer], target: Target, given: Mapping[str, str]
) -> bool:
    """Whether invented patients with these values get nothing but a trusted model's answers."""
    invented = islice(invent_patients(new.spec), _PROBES // (50 if new.spec.slow else 1))
    rows = [row_of(inputs | dict(given)) for inputs, _ in invented]

    def estimates(scorer: Scorer) -> Floats:
        (name,) = (output.name for output in scorer.spec.outputs if output.target == target)
        return np.asarray(scorer.score(stack(rows), len(rows), {}).spread()[name].values)

    answered = ~np.isnan(own := estimates(new))
    others = (estimates(scorer) for scorer in trusted if target in scorer.spec.targets)
    agreeing = (np.allclose(own[answered], other[answered], 1e-9, 0) for other in others)
    return not answered.any() or any(agreeing)


def changed_fields(new: Spec, old: Spec) -> dict[str, str]:
    """Objects to changes of inputs or outputs that would break the champion's callers."""
    inputs, outputs = {f.name for f in new.inputs} | set(new.ignored), {f.name for f in new.outputs}
    had = {f.name for f in old.inputs if f.required}
    needs = [f.name for f in new.inputs if f.required and not f.when]
    words = {f.name: f.values for f in new.inputs if f.category}
    changes = {
        "newly needs": [name for name in needs if name not in had],
        "no longer takes": [f.name for f in old.inputs if f.name not in inputs],
        "now refuses": [
            f"{f.name}={word}"
            for f in old.inputs
            if f.category and f.name in words
            for word in f.values
            if word not in words[f.name]
        ],
        "no longer gives": [f.name for f in old.outputs if f.name not in outputs],
    }
    found = [f"{change} {', '.join(names)}" for change, names in changes.items() if names]
    return {"other-fields": f"callers must change, as it {' and '.join(found)}"} if found else {}


def narrowed_ranges(new: Spec, old: Spec) -> dict[str, str]:
    """Objects to much narrower supported ranges, which an evaluation's cohort may not reach."""
    before = {field.name: field for field in (*old.inputs, *old.outputs)}
    found = [
        f"{field.name} {field.supported.describe(field.unit)}"
        for field in (*new.inputs, *new.outputs)
        if field.quantity and field.supported and field.name in before
        if _share_covered(field.ends, before[field.name].ends) < MIN_RANGE_SHARE
    ]
    message = f"it covers far fewer patients than the champion: only {' and '.join(found)}"
    return {"narrower": message} if found else {}


def _share_covered(new: tuple[float, float], old: tuple[float, float]) -> float:
    ends = [*old, *np.clip(new, *old)]
    old_low, old_high, low, high = np.log(ends) if old[0] > 0 else ends
    return float((high - low) / (old_high - old_low))
