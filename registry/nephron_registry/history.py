"""Each model's history: which version was its champion, since when and why. One run an event."""

import getpass
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from itertools import accumulate, pairwise
from typing import Final, Literal

from nephron_registry.storage.store import HISTORY, Store, sequence_of
from nephron_registry.storage.text_limits import MAX_MODEL_TAG, MAX_NAME, fit_text

MOVED: Final = "moved in MLflow"
RETIRED: Final = "retired"
_MODEL, EVENT = "nephron.model", "nephron.event"  # the tags of an event's run
_SHORTEST_OBJECTION = 60


@dataclass(frozen=True)
class Event:
    """One change of a model's champion: who made it, when, why, and what they overrode."""

    action: Literal["bundled", "promoted", "rolled back", "retired", "moved in MLflow"]
    version: str  # the champion from now on; empty for none
    digest: str
    reason: str
    overrides: list[str] = field(default_factory=list)
    who: str = field(default_factory=getpass.getuser)
    when: datetime = field(default_factory=lambda: datetime.now(UTC))

    @classmethod
    def from_json(cls, written: str) -> "Event":
        stored = json.loads(written)
        return cls(**stored | {"when": datetime.fromisoformat(stored["when"])})

    def to_json(self) -> str:
        """JSON that fits any of MLflow's tags. It cuts the objections first, then the reason."""
        stored = asdict(self) | {"who": fit_text(self.who, MAX_NAME), "when": self.when.isoformat()}
        reason, overrides = fit_text(self.reason), list(map(fit_text, self.overrides))
        while True:
            stored |= {"reason": reason, "overrides": overrides}
            written = json.dumps(stored, ensure_ascii=False)
            if len(written) <= MAX_MODEL_TAG:
                return written
            if (longest := max(map(len, overrides), default=0)) > _SHORTEST_OBJECTION:
                overrides = [fit_text(each, longest * 9 // 10) for each in overrides]
            else:
                reason = fit_text(reason, len(reason) * 9 // 10)


def record(store: Store, name: str, event: Event) -> None:
    """Adds an event to a model's history."""
    tags = {_MODEL: name, EVENT: event.to_json()}
    tags |= {"mlflow.user": event.who, "mlflow.note.content": event.reason}  # for MLflow's pages
    with store.run(HISTORY, f"{name}@{event.version} {event.action}", tags):
        pass


def events(store: Store) -> defaultdict[str, list[Event]]:
    """Every model's events, in the order that they happened. Only format 1 is ordered by time."""

    def ask() -> list[tuple[int, str, str]]:
        runs = ((sequence_of(run), run.data.tags) for run in store.runs(HISTORY))
        return [(n, tags[_MODEL], tags[EVENT]) for n, tags in runs if EVENT in tags]

    stored = [(n, name, Event.from_json(tag)) for n, name, tag in store.cached("history", ask)]
    by_model = defaultdict[str, list[Event]](list)
    for _, name, event in sorted(stored, key=lambda found: (found[0], found[2].when)):
        by_model[name].append(event)
    for name, unnumbered in Counter(name for n, name, _ in stored if not n).items():
        _put_back(by_model[name], unnumbered)
    return by_model


def _put_back(history: list[Event], unnumbered: int) -> None:
    """Moves an event of format 1 that was dated by a fast clock to where it belongs.

    While such an event sorted last, each read took the true champion for a move. So the event came
    before the first one that a move merely repeats, and it is followed by a move that undoes it.
    """
    pairs = enumerate(pairwise(history[:unnumbered]))
    repeated = (
        i for i, (a, b) in pairs if a.action != MOVED == b.action and a.version == b.version
    )
    if (place := next(repeated, None)) is None:
        return
    for i in range(place + 2, min(unnumbered, len(history) - 1)):
        before, event, after = history[i - 1 : i + 2]
        if event.action != MOVED == after.action and before.version == after.version:
            history.insert(place, history.pop(i))
            return


def live_during(history: Sequence[Event], start: datetime, end: datetime) -> list[Event]:
    """Picks from a model's `history` the events in force at any time from `start` to `end`.

    Naive times are local. Where the events' times run backwards, one clock was wrong and nothing
    says which, so every event that may have been in force is given.
    """
    start, end = start.astimezone(), end.astimezone()
    times = [event.when for event in history]
    earliest_starts = [*accumulate(reversed(times), min)][::-1]
    latest_ends = [*accumulate(times, max), datetime.max.replace(tzinfo=UTC)][1:]
    spans = zip(history, earliest_starts, latest_ends, strict=True)
    return [event for event, since, until in spans if since <= end and start < until]


def clocks_disagree(history: Sequence[Event]) -> bool:
    """Whether any event is dated before the one that it followed."""
    return any(later.when < earlier.when for earlier, later in pairwise(history))


def last_decision(history: Sequence[Event]) -> Event | None:
    """The latest event that made a champion or retired the model. A retirement has no version."""
    return next((e for e in reversed(history) if e.version or e.action == RETIRED), None)


def predecessors(history: Sequence[Event]) -> list[Event]:
    """The champions before this one, latest first, without those that were rolled back.

    They are told apart by digest, as one that was deleted and registered again has a new number.
    """
    trail: list[Event] = []
    for event in history:
        while event.action == "rolled back" and trail and trail[-1].digest != event.digest:
            trail.pop()
        if not trail or trail[-1].digest != event.digest:
            trail.append(event)
    return [event for event in reversed(trail) if event.digest != trail[-1].digest]
