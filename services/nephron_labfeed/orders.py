"""The orders in a message, each with the fields that a result must repeat to find its place."""

from collections.abc import Iterator
from dataclasses import dataclass

from nephron.lab import Specimen
from nephron.lab.hl7v2 import Message
from nephron.lab.segments import Segment
from nephron_labfeed.writing import APPLICATION, Writer

Fields = dict[int, str]

_writer = Writer()


@dataclass(frozen=True)
class Order:
    specimens: list[Specimen]
    patient: str  # PID and PV1
    request: Fields  # of OBR
    is_wrong: bool  # whether the lab marks a result W, as for a wrong patient


def orders(message: Message) -> Iterator[Order]:
    """Leaves out Nephron's own results, which a lab system may send back with its own."""
    pid = pv1 = Segment()
    group: list[Segment] = []
    for segment in [*message.segments[1:], Segment()]:
        has_begun = any(held.name in ("OBR", "OBX") for held in group)
        if has_begun and (segment.parsed is None or segment.name in ("PID", "ORC", "OBR")):
            yield _order(message.header, pid, pv1, group)
            group = []
        if segment.name == "PID":
            pid, pv1, group = segment, Segment(), []
        elif segment.name == "PV1":
            pv1 = segment
        elif not (segment.name == "OBX" and segment.text(15) == APPLICATION):
            group.append(segment)


def _order(header: Segment, pid: Segment, pv1: Segment, group: list[Segment]) -> Order:
    named = {segment.name: segment for segment in group}
    patient = _writer.segment("PID", {1: "1"} | _copied(pid, 2, 3, 5, 7, 8, 18))
    if visit := _copied(pv1, 2, 3, 19):
        patient += _writer.segment("PV1", {1: "1"} | visit)
    request = _copied(named.get("ORC", Segment()), 2, 3)
    request |= _copied(named.get("OBR", Segment()), 2, 3, 7, 16)
    is_wrong = any(s.name == "OBX" and s.text(11).upper() == "W" for s in group)
    return Order(Message([header, pid, *group]).specimens(), patient, request, is_wrong)


def _copied(segment: Segment, *numbers: int) -> Fields:
    return {number: text for number in numbers if (text := _writer.tree(segment.tree(number)))}
