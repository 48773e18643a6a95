"""Invented histories of one specimen each, which know their own truth."""

import math
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

from tests.services.labfeed.support import CREATININE, segments

_JUMPS = [-3600, 3600, -86400, 86400, -365 * 86400, 365 * 86400]
_WITHDRAWALS = ["X", "D", "W", "order", "ORC"]


def egfr(creatinine):
    """CKD-EPI 2021 (Inker et al.) for a man of 50, rounded."""
    ratio = creatinine / 0.9
    return str(math.floor(142 * min(ratio, 1) ** -0.302 * max(ratio, 1) ** -1.2 * 0.9938**50 + 0.5))


@dataclass(frozen=True)
class Copy:
    """One sending of one version."""

    version: int
    stamp: datetime  # OBR-22, or else MSH-7
    text: str


class History:
    """A final result and its revisions, as the lab made them and as they arrive."""

    def __init__(self, name, random):
        self.name, self._random = name, random
        self._states_obr_22 = random.random() < 0.5
        self._clock, self._has_jumps = datetime(2026, 3, 1, 9), random.random() < 0.4
        kinds = ["F"]
        for _ in range(random.randrange(4)):
            is_gone = kinds[-1] in _WITHDRAWALS
            kinds.append(random.choice(["F", "C"] if is_gone else ["C"] * 7 + _WITHDRAWALS))
        self.copies, self.kinds, made = [], kinds, []
        for version, kind in enumerate(kinds):
            value = random.choice([0.8, 1.0, 1.2, 1.5, 2.1, 3.4, 5.0])
            made.append((version, kind, value, self._tick()))
            self.copies.append(self._copy(*made[-1], made[-1][-1]))
            while random.random() < 0.3:
                self.copies.append(self._resend(*random.choice(made)))
        self.truth = None if kinds[-1] in _WITHDRAWALS else egfr(value)
        # Without OBR-22, a value that is final again can look like a resend.
        self.is_orderly = not self._has_jumps and (self._states_obr_22 or "F" not in kinds[1:])
        if random.random() < 0.5:
            random.shuffle(self.copies)
            self.is_orderly = False

    @property
    def is_deceptive(self):
        """Whether an earlier version both came after the last and is stamped after it.

        The messages are then just those of an honest history with another ending.
        """
        firsts = {}
        for copy in self.copies:
            firsts.setdefault(copy.version, copy)
        last, arrived = firsts[len(self.kinds) - 1], list(firsts.values())
        return any(copy.stamp >= last.stamp for copy in arrived[arrived.index(last) + 1 :])

    def _tick(self):
        self._clock += timedelta(seconds=self._random.randrange(60, 1500))
        if self._has_jumps and self._random.random() < 0.5:
            self._clock += timedelta(seconds=self._random.choice(_JUMPS))
        return self._clock

    def _resend(self, version, kind, value, made):
        """As it was, or with a new MSH-7, or with a new MSH-10 too if OBR-22 still marks it."""
        way = self._random.randrange(3 if self._states_obr_22 else 2)
        suffix = f"r{len(self.copies)}" * (way == 2)
        return self._copy(version, kind, value, made, self._tick() if way else made, suffix)

    def _copy(self, version, kind, value, made, sent, suffix=""):
        name, issued = self.name, f"{made:%Y%m%d%H%M%S}" * self._states_obr_22
        text = (
            f"MSH|^~\\&|LIS|LAB|||{sent:%Y%m%d%H%M%S}||ORU^R01|{name}-{version}{suffix}|P|2.5.1\r"
            f"PID|1||{name}^^^HOSP^MR||TEST^ONE||19760101|M\r"
            f"ORC|{'OC' if kind == 'ORC' else 'RE'}||{name}\r"
            f"OBR|1||{name}|UE^Renal^L|||202603010800"
            f"{'|' * 15}{issued}|||{'X' * (kind == 'order')}\r"
        )
        if len(kind) == 1:
            text += f"OBX|1|NM|{CREATININE}||{value if kind in 'FC' else ''}|mg/dL|||||{kind}\r"
        return Copy(version, made if self._states_obr_22 else sent, text)


def interleaved(histories, random):
    turns = [own for own in histories for _ in own.copies]
    random.shuffle(turns)
    copies = {own.name: iter(own.copies) for own in histories}
    return [next(copies[own.name]).text for own in turns]


def judge(histories, taken, alerted):
    """Counts how each history ended at the destination. `alerted` are kept messages' MSH-10s."""
    results = {result.id: result for result in taken}.values()  # it ignores a repeated MSH-10
    chart = {result.patient: result for result in results}
    by_stamp = sorted(results, key=lambda result: segments(result.block, "OBR")[0][22])
    assert {result.patient: result for result in by_stamp} == chart
    alerts, endings = {control_id.rpartition("-")[0] for control_id in alerted}, Counter()
    for own in histories:
        shown = chart[own.name].value if own.name in chart else ""
        shown = shown if shown.isdigit() else None
        if shown == own.truth:
            ending = "true value" if shown else "truly withdrawn"
        elif not shown and own.name in alerts and not own.is_orderly:
            ending = "withdrawn, with an alert"
        else:
            assert own.is_deceptive, (shown, own.truth, own.kinds, own.copies)
            ending = "deceived into a number" if shown else "deceived into none"
        endings[ending] += 1
    return endings
