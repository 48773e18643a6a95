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
    spec: Spec
    # One value for each patient under each output's name. No row may depend on another.
    score: Callable[[Patients], Mapping[str, Any]]


@dataclass(frozen=True)
class Trainer:
    """Nephron reads, checks and splits the patients. The user's settings are `patients.options`."""

    inputs: Callable[[Options], Sequence[Field]]
    target: Callable[[Options], Target]
    # From patients, their outcomes (the measurement, or 1 for an event) and a seed, to parameters.
    fit: Callable[[Patients, Any, int], Parameters]
    settings: Sequence[Field] = ()
    # Refuses the patients whom the model would refuse for a cause that its inputs cannot state.
    screen: Callable[[Patients], None] = lambda _: None
    # Named settings that `nephron compare` fits side by side.
    variants: Mapping[str, Options] = field(default_factory=dict)
    min_patients: int = 100
    min_events: int = 30
    # For a risk: `fit` gets every patient, the lost too, and a `FollowUp` as their outcomes.
    takes_followup: bool = False


@dataclass(frozen=True)
class Recalibrator:
    """A plugin's own way to adapt a version to local patients, in place of an intercept and slope.

    Nephron calls `fit` again without each patient in turn, so it should take milliseconds.
    """

    # From the parent's parameters, patients, their outcomes and a seed, to new parameters.
    fit: Callable[[Parameters, Patients, Any, int], Parameters]
    # Read beside the parent's inputs. One of the same name replaces it, as to lift its range.
    inputs: Callable[[Parameters, Options], Sequence[Field]] = lambda _, __: ()
    settings: Sequence[Field] = ()
    min_patients: int = 50
    min_events: int = 30
    takes_followup: bool = False  # as for a Trainer


@dataclass(frozen=True)
class Simulator:
    """An estimator run forwards, from a patient's physiology to what would be measured.

    It draws nothing itself: assay noise is an input, which the population draws like any other.
    """

    estimator: Estimator
    population: Path  # a TOML file with each input's default distribution


@dataclass(frozen=True)
class Plugin:
    """What an entry point in the group `nephron.plugins` names."""

    build: Callable[[Parameters], Estimator]
    # A folder of versions that ship with the plugin, each saved as MODEL.json.
    bundled: Path | None = None
    # Bundled models whose evidence is too thin for them to start as champions.
    research: Sequence[str] = ()
    trainer: Trainer | None = None
    simulators: Mapping[str, Simulator] = field(default_factory=dict)
    # For `nephron register`: from the folder and its parameters.json, to the real parameters.
    importer: Callable[[Path, Parameters], Parameters] = lambda _, parameters: parameters
    recalibrator: Recalibrator | None = None
    # What its targets name, beyond the outcomes that Nephron has.
    outcomes: Sequence["Outcome[Any]"] = ()
    # Published models that it bundles, for evaluations to be set beside, the first preferred.
    # Each has the values to assume where a cohort has no such column.
    comparators: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # By model: what its bundled version changes, for sites whose alias is on an earlier one.
    changes: Mapping[str, str] = field(default_factory=dict)
    # Raises for parameters that a new version may not have. A stored version only gets a warning.
    check: Callable[[Parameters], object] = lambda _: None


@cache
def installed_plugins() -> dict[str, Plugin]:
    return {name: plugin for name in sorted(_entry_points().names) if (plugin := _load(name))}


def find_plugin(name: str) -> Plugin:
    """Loads no other plugin if this one is there."""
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
