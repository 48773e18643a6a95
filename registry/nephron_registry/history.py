"""Which version was each model's champion, since when, and on whose word. One run an event."""

import getpass
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Literal

from nephron_registry.store import HISTORY, Store


@dataclass(frozen=True)
class Event:
    action: Literal["bundled", "promoted", "rolled back", "moved in MLflow"]
    version: str  # the champion from now on; empty for none
    digest: str
    reason: str
    overrides: list[str] = field(default_factory=list)
    who: str = field(default_factory=getpass.getuser)
    when: datetime = field(default_factory=lambda: datetime.now(UTC))

    @classmethod
    def from_json(cls, text: str) -> "Event":
        stored = json.loads(text)
        return cls(**stored | {"when": datetime.fromisoformat(stored["when"])})

    def to_json(self) -> str:
        return json.dumps(asdict(self) | {"when": self.when.isoformat()}, ensure_ascii=False)


def record(store: Store, name: str, event: Event) -> None:
    tags = {
        "nephron.model": name,
        "nephron.event": event.to_json(),
        "mlflow.user": event.who,
        "mlflow.note.content": event.reason,
    }
    with store.run(HISTORY, f"{name}@{event.version} {event.action}", tags):
        pass


def events(store: Store) -> defaultdict[str, list[Event]]:
    """Each model's, oldest first."""

    def ask() -> list[list[str]]:
        tags = (run.data.tags for run in store.runs(HISTORY))
        return [[t["nephron.model"], t["nephron.event"]] for t in tags if "nephron.event" in t]

    stored = [(name, Event.from_json(text)) for name, text in store.remembered("history", ask)]
    by_model = defaultdict[str, list[Event]](list)
    for name, event in sorted(stored, key=lambda pair: pair[1].when):
        by_model[name].append(event)
    return by_model


def live_during(history: Sequence[Event], start: datetime, end: datetime) -> list[Event]:
    """The events that were in force at any time from `start` to `end`. Naive times are local."""
    start, end = start.astimezone(), end.astimezone()
    before = [event for event in history if event.when <= start]
    return before[-1:] + [event for event in history if start < event.when <= end]


def predecessors(history: Sequence[Event]) -> list[Event]:
    """The champions before this one, latest first, without those that were rolled back."""
    trail: list[Event] = []
    for event in history:
        while event.action == "rolled back" and trail and trail[-1].version != event.version:
            trail.pop()
        if not trail or trail[-1].version != event.version:
            trail.append(event)
    return [event for event in reversed(trail) if event.version != trail[-1].version]
