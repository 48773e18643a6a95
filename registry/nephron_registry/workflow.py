"""The data scientist's workflow. The commands of the same names call this."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from nephron.contract.plugin import find_plugin
from nephron.contract.spec import Field
from nephron.engine.version import Model
from nephron.errors import InvalidRequestError
from nephron.outcomes.outcome import LEAST_TO_EVALUATE
from nephron.runtime.settings import Settings
from nephron.statistics.tables import Section
from nephron.validation import recalibrating, training
from nephron.validation.cohort import Cohort, Records
from nephron.validation.estimates import targets_of
from nephron.validation.overlap import check_remainder
from nephron.validation.report import Evaluated, cross_validation, render_report
from nephron.validation.sample import HOLDOUT, check_enough, check_faults
from nephron.validation.variants import compare_variants
from nephron_registry.history import Event
from nephron_registry.importing import read_folder
from nephron_registry.promotion import champions
from nephron_registry.promotion.evaluation_store import record_training, recorded
from nephron_registry.promotion.evaluator import Evaluator, inputs_of
from nephron_registry.promotion.gate import Recorded
from nephron_registry.registry import Registry, check_name
from nephron_registry.routing.catalog import Catalog
from nephron_registry.storage.fingerprints import Fingerprints, Fitted


@dataclass(frozen=True)
class Developed:
    """A new version."""

    label: str
    provenance: str
    notes: Sequence[str]
    left_out: dict[str, int]
    held_out: Evaluated | None
    # Of a recalibration: the main figures before it, and cross-validated after it.
    cross_validated: dict[str, dict[str, float]] = field(default_factory=dict)
    report: str = field(default="", repr=False)  # HTML, of both; empty if there is neither


class Workflow:
    def __init__(self, settings: Settings | None = None) -> None:
        self.registry = Registry(settings)
        self._catalog = Catalog(self.registry, "command")
        self._fingerprints = Fingerprints(self.registry)
        self._evaluator = Evaluator(self.registry, self._fingerprints)

    def train(
        self,
        plugin: str,
        cohort: Cohort,
        name: str,
        settings: Mapping[str, Any] | None = None,
        seed: int = 0,
        holdout: float = HOLDOUT,
        origin: str = "",
    ) -> Developed:
        check_name(name)
        trainer, chosen = training.find_trainer(plugin, settings or {})
        target, champions = trainer.target(chosen), self._champion(name)
        wanted = [*self._evaluator.wanted([target], champions), *_outcome_columns(plugin)]
        records = cohort.read(target, trainer.inputs(chosen), wanted)
        fit = training.train(plugin, records, settings or {}, seed, holdout, origin)
        return self._keep(name, fit, records, champions, origin)

    def recalibrate(
        self,
        reference: str,
        cohort: Cohort,
        name: str | None = None,
        horizon: float | None = None,
        seed: int = 0,
        holdout: float | None = None,
        origin: str = "",
        settings: Mapping[str, Any] | None = None,
    ) -> Developed:
        """By the plugin's own method if it has one, and else by an intercept and a slope."""
        parent, settings = self._resolve(reference), settings or {}
        check_name(name := name or parent.name)
        target = targets_of(parent, horizon)[0]
        rivals = _distinct([parent, *self._champion(name)])
        wanted = [
            *self._evaluator.wanted([target], rivals),
            *_outcome_columns(parent.version.plugin),
        ]
        inputs = recalibrating.inputs_to_recalibrate(parent, target, settings)
        records = cohort.read(target, inputs, wanted)
        check_remainder(records, seen := self._fingerprints.recognise(parent, records))
        fit, figures = recalibrating.recalibrate(
            parent, records, settings, seed, holdout, origin, seen
        )
        return replace(
            self._keep(name, fit, records, rivals, origin, parent), cross_validated=figures
        )

    def evaluate(
        self,
        reference: str,
        cohort: Cohort,
        against: Sequence[str] = (),
        horizon: float | None = None,
        prevalences: Sequence[float] = (),
        origin: str = "",
    ) -> Evaluated:
        """Evaluates every target of a version, or those with one horizon, and records the result.

        The model's champion and a published model join those that it is set `against`. `origin`
        says who the patients are, and when they were seen.
        """
        if not all(0 < prevalence < 1 for prevalence in prevalences):
            raise InvalidRequestError("bad_setting", "a prevalence is a fraction between 0 and 1")
        model, named = self._resolve(reference), list(map(self._resolve, against))
        targets = targets_of(model, horizon)
        for other in named:
            if not any(map(other.scorer.spec.output_for, targets)):
                message = f"{other.label} does not estimate what {model.label} does"
                raise InvalidRequestError("no_target", message, "against")
        rivals = _distinct([model, *named, *self._champion(model.name)])[1:]
        wanted = self._evaluator.wanted(targets, rivals)
        rows = cohort.open(targets, inputs_of([*named, model]), wanted)
        unseen = self._fingerprints.knows(model)
        evaluated = self._evaluator.evaluate(model, rows, targets, rivals, origin, unseen)
        return self._evaluator.record(evaluated, prevalences)

    def evaluations(self, reference: str) -> list[Recorded]:
        """What is recorded of a version, one entry for each target of each evaluation."""
        return recorded(self.registry.store, self._resolve(reference).version)

    def compare(
        self,
        plugin: str,
        cohort: Cohort,
        against: Sequence[str] = (),
        external: Cohort | None = None,
        seed: int = 0,
        settings: Mapping[str, Any] | None = None,
    ) -> Section:
        """Registers nothing."""
        known = list(map(self._resolve, against))
        return compare_variants(plugin, cohort, known, external, seed, settings)

    def register(self, folder: Path | str, fitted_on: Cohort | None = None) -> str:
        """Registers parameters fitted elsewhere. Evaluations leave out the patients `fitted_on`."""
        name, version = read_folder(Path(folder))
        check_name(name)
        fitted = fitted_on and self._take_fitted(
            Model(name, "new", version, version.load()), fitted_on
        )
        self.registry.register_bundled()
        with self.registry.changing():
            if fitted:
                self._fingerprints.save(name, version.digest, fitted)
            return f"{name}@{self.registry.register(name, version)}"

    def promote(self, reference: str, reason: str, overrides: Collection[str] = ()) -> Event:
        return champions.promote(self.registry, self._resolve(reference), reason, overrides)

    def rollback(self, name: str, reason: str = "rolled back") -> Event:
        return champions.roll_back(self.registry, name, reason)

    def history(self, name: str) -> list[Event]:
        self.registry.register_bundled()
        return self.registry.history(name)

    def _keep(
        self,
        name: str,
        fit: training.Fit,
        records: Records,
        rivals: Sequence[Model],
        origin: str,
        parent: Model | None = None,
    ) -> Developed:
        """Everything that can fail on the data is done before anything is registered."""
        version, sample = fit.version, fit.sample
        model = Model(name, "new", version, version.load())
        fitted = self._fingerprints.take(model, records, sample.fitted, parent)
        held_out, parts = None, cross_validation(fit, records)
        if sample.held_out.any():
            targets, excluded = targets_of(model), {"not held out": ~sample.held_out}
            who = f"Held out from {origin or 'the file that it was fitted on'}"
            held_out = self._evaluator.evaluate(
                model, records, targets, rivals, who, fitted.whole, excluded
            )

        with self.registry.changing():
            self._fingerprints.save(name, version.digest, fitted)
            model = replace(model, number=self.registry.register(name, version))
            settings = {**fit.settings, "data": sample.digest}
            run = record_training(self.registry.store, model.label, settings)
        if held_out:
            held_out = self._evaluator.record(held_out.of(model), run=run, more=parts)
        facts = {"Made from": version.provenance, "Version": version.digest}
        report = held_out.report if held_out else render_report(model.label, facts, parts)
        notes = model.scorer.spec.notes
        return Developed(
            model.label, version.provenance, notes, sample.left_out, held_out, report=report
        )

    def _take_fitted(self, model: Model, cohort: Cohort) -> Fitted:
        """A row that cannot be read would not be recognised later, so few may be."""
        records = cohort.read(targets_of(model)[0], inputs_of([model]))
        refusals = records.score(model.scorer).refusals
        refusals.absorb(records.unlabelled, np.arange(records.size))
        check_faults(records, refusals)
        check_enough(
            records, refusals.accepted, (LEAST_TO_EVALUATE[0], 0), "to recognise", refusals.counts()
        )
        fitted = self._fingerprints.take(model, records, np.ones(records.size, bool))
        if (known := self._fingerprints.of(model.version.digest)) and known != fitted.hashes:
            message = "this version has other patients already; a new provenance makes a new one"
            raise InvalidRequestError("other_patients", message, "fitted_on")
        return fitted

    def _resolve(self, reference: str) -> Model:
        return self._catalog.routes_to(reference).resolve(reference)

    def _champion(self, name: str) -> list[Model]:
        """The model's champion, if it has one that can be loaded."""
        self.registry.register_bundled()
        if not any(name in entry.references for entry in self.registry.entries()):
            return []
        found = self._catalog.routes_to(name).by_reference.get(name)
        return [found] if isinstance(found, Model) else []


def _outcome_columns(plugin: str) -> list[Field]:
    """A fit may have targets beyond the one that it is trained on."""
    return [column for outcome in find_plugin(plugin).outcomes for column in outcome.columns]


def _distinct(models: Sequence[Model]) -> list[Model]:
    return list({model.label: model for model in models}.values())
