"""The kinetic model, solved in closed form.

    single pass     Vb x' = Ks (Cs - x) - Kb (x - Cd)
    multiple pass   Vb x' = Ks (Cs - x) - Kb (x - y),   Vd y' = Kb (x - y),   y(0) = 0
    after the end   Vb x' = Ks (Cs - x)

x is phosphate in the blood, y in the bath, Cs in the body's store and Cd in the dialyser, all in
mmol/L. Ks and Kb are in L/h, Vb and Vd in L, and time is in hours. Every argument broadcasts.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nephron.arrays import Floats

Numbers: TypeAlias = Any  # a float, or an array of them


class Linear(NamedTuple):
    """Given Ks and Kb, any level is linear in Cs and in the blood's level at the start."""

    fixed: Numbers
    per_cs: Numbers
    per_start: Numbers

    def at(self, cs: Numbers, start: Numbers) -> Floats:
        return np.asarray(self.fixed + self.per_cs * cs + self.per_start * start)

    def after(self, earlier: "Linear") -> "Linear":
        """The same level, where the start is itself the outcome of an earlier stretch."""
        return Linear(
            self.fixed + self.per_start * earlier.fixed,
            self.per_cs + self.per_start * earlier.per_cs,
            self.per_start * earlier.per_start,
        )


@dataclass(frozen=True)
class SinglePass:
    duration: Numbers
    vb: Numbers
    cd: Numbers

    def blood(self, ks: Numbers, kb: Numbers, time: Numbers) -> Linear:
        left = np.exp(-(ks + kb) / self.vb * time)
        share, gone = ks / (ks + kb), 1 - left
        return Linear((1 - share) * self.cd * gone, share * gone, left)

    def removed(self, ks: Numbers, kb: Numbers, cs: Numbers, start: Numbers) -> Floats:
        """In mmol: the integral of Kb (x - Cd)."""
        fall = start - self.blood(ks, kb, self.duration).at(cs, start)
        return np.asarray(kb / (ks + kb) * (ks * (cs - self.cd) * self.duration + self.vb * fall))

    def lowest(self, ks: Numbers, kb: Numbers, cs: Numbers, start: Numbers) -> Floats:
        return np.asarray(np.minimum(start, self.blood(ks, kb, self.duration).at(cs, start)))


@dataclass(frozen=True)
class MultiplePass:
    duration: Numbers
    vb: Numbers
    vd: Numbers

    def blood(self, ks: Numbers, kb: Numbers, time: Numbers) -> Linear:
        slow, fast = self._rates(ks, kb)
        late, blend = _decay(slow, fast, time)
        left = late - ((ks + kb) / self.vb - slow) * blend
        return Linear(0.0, 1 - left - kb / self.vb * blend, left)

    def bath(self, ks: Numbers, kb: Numbers, time: Numbers) -> Linear:
        slow, fast = self._rates(ks, kb)
        late, blend = _decay(slow, fast, time)
        return Linear(0.0, 1 - late - slow * blend, kb / self.vd * blend)

    def removed(self, ks: Numbers, kb: Numbers, cs: Numbers, start: Numbers) -> Floats:
        return np.asarray(self.vd * self.bath(ks, kb, self.duration).at(cs, start))

    def lowest(self, ks: Numbers, kb: Numbers, cs: Numbers, start: Numbers) -> Floats:
        """x - Cs is a sum of two exponentials, so it turns at most once."""
        slow, fast = self._rates(ks, kb)
        slope = (ks * (cs - start) - kb * start) / self.vb
        ratio = fast * (slope + slow * (start - cs)) / (slow * (slope + fast * (start - cs)))
        turn = np.minimum(np.log(np.fmax(ratio, 1)) / (fast - slow), self.duration)
        levels = (self.blood(ks, kb, time).at(cs, start) for time in (turn, self.duration))
        return np.asarray(np.minimum(*levels))

    def _rates(self, ks: Numbers, kb: Numbers) -> tuple[Numbers, Numbers]:
        """The system's two eigenvalues, negated."""
        a, b, c = ks / self.vb, kb / self.vb, kb / self.vd
        fast = (a + b + c + np.sqrt((a + b - c) ** 2 + 4 * b * c)) / 2
        return a * c / fast, fast


Treatment: TypeAlias = SinglePass | MultiplePass


def blood_at(treatment: Treatment, ks: Numbers, kb: Numbers, time: Numbers) -> Linear:
    """At any time since the start, the rebound included."""
    treated = np.minimum(time, treatment.duration)
    during = treatment.blood(ks, kb, treated)
    if np.all(time == treated):
        return during
    left = np.exp(-ks / treatment.vb * (time - treated))
    return Linear(0.0, 1 - left, left).after(during)


def _decay(slow: Numbers, fast: Numbers, time: Numbers) -> tuple[Numbers, Numbers]:
    late = np.exp(-slow * time)
    return late, (late - np.exp(-fast * time)) / (fast - slow)
