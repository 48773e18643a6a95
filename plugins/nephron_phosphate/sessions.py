"""A patient's sessions, and what the model expects of each measurement in them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from nephron.arrays import Floats
from nephron_phosphate.kinetics import Linear, MultiplePass, Treatment, blood_at


@dataclass(frozen=True)
class Samples:
    """Hours since the session's start, and mmol/L."""

    times: Floats = field(default_factory=lambda: np.empty(0))
    levels: Floats = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True)
class Session:
    treatment: Treatment
    blood: Samples
    bath: Samples = field(default_factory=Samples)
    start: float = 0  # hours, on its timeline
    name: str = ""


# Consecutive sessions, in order. A session that stands alone is a timeline of one.
# Each timeline begins with a blood sample at time 0.
Timeline: TypeAlias = Sequence[Session]


def measured(timeline: Timeline) -> Floats:
    """Every measurement, beginning with the first blood sample."""
    return np.concatenate([s.levels for each in timeline for s in (each.blood, each.bath)])


def first_levels(timelines: Sequence[Timeline]) -> Floats:
    return np.array([timeline[0].blood.levels[0] for timeline in timelines])


def expected(timeline: Timeline, ks: Floats, kb: Floats) -> Linear:
    """A row for each measurement, and a column for each pair of Ks and Kb."""
    rows, done = np.empty((3, len(measured(timeline)), len(ks))), 0
    for session, start in zip(timeline, starts(timeline, ks, kb), strict=True):
        treatment = session.treatment
        parts = [blood_at(treatment, ks, kb, session.blood.times[:, None])]
        if isinstance(treatment, MultiplePass):
            parts.append(treatment.bath(ks, kb, session.bath.times[:, None]))
        for part in parts:
            own = slice(done, done := done + len(part.per_start))
            rows[0, own], rows[1, own], rows[2, own] = (
                part if session is timeline[0] else part.after(start)
            )
    return Linear(*rows)


def starts(timeline: Timeline, ks: Floats, kb: Floats) -> Iterator[Linear]:
    """The blood's level as each session begins: what the one before has rebounded to."""
    yield (level := Linear(0.0, 0.0, 1.0))
    for earlier, later in pairwise(timeline):
        level = blood_at(earlier.treatment, ks, kb, later.start - earlier.start).after(level)
        yield level
