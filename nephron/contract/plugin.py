"""The plugin contract, and how installed plugins are found."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nephron.contract.columns import Columns, Mask
from nephron.contract.foreign import Foreign
from nephron.contract.refusals import Refusals
from nephron.contract.spec import Field, Spec, Target
from nephron.errors import Refusal, UnusableVersionError

if TYPE_CHECKING:
    from nephron.outcomes import Outcome

log = logging.getLogger(__name__)

Parameters: TypeAlias = Mapping[str, Any]
Options: TypeAlias = Mapping[str, Any]


class Patients:
    """Patients who passed intake, by column, in the spec's own units.

    A quantity is a float array with NaN where an optional value is missing, a category or a text
    is `Labels`, and a series is a `Table`. The arrays are shared: never write to them.
    """

    def __init__(self, columns: Columns, size: int, options: Options) -> None:
        self.columns = columns
        self.options = options
        self.refusals = Refusals(size)

    def __len__(self) -> int:
        return self.refusals.size

    def __getitem__(self, name: str) -> Any:
        return self.columns[name].values

    def refuse(self, rows: Mask, refusal: Refusal) -> None:
        """Refuses patients for a cause that the spec cannot state. Their outputs are dropped."""
        self.refusals.add(np.flatnonzero(rows), refusal)


@dataclass(frozen=True)
class Estimator:
    """A model, ready to run: its `spec`, and `score`, which gives each output by name.

    `score` returns one value for each patient. No row may depend on another. `tolerance` is how
    far, relatively, rounding may move an answer between processors and between batches.
    """

    spec: Spec
    score: Callable[[Patients], Mapping[str, Any]]
    tolerance: float = 1e-9


@dataclass(frozen=True)
class Trainer:
    """How a plugin fits a new version. Nephron reads, checks and splits the patients.

    inputs, target: from the user's settings, the fields to read and the outcome to fit.
    fit: from patients, their outcomes (the measurement, or 1 for an event) and a seed, to
        parameters.
    settings: what `--set` may give. They arrive as `patients.options`.
    screen: refuses those whom the model would refuse for a cause that its inputs cannot state.
    variants: named settings that `nephron compare` fits side by side.
    min_patients, min_events: the fewest to fit on.
    takes_followup: for a risk, `fit` gets the lost patients too, and a `FollowUp` as outcomes.
    """

    inputs: Callable[[Options], Sequence[Field]]
    target: Callable[[Options], Target]
    fit: Callable[[Patients, Any, int], Parameters]
    settings: Sequence[Field] = ()
    screen: Callable[[Patients], None] = lambda _: None
    variants: Mapping[str, Options] = field(default_factory=dict)
    min_patients: int = 100
    min_events: int = 30
    takes_followup: bool = False


@dataclass(frozen=True)
class Recalibrator:
    """A plugin's own way to adapt a version to local patients, in place of a line.

    fit: from the parent's parameters, patients, their outcomes and a seed, to new parameters. It is
        called again without each patient in turn, so it should take milliseconds.
    inputs: fields to read beside the parent's. One of the same name replaces it.
    settings, min_patients, min_events, takes_followup: as for a `Trainer`.
    """

    fit: Callable[[Parameters, Patients, Any, int], Parameters]
    inputs: Callable[[Parameters, Options], Sequence[Field]] = lambda _, __: ()
    settings: Sequence[Field] = ()
    min_patients: int = 50
    min_events: int = 30
    takes_followup: bool = False


@dataclass(frozen=True)
class Simulator:
    """An `estimator` run forwards, from a patient's physiology to what would be measured.

    `population` is a TOML file with each input's default distribution, assay noise included.
    """

    estimator: Estimator
    population: Path


@dataclass(frozen=True)
class Plugin:
    """What an entry point in the group `nephron.plugins` names.

    build: makes the estimator for a version's parameters.
    bundled: a folder of versions that ship with the plugin, each saved as MODEL.json.
    research: bundled models whose evidence is too thin for them to start as champions.
    trainer, recalibrator, simulators: for `nephron train`, `recalibrate` and `simulate NAME`.
    importer: for `nephron register`, from a folder and its parameters.json to the parameters.
    outcomes: what its targets name, beyond the outcomes that Nephron has.
    comparators: published models that it bundles, for evaluations to be set beside, the first
        preferred. Each has the values to assume where a cohort has no such column.
    changes: by model, what its bundled version changes, for sites still on an earlier one.
    check: raises for parameters that a new version may not have. A stored one gets a warning.
    recognise: for `import_model`, wraps a fitted object that it can convert, or returns None. It is
        also given the outcomes of the model's patients: measurements, or a `FollowUp`.
    """

    build: Callable[[Parameters], Estimator]
    bundled: Path | None = None
    research: Sequence[str] = ()
    trainer: Trainer | None = None
    simulators: Mapping[str, Simulator] = field(default_factory=dict)
    importer: Callable[[Path, Parameters], Parameters] = lambda _, parameters: parameters
    recalibrator: Recalibrator | None = None
    outcomes: Sequence["Outcome[Any]"] = ()
    comparators: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    changes: Mapping[str, str] = field(default_factory=dict)
    check: Callable[[Parameters], object] = lambda _: None
    recognise: Callable[[Any, Any], Foreign | None] = lambda _, __: None


@cache
def installed_plugins() -> dict[str, Plugin]:
    """Every plugin that loads, by name."""
    return {name: plugin for name in sorted(_entry_points().names) if (plugin := _load(name))}


def find_plugin(name: str) -> Plugin:
    """The plugin of this name, loading no other, or else UnusableVersionError."""
    if not (plugin := _load(name) or installed_plugins().get(name)):
        installed = ", ".join(installed_plugins())
        message = f"plugin {name!r} is not installed here; installed: {installed}"
        raise UnusableVersionError("plugin_not_installed", message)
    return plugin


@cache
def _entry_points() -> EntryPoints:
    return entry_points(group="nephron.plugins")


@cache
def _load(name: str) -> Plugin | None:
    """A broken or duplicate plugin is reported by name and left out; the others still load."""
    if not (found := list(_entry_points().select(name=name))):
        return None
    try:
        if len(found) > 1:
            raise ValueError("more than one installed package has a plugin of this name")
        if not isinstance(plugin := found[0].load(), Plugin):
            raise TypeError(f"{found[0].value} is not a nephron.Plugin")
    except Exception as error:
        log.error("plugin %s is left out: %r", name, error)
        return None
    return plugin
