"""The data scientist's workflow. The commands of the same names call this."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nephron.columns import Mask
from nephron.errors import InvalidRequestError
from nephron.plugin import find_plugin
from nephron.settings import Settings
from nephron.spec import Field, Target
from nephron.validation import recalibrating, training
from nephron.validation.adapting import adapt, inputs_to_adapt
from nephron.validation.cohort import Cohort, Records
from nephron.validation.evaluation import Evaluation, evaluate, target_of
from nephron.validation.plots import plots
from nephron.validation.report import Part, cross_validation, render_report
from nephron.validation.sample import HOLDOUT
from nephron.validation.summary import Section
from nephron.validation.variants import compare_variants
from nephron.version import Evidence, Model
from nephron_registry import promotion
from nephron_registry.catalog import Catalog
from nephron_registry.evaluations import record_evaluation, record_training
from nephron_registry.fingerprints import Fingerprints
from nephron_registry.history import Event
from nephron_registry.importing import register_folder
from nephron_registry.registry import Registry, check_name


@dataclass(frozen=True)
class Evaluated:
    evaluation: Evaluation
    report: str = field(repr=False)  # HTML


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
        self._fingerprints = Fingerprints(self.registry.store)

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
        target = trainer.target(chosen)
        champions = self._champion(name, target)
        records = cohort.read(target, trainer.inputs(chosen), _inputs(champions))
        fit = training.train(plugin, records, settings or {}, seed, holdout, origin)
        return self._keep(name, fit, records, champions)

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
        target = target_of(parent, horizon)
        rivals = _distinct([parent, *self._champion(name, target)])
        own = find_plugin(parent.version.plugin).recalibrator
        training.read_settings(own.settings if own else (), settings)
        inputs = inputs_to_adapt(parent, own, settings) if own else parent.scorer.spec.inputs
        records = cohort.read(target, inputs, _inputs(rivals))
        seen = self._fingerprints.recognise(parent, records)
        if own:
            fit, figures = adapt(parent, own, records, settings, seed, holdout, origin, seen)
        else:
            share = HOLDOUT if holdout is None else holdout
            fit, figures = recalibrating.recalibrate(parent, records, seed, share, origin, seen)
        return replace(self._keep(name, fit, records, rivals, parent), cross_validated=figures)

    def evaluate(
        self,
        reference: str,
        cohort: Cohort,
        against: Sequence[str] = (),
        horizon: float | None = None,
        prevalences: Sequence[float] = (),
    ) -> Evaluated:
        """Records the result. The model's champion is always among the comparators."""
        if not all(0 < prevalence < 1 for prevalence in prevalences):
            raise InvalidRequestError("bad_setting", "a prevalence is a fraction between 0 and 1")
        model, named = self._resolve(reference), list(map(self._resolve, against))
        target = target_of(model, horizon)
        rivals = _distinct([model, *named, *self._champion(model.name, target)])[1:]
        records = cohort.read(target, _inputs([model, *named]), _inputs(rivals))
        cause = f"{model.label} was fitted on them (same patient_id or values)"
        evaluation = self._evaluate(
            model, records, rivals, {cause: self._fingerprints.recognise(model, records)}
        )
        was_fitted = model.version.evidence in (Evidence.REFIT, Evidence.IMPORTED)
        if was_fitted and not self._fingerprints.of(model.version.digest):
            caveat = f"{model.label} was fitted elsewhere, so its own patients cannot be left out."
            evaluation = replace(evaluation, caveat=f"{evaluation.caveat} {caveat}".strip())
        return self._record(evaluation, prevalences)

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

    def register(self, folder: Path | str) -> str:
        return register_folder(self.registry, Path(folder))

    def promote(self, reference: str, reason: str, overrides: Collection[str] = ()) -> Event:
        return promotion.promote(self.registry, self._resolve(reference), reason, overrides)

    def rollback(self, name: str, reason: str = "rolled back") -> Event:
        return promotion.roll_back(self.registry, name, reason)

    def history(self, name: str) -> list[Event]:
        self.registry.register_bundled()
        return self.registry.history(name)

    def _keep(
        self,
        name: str,
        fit: training.Fit,
        records: Records,
        rivals: Sequence[Model],
        parent: Model | None = None,
    ) -> Developed:
        """Everything that can fail on the data is done before anything is registered."""
        version, sample = fit.version, fit.sample
        model = Model(name, "new", version, version.load())
        hashes, hashed = self._fingerprints.take(model, records, sample.fitted, parent)
        evaluation = None
        if sample.held_out.any():
            evaluation = self._evaluate(model, records, rivals, {"not held out": ~sample.held_out})
        parts = cross_validation(fit, records)

        with self.registry.changing():
            self._fingerprints.save(name, version.digest, hashes, hashed)
            label = f"{name}@{self.registry.register(name, version)}"
            settings = {**fit.settings, "data": sample.digest}
            run = record_training(self.registry.store, label, settings)
        held_out = None
        if evaluation:
            held_out = self._record(replace(evaluation, label=label), run=run, more=parts)
        report = held_out.report if held_out else render_report(None, {}, *parts)
        notes = model.scorer.spec.notes
        return Developed(label, version.provenance, notes, sample.left_out, held_out, report=report)

    def _evaluate(
        self, model: Model, records: Records, rivals: Sequence[Model], excluded: dict[str, Mask]
    ) -> Evaluation:
        seen = [self._fingerprints.recognise(rival, records, strict=False) for rival in rivals]
        return evaluate(model, records, list(zip(rivals, seen, strict=True)), excluded)

    def _record(
        self,
        evaluation: Evaluation,
        prevalences: Sequence[float] = (),
        run: str = "",
        more: Sequence[Part] = (),
    ) -> Evaluated:
        pictures = plots(evaluation, prevalences)
        report = render_report(evaluation, pictures, *more)
        with self.registry.changing():
            record_evaluation(self.registry.store, evaluation, report, pictures, run)
        return Evaluated(evaluation, report)

    def _resolve(self, reference: str) -> Model:
        return self._catalog.routes_to(reference).resolve(reference)

    def _champion(self, name: str, target: Target) -> list[Model]:
        """The model's champion, if it has one that estimates the same."""
        self.registry.register_bundled()
        if not any(name in entry.references for entry in self.registry.entries()):
            return []
        found = self._catalog.routes_to(name).by_reference.get(name)
        if isinstance(found, Model) and any(o.target == target for o in found.scorer.spec.outputs):
            return [found]
        return []


def _inputs(models: Sequence[Model]) -> list[Field]:
    return [field for model in models for field in model.scorer.spec.inputs if not field.when]


def _distinct(models: Sequence[Model]) -> list[Model]:
    return list({model.label: model for model in models}.values())
