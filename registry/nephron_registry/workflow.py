"""Training, evaluating and promoting from Python. The commands of the same names call this."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nephron.contract.plugin import find_plugin
from nephron.contract.spec import Field, Target
from nephron.engine.version import Model, Version
from nephron.errors import InvalidRequestError
from nephron.outcomes.outcome import LEAST_TO_EVALUATE
from nephron.runtime.settings import Settings
from nephron.validation import recalibrating, training
from nephron.validation.cohort import Cohort, Records
from nephron.validation.developed import Developed
from nephron.validation.estimates import targets_of
from nephron.validation.overlap import check_remainder
from nephron.validation.report import Evaluated, cross_validation, render_report
from nephron.validation.sample import HOLDOUT, check_enough, check_faults
from nephron.validation.variants import Variants, compare_variants
from nephron_registry.history import Event
from nephron_registry.importing import read_model
from nephron_registry.promotion import champions
from nephron_registry.promotion.evaluation_store import record_training, recorded
from nephron_registry.promotion.evaluator import Evaluator, comparator_inputs, inputs_of
from nephron_registry.promotion.gate import Recorded
from nephron_registry.registry import Registry, check_name
from nephron_registry.routing.catalog import Catalog
from nephron_registry.storage.fingerprints import Fingerprints, Fitted
from nephron_registry.storage.listing import champions_among


class Workflow:
    """Makes, evaluates and promotes versions in the registry that `settings` name (or the site's).

    A `reference` is NAME, NAME@NUMBER or NAME@ALIAS. `origin` says who a cohort's patients are and
    when they were seen. Methods raise NotFoundError for an unknown model or plugin,
    InvalidRequestError for an unusable argument or cohort, and UnavailableError if the registry
    cannot be reached.
    """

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
        """Fits a version with `plugin`'s trainer and `settings`, and registers it under `name`.

        The share `holdout` of the cohort, chosen by `seed`, is kept back to evaluate it on.
        """
        check_name(name)
        trainer, chosen = training.find_trainer(plugin, settings or {})
        target, champions = trainer.target(chosen), self._champion(name)
        records = cohort.read(target, trainer.inputs(chosen), _wanted(plugin, target, champions))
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
        """Adjusts a version to a cohort, and registers the result under `name` or its own name.

        It fits an intercept and slope, unless the plugin has its own method, which takes
        `settings`. `horizon` picks one risk, in years. `holdout` and `seed` are as in `train`, but
        by default a small cohort has no patient held out.
        """
        parent, settings = self._resolve(reference), settings or {}
        check_name(name := name or parent.name)
        target = targets_of(parent, horizon)[0]
        rivals = _distinct([parent, *self._champion(name)])
        inputs = recalibrating.inputs_to_recalibrate(parent, target, settings)
        records = cohort.read(target, inputs, _wanted(parent.version.plugin, target, rivals))
        check_remainder(records, seen := self._fingerprints.recognise(parent, records))
        fit, figures = recalibrating.recalibrate(
            parent, records, settings, seed, holdout, origin, seen
        )
        developed = self._keep(name, fit, records, rivals, origin, parent)
        return replace(developed, cross_validated=figures)

    def evaluate(
        self,
        reference: str,
        cohort: Cohort,
        against: Sequence[str] = (),
        horizon: float | None = None,
        prevalences: Sequence[float] = (),
        origin: str = "",
    ) -> Evaluated:
        """Measures a version on patients that it was not fitted on, and records the result.

        It is compared with the models `against`, its champion and a published model. `horizon`
        picks one risk, in years. `prevalences` are further event rates for the decision curves.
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
        rows = cohort.open(targets, inputs_of([*named, model]), comparator_inputs(targets, rivals))
        unseen = self._fingerprints.knows(model)
        evaluated = self._evaluator.evaluate(model, rows, targets, rivals, origin, unseen)
        return self._evaluator.record(evaluated, prevalences)

    def evaluations(self, reference: str) -> list[Recorded]:
        """Lists a version's recorded evaluations, with one entry for each target of each."""
        return recorded(self.registry.store, self._resolve(reference).version)

    def compare(
        self,
        plugin: str,
        cohort: Cohort,
        against: Sequence[str] = (),
        external: Cohort | None = None,
        seed: int = 0,
        settings: Mapping[str, Any] | None = None,
    ) -> Variants:
        """Fits each of a plugin's variants and tabulates them beside the models `against`.

        They are tested on `external`, or on a fifth of `cohort` chosen by `seed`. None is
        registered.
        """
        known = list(map(self._resolve, against))
        return compare_variants(plugin, cohort, known, external, seed, settings)

    def register(self, folder: Path | str, fitted_on: Cohort | None = None) -> str:
        """Registers a formula's TOML file, or a `folder` with model.toml and parameters.json.

        Returns NAME@NUMBER. Later evaluations leave out `fitted_on`, the model's own patients.
        """
        name, version = read_model(Path(folder))
        check_name(name)
        return self._register(name, version, fitted_on)

    def import_model(
        self,
        fitted: Any,
        name: str,
        inputs: Mapping[str, str | Mapping[str, Any] | None],
        target: str | Sequence[str],
        fitted_on: Any,
        origin: str = "",
    ) -> str:
        """Converts a fitted model to data, checks that it answers the same, and registers it.

        Args:
            fitted: A scikit-learn estimator or pipeline, a lifelines Cox model, an ONNX file, or
                the folder or URI of an MLflow model.
            inputs: The unit that the model takes each input in, or "" for a category. In place of
                a unit, the keys of a `nephron.declared.Input`. If the model does not name its
                columns, give them in its order.
            target: What it estimates, as `mgfr` or `krt:2`. A Cox model may have several horizons.
            fitted_on: Its patients with their outcomes, as a `Cohort`, a data frame or a path. The
                columns must be as the model was given them.

        Returns:
            NAME@NUMBER.
        """
        from nephron.validation.converting import convert
        from nephron_registry.fitted_files import load_fitted

        check_name(name)
        if isinstance(fitted, str | Path):
            fitted = load_fitted(fitted, self.registry.store)
        cohort = fitted_on if isinstance(fitted_on, Cohort) else Cohort(fitted_on)
        targets = [target] if isinstance(target, str) else target
        return self._register(name, *convert(fitted, name, inputs, targets, cohort, origin))

    def promote(self, reference: str, reason: str, overrides: Collection[str] = ()) -> Event:
        """Makes a version the champion, and records `reason` in its model's history.

        Raises UnusableVersionError, listing the gate's objections, unless `overrides` names each.
        """
        return champions.promote(self.registry, self._resolve(reference), reason, overrides)

    def rollback(self, name: str, reason: str = "rolled back") -> Event:
        """Returns a model to its previous champion. Raises InvalidRequestError if it had none."""
        return champions.roll_back(self.registry, name, reason)

    def history(self, name: str) -> list[Event]:
        """Lists every change of the model's champion, oldest first."""
        self.registry.register_bundled()
        return self.registry.history(name)

    def _register(self, name: str, version: Version, fitted_on: Cohort | None) -> str:
        model = Model(name, "new", version, version.load())
        fitted = fitted_on and self._take_fitted(model, fitted_on)
        self.registry.register_bundled()
        with self.registry.changing():
            if fitted:
                self._fingerprints.save(name, version.digest, fitted)
            return f"{name}@{self.registry.register(name, version)}"

    def _keep(
        self,
        name: str,
        fit: training.Fit,
        records: Records,
        rivals: Sequence[Model],
        origin: str,
        parent: Model | None = None,
    ) -> Developed:
        """Evaluates a fit and then registers it, so that bad data leave nothing registered."""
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
        notes, left_out = model.scorer.spec.notes, sample.left_out
        made = Developed(model.label, version.provenance, notes, left_out, held_out, report=report)
        return replace(made, parts=held_out.parts if held_out else parts)

    def _take_fitted(self, model: Model, cohort: Cohort) -> Fitted:
        """Hashes an imported version's patients. Most must be readable, to be recognised later."""
        records = cohort.read(targets_of(model)[0], inputs_of([model]))
        refusals = records.score(model.scorer).refusals
        refusals.absorb(records.unlabelled, np.arange(records.size))
        check_faults(records, refusals)
        least = (LEAST_TO_EVALUATE[0], 0)
        check_enough(records, refusals.accepted, least, "to recognise", refusals.counts())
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
        if name not in champions_among(self.registry.entries()):
            return []
        found = self._catalog.routes_to(name).by_reference.get(name)
        return [found] if isinstance(found, Model) else []


def _wanted(plugin: str, target: Target, rivals: Sequence[Model]) -> list[Field]:
    """The optional columns to read for a fit, which may have other targets than this one too."""
    outcomes = [column for outcome in find_plugin(plugin).outcomes for column in outcome.columns]
    return [*comparator_inputs([target], rivals), *outcomes]


def _distinct(models: Sequence[Model]) -> list[Model]:
    return list({model.label: model for model in models}.values())
