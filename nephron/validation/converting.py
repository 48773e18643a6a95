"""Turns a model that was fitted with another library into a version that answers as it does."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nephron.conformance import failures
from nephron.contract.foreign import Foreign
from nephron.contract.horizons import Horizon
from nephron.contract.plugin import installed_plugins
from nephron.contract.spec import Field, Target
from nephron.declared import SHARED, Declaration, Output
from nephron.engine.version import Evidence, Version
from nephron.errors import InvalidRequestError, cause_of
from nephron.gfr import MEASURED_GFR
from nephron.outcomes import find_outcome
from nephron.quantities import EGFR, KRT
from nephron.validation.cohort import Cohort, Records
from nephron.validation.declaring import ModelInput
from nephron.validation.identities import digest_of
from nephron.validation.trial import PREDICTION, Trial


def convert(
    fitted: Any,
    name: str,
    inputs: Mapping[str, Any],
    estimated: Sequence[str],
    cohort: Cohort,
    origin: str = "",
) -> tuple[Version, Cohort]:
    """The version of a `fitted` object, and its `cohort` with the units that `inputs` state.

    Raises InvalidRequestError if it cannot be converted, or would then give other answers.
    """
    targets = _targets(estimated)
    own = [ModelInput(key, stated) for key, stated in inputs.items()]
    for each in own:
        if each.unit and each.field.quantity:
            cohort = replace(cohort, units={each.name: each.unit, **cohort.units})
            each.check_unit(cohort.units[each.name])
    outputs = dict(map(_output, targets))
    records = cohort.read(targets[0], [each.field for each in own], [PREDICTION])
    for each in own:
        each.learn(records, cohort.source)
    try:
        with warnings.catch_warnings(action="ignore"):
            plugin, foreign = _recognise(fitted, records)
            own = _in_order(own, foreign)
            _require_what_it_needs(foreign, own, targets[0])
            declaration = Declaration(
                title=name,
                population=origin or "Patients like those that it was fitted on",
                citation=f"A site's own model, imported from {foreign}",
                inputs={each.name: each.declared for each in own},
                outputs={key: Output(**keys) for key, keys in outputs.items()},
                example={each.name: each.example for each in own},
            )
            trial = Trial(records, own, list(declaration.fields().values()))
            expected = {target: foreign.predict(trial.features.frame, target) for target in targets}
            if len({each.tobytes() for each in expected.values()}) < len(targets):
                raise ValueError("it gives one answer, so it has one target")
            trial.check_sense(foreign, targets[0], expected[targets[0]])
            parameters = foreign.convert(
                declaration.model_dump(exclude_defaults=True), trial.features
            )
        evidence = Evidence.SIMULATED if records.simulated else Evidence.IMPORTED
        provenance = _provenance(foreign, records, trial.fields, origin)
        version = Version.create(plugin, parameters, evidence, provenance)
        trial.check_parity(version.load(), expected)
        for failure in failures(name, version):
            raise ValueError(failure)
    except ValueError as error:
        message = f"the model is not imported: {cause_of(error)}"
        raise InvalidRequestError("not_imported", message, "model") from None
    return version, cohort


def _provenance(foreign: Foreign, records: Records, fields: list[Field], origin: str) -> str:
    data = digest_of(records.identities(fields, digits=12))[:19]
    count = records.count_patients(np.ones(records.size, bool))
    source = f"; {origin}" if origin else ""
    return f"Imported from {foreign}, fitted on {count:,} {records.who} (data {data}){source}."


def _targets(texts: Sequence[str]) -> list[Target]:
    try:
        targets = list(dict.fromkeys(map(Target.parse, texts)))
        if len({target.name for target in targets}) != 1:
            raise ValueError("give one target, or several horizons of one event")
    except ValueError as error:
        raise InvalidRequestError("no_target", str(error), "target") from None
    return targets


def _output(target: Target) -> tuple[str, dict[str, Any]]:
    """The name and declaration of the output that estimates a target."""
    outcome, declared = find_outcome(target), dict[str, Any](target=str(target))
    if target.years:
        count, unit = str(Horizon.of(target.years)).replace(".", "_").split()
        name = f"{'risk' if target.name == KRT.name else target.name}_{count}{unit[0]}"
        return name, declared | {"description": f"Risk of {outcome}"}
    if target == MEASURED_GFR:
        return EGFR.name, declared
    (measured,) = outcome.columns
    if measured.name not in SHARED:
        low, high = measured.ends
        declared |= {"description": measured.description, "at_least": low, "at_most": high}
    return measured.name, declared | {"unit": measured.unit}


def _recognise(fitted: Any, records: Records) -> tuple[str, Foreign]:
    observed = records.observed[records.unlabelled.accepted]
    for name, plugin in installed_plugins().items():
        if foreign := plugin.recognise(fitted, observed):
            return name, foreign
    raise ValueError(f"no installed plugin takes a {type(fitted).__name__}; save it as ONNX")


def _in_order(inputs: list[ModelInput], foreign: Foreign) -> list[ModelInput]:
    """The inputs in the order of the model's columns, or as they were given if it names none."""
    by_header = {each.cells.name: each for each in inputs}
    for header in (header for header in foreign.columns if header not in by_header):
        raise ValueError(f"it reads the column {header!r}, which is that of none of the inputs")
    for each in (e for e in inputs if foreign.columns and e.cells.name not in foreign.columns):
        raise ValueError(f"it does not read {each.cells.name!r}, the column of {each.name}")
    return [by_header[header] for header in foreign.columns] or inputs


def _require_what_it_needs(foreign: Foreign, inputs: list[ModelInput], target: Target) -> None:
    """An input stays optional only if the model answers without it."""
    complete = pd.concat(
        [each.cells.dropna()[:1].reset_index(drop=True) for each in inputs], axis=1
    )
    pair = complete.iloc[[0, 0]].reset_index(drop=True)
    for each in (each for each in inputs if not each.required):
        without = pair.assign(**{each.cells.name: pair[each.cells.name].mask([True, False])})
        try:
            answers = bool(np.isfinite(foreign.predict(without, target)).all())
        except (ValueError, TypeError):
            answers = False
        if not answers:
            each.require()
