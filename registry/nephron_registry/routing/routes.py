"""One routing table: every way to name a version, and what it names."""

import difflib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from nephron.engine.version import Model
from nephron.errors import InvalidRequestError, NephronError, NotFoundError, error_for
from nephron.protocol.description import describe, write_description
from nephron.v1 import model_pb2
from nephron_registry.routing.lost_champions import Loss
from nephron_registry.routing.newer_versions import Upgrade
from nephron_registry.storage.listing import CHALLENGER, CHAMPION, ListedVersion

Loaded = Model | NephronError  # a version, or why it cannot be served


@dataclass(frozen=True)
class Routes:
    """Maps NAME, NAME@ALIAS, NAME@NUMBER and NAME@DIGEST to loaded versions."""

    entries: list[ListedVersion] = field(default_factory=list)
    loaded: dict[str, Loaded] = field(default_factory=dict)  # by label
    upgrades: dict[str, Upgrade] = field(default_factory=dict)  # by label
    losses: dict[str, Loss] = field(default_factory=dict)  # by model
    retired: Collection[str] = ()  # models

    @cached_property
    def by_reference(self) -> dict[str, Loaded]:
        return {way: self.loaded[e.label] for e in self.entries for way in e.references}

    @cached_property
    def challengers(self) -> dict[Model, Model]:
        """Maps each champion that has a challenger to that challenger."""
        find = self.by_reference.get
        pairs = ((find(e.name), find(e.label)) for e in self.entries if CHALLENGER in e.aliases)
        return {
            a: b for a, b in pairs if isinstance(a, Model) and isinstance(b, Model) and a is not b
        }

    def only(self, allows: Callable[[str], bool]) -> "Routes":
        """A table of just the models whose names are allowed."""
        entries = [entry for entry in self.entries if allows(entry.name)]
        losses = {name: loss for name, loss in self.losses.items() if allows(name)}
        return replace(self, entries=entries, losses=losses)

    def resolve(self, reference: str) -> Model:
        found = self.by_reference.get(reference) or _not_found(reference, self)
        if isinstance(found, Model):
            return found
        raise error_for(found.status, found.reason, found.message, "model")

    def describe(self, reference: str) -> model_pb2.Model:
        model = self.resolve(reference)
        return self._describe(next(e for e in self.entries if e.label == model.label))

    def describe_all(self) -> list[model_pb2.Model]:
        """Every version, and then each lost champion that was deleted."""
        deleted = [
            _unservable(loss.champion, "deleted in MLflow", lost_champion=loss.message)
            for name, loss in self.losses.items()
            if f"{name}@{loss.champion.digest}" not in self.by_reference
        ]
        return [*map(self._describe, self.entries), *deleted]

    def _describe(self, entry: ListedVersion) -> model_pb2.Model:
        if isinstance(found := self.by_reference[entry.label], Model):
            message = write_description(describe(found))
        else:
            message = _unservable(entry, found.message, plugin=entry.plugin)
        message.aliases.extend(entry.aliases)
        message.held_back = entry.held_back
        if (loss := self.losses.get(entry.name)) and loss.champion.digest == entry.digest:
            message.lost_champion = loss.message
        upgrade = self.upgrades.get(entry.label)
        if upgrade and isinstance(self.by_reference[f"{entry.name}@{upgrade.version}"], Model):
            message.newer_version, message.newer_changes = upgrade.version, upgrade.changes
        return message


def _unservable(entry: ListedVersion, problem: str, **more: Any) -> model_pb2.Model:
    name, number, digest = entry.name, entry.number, entry.digest
    return model_pb2.Model(name=name, version=number, digest=digest, problem=problem, **more)


def _not_found(reference: str, routes: Routes) -> NephronError:
    (name, at, way), entries = reference[:200].partition("@"), routes.entries
    if not name:
        return InvalidRequestError("missing_model", "model is required")
    if (loss := routes.losses.get(name)) and way in ("", CHAMPION, loss.champion.number):
        return NotFoundError("unknown_version" if at else "no_champion", loss.message)
    if not (own := [entry for entry in entries if entry.name == name]):
        close = difflib.get_close_matches(name.casefold(), {entry.name for entry in entries})
        advice = f"did you mean {' or '.join(close)}?" if close else "see `nephron models`"
        return NotFoundError("unknown_model", f"there is no model {name!r}; {advice}")
    ways = [f"{name}@{way}" for entry in own for way in entry.aliases or [entry.number]]
    call = f"has no champion; call {' or '.join(ways)}"
    if name in routes.retired and way in ("", CHAMPION):
        message = f"{name} is retired, and {call}, or bring it back with `nephron rollback {name}`"
    elif at:
        message = f"there is no {reference[:200]!r}; there is {', '.join(ways)}"
    else:
        message = f"{name} {call}, or validate it on local patients and promote it"
    return NotFoundError("unknown_version" if at else "no_champion", message)
