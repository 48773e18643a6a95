"""Evaluates a version against each of its targets, beside the right models, and records it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from nephron.contract.columns import Mask
from nephron.contract.spec import Field, Target
from nephron.engine.version import Model
from nephron.errors import InvalidRequestError
from nephron.outcomes import find_outcome
from nephron.validation import labelling
from nephron.validation.cohort import Records
from nephron.validation.comparators import Comparator, published_comparators
from nephron.validation.evaluation import evaluate
from nephron.validation.overlap import check_remainder
from nephron.validation.report import Evaluated, ReportPart, part_of, render_report
from nephron_registry.promotion.evaluation_store import record_evaluation
from nephron_registry.registry import Registry
from nephron_registry.storage.fingerprints import Fingerprints

_TRAINING_UNKNOWN = (
    "Nephron does not know all the patients that this version was fitted on. If any are in this "
    "cohort, the figures flatter it."
)


def inputs_of(models: Sequence[Model]) -> list[Field]:
    return [field for model in models for field in model.scorer.spec.inputs if not field.when]


def comparator_inputs(targets: Sequence[Target], rivals: Sequence[Model]) -> list[Field]:
    """The inputs to read, where a cohort has them, for the models that a version is set beside."""
    published = [c.model for c in published_comparators() if any(map(c.estimates, targets))]
    return inputs_of([*published, *rivals])


class Evaluator:
    """Measures versions on cohorts, leaving out the patients that they were fitted on."""

    def __init__(self, registry: Registry, fingerprints: Fingerprints) -> None:
        self._registry, self._fingerprints = registry, fingerprints

    def evaluate(
        self,
        model: Model,
        rows: Records,
        targets: Sequence[Target],
        rivals: Sequence[Model],
        origin: str,
        unseen: bool,
        excluded: Mapping[str, Mask] | None = None,
    ) -> Evaluated:
        """Evaluates each target that the cohort can show, and raises if there is none.

        By default, the rows `excluded` are those that the version was fitted on.
        """
        readable, failures = dict[Target, Records](), dict[Target, InvalidRequestError]()
        for target in targets:
            try:
                readable[target] = labelling.label(rows, target, model.scorer.spec.inputs)
            except InvalidRequestError as error:
                failures[target] = error
        # A row is recognised by its inputs and outcome, and so once for each kind of outcome.
        kinds = {r.outcome.identifying[0].name: r for r in reversed(readable.values())}.values()

        def fitted_on(other: Model, strict: bool = False) -> Mask:
            found = (self._fingerprints.recognise(other, records, strict) for records in kinds)
            return reduce(np.logical_or, found, np.zeros(rows.size, bool))

        if excluded is None:
            seen = fitted_on(model, strict=True)
            excluded = {f"{model.label} was fitted on them (same patient_id or values)": seen}
            for records in kinds:
                check_remainder(records, seen)
        comparators, published = [Comparator(m, fitted_on(m)) for m in rivals], self._published()
        evaluations, cautions = [], [] if unseen else [_TRAINING_UNKNOWN]
        for target, records in readable.items():
            try:
                found = evaluate(model, records, comparators, excluded, published)
            except InvalidRequestError as error:
                failures[target] = error
            else:
                evaluations.append(replace(found, cautions=found.cautions + cautions))
        if not evaluations:
            raise failures[targets[0]]
        skipped = {str(find_outcome(target)): str(error) for target, error in failures.items()}
        return Evaluated(model, evaluations, skipped, origin, unseen)

    def record(
        self,
        evaluated: Evaluated,
        prevalences: Sequence[float] = (),
        run: str = "",
        more: Sequence[ReportPart] = (),
    ) -> Evaluated:
        """Stores an evaluation with its report, which has the parts `more` at its end."""
        parts = [part_of(evaluation, prevalences) for evaluation in evaluated.evaluations]
        skipped = [
            ReportPart(f"Against {what}", "Not evaluated", [why])
            for what, why in evaluated.skipped.items()
        ]
        shown = [*parts, *skipped, *more]
        report = render_report(evaluated.title, evaluated.facts(), shown)
        evaluated = replace(evaluated, report=report, parts=shown)
        with self._registry.changing():
            record_evaluation(self._registry.store, evaluated, parts, run)
        return evaluated

    def _published(self) -> list[Comparator]:
        """The published comparators, under their numbers in this registry where they have one."""
        numbers = {(entry.name, entry.digest): entry.number for entry in self._registry.entries()}

        def numbered(model: Model) -> Model:
            number = numbers.get((model.name, model.version.digest), model.number)
            return replace(model, number=number)

        return [replace(each, model=numbered(each.model)) for each in published_comparators()]
