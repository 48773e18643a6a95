"""Reads the specimens in an HL7 v2 ORU^R01 message."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from nephron.lab.segments import ABSENT, Segment, broken, read_segments
from nephron.lab.specimens import (
    LOINC,
    PRODUCTION,
    Code,
    Identifier,
    LabResult,
    Patient,
    Specimen,
    Status,
)
from nephron.lab.times import day_of, from_hl7, instant

APPLICATION = "NEPHRON"  # marks its own results, which a lab system may send back

_RESULT_STATUS = {  # OBX-11
    **dict.fromkeys("FBV", Status.FINAL),
    **dict.fromkeys("CA", Status.CORRECTED),
    **dict.fromkeys("DW", Status.WITHDRAWN),
    **dict.fromkeys("PIORS", Status.PRELIMINARY),
    **dict.fromkeys("XN", Status.CANCELLED),
}
_ORDER_STATUS = {  # OBR-25, where A is "some results are available"
    "F": Status.FINAL,
    "C": Status.CORRECTED,
    "X": Status.CANCELLED,
    **dict.fromkeys("DW", Status.WITHDRAWN),  # not in the standard's table, but unmistakable
    **dict.fromkeys("PAIORS", Status.PRELIMINARY),
}
_ORDER_CANCELLED = ("CA", "CR", "OC")  # ORC-1
_NUMBER_TYPES = ("NM", "SN", "ST", "TX", "FT", "")


@dataclass
class Order:
    header: Segment
    pid: Segment = ABSENT
    pv1: Segment = ABSENT
    orc: Segment = ABSENT
    obr: Segment = ABSENT
    observations: list[Segment] = field(default_factory=list)
    samples: list[Segment] = field(default_factory=list)

    def specimens(self) -> list[Specimen]:
        """One for each collection time."""
        header, shared = self.header, _shared(self)
        status = _ORDER_STATUS.get(self.obr.text(25).upper(), Status.UNKNOWN)
        if self.orc.text(1) in _ORDER_CANCELLED:
            status = Status.CANCELLED
        stated = [*(spm.text(17) for spm in self.samples), self.obr.text(7)]
        collected = from_hl7(next(filter(None, stated), ""))
        results: dict[str, list[LabResult]] = {}
        for obx in self.observations:
            results.setdefault(_time(obx, collected), []).append(_result(obx, status, shared))
        if status in (Status.CANCELLED, Status.WITHDRAWN):  # which need not list its tests
            whole = LabResult(codes=(), status=status, is_whole_order=True, **shared)
            results.setdefault(collected or next(iter(results), ""), []).append(whole)
        sender, mode = header.text(4) or header.text(4, 2) or header.text(3), header.text(11)
        return [
            Specimen(
                patient=_patient(self.pid),
                collected=time,
                sender=sender,
                mode=mode.upper() or PRODUCTION,
                results=tuple(own),
            )
            for time, own in results.items()
        ]


@dataclass(frozen=True)
class Message:
    segments: list[Segment]

    @property
    def is_result(self) -> bool:
        return is_result(*(self.segments[0].text(9, part) for part in (1, 2)))

    def orders(self) -> list[Order]:
        """Any other kind of message has none."""
        header, orc = self.segments[0], ABSENT
        orders = [Order(header)]
        for segment in self.segments if self.is_result else ():
            match segment.name:
                case "PID":
                    orders.append(Order(header, segment))
                    orc = ABSENT
                case "PV1":
                    orders[-1].pv1 = segment
                case "ORC":
                    orc = segment
                case "OBR":
                    orders.append(Order(header, orders[-1].pid, orders[-1].pv1, orc, segment))
                    orc = ABSENT
                case "OBX" if segment.text(15) != APPLICATION:
                    orders[-1].observations.append(segment)
                case "SPM":
                    orders[-1].samples.append(segment)
        return [order for order in orders if order.observations or order.obr is not ABSENT]

    def specimens(self) -> list[Specimen]:
        return [specimen for order in self.orders() for specimen in order.specimens()]


def is_result(kind: str, event: str) -> bool:
    return kind == "ORU" and event in ("R01", "")


def read_message(data: bytes | str, encoding: str = "utf-8") -> Message:
    """Raises InvalidRequestError, which quotes nothing from the message, if it is not HL7."""
    segments = read_segments(data, encoding)
    if not segments[0].text(9):
        raise broken("it has no type in MSH-9")
    return Message(segments)


def _patient(pid: Segment) -> Patient:
    identifiers = []
    for parts in pid.tree(3) + pid.tree(2):
        value, _, _, authority, kind, *_ = [*parts, *[[""]] * 4]
        if value[0]:
            issuer = next(filter(None, authority), "")
            identifiers.append(Identifier(value=value[0], authority=issuer, kind=kind[0]))
    return Patient(
        identifiers=tuple(dict.fromkeys(identifiers)),
        birth_date=from_hl7(pid.text(7)).partition("T")[0],
        sex=pid.text(8),
    )


def _time(obx: Segment, collected: str) -> str:
    """Many labs put the time of analysis in OBX-14, so it counts only if it cannot be that."""
    observed = from_hl7(obx.text(14))
    day, observed_day = day_of(collected), day_of(observed)
    return observed if not collected or (day and observed_day and observed_day < day) else collected


def _shared(order: Order) -> dict[str, Any]:
    """What is the same for all of the order's results."""
    obr = order.obr
    material = [text for repetition in obr.tree(15) for text in repetition[0][:2]]
    material += obr.components(15)[1:3] if any(material) else obr.components(15)[2:3]
    material += [spm.text(4, part) for spm in order.samples for part in (1, 2, 4, 5, 9)]
    placer = obr.text(2) or order.orc.text(2)
    times = from_hl7(obr.text(22)), from_hl7(order.header.text(7))
    return {
        "material": tuple(filter(None, material)),
        "panel": obr.text(4, 2) or obr.text(4, 5) or obr.text(4),
        "service": obr.text(4),
        "order": obr.text(3) or order.orc.text(3) or placer,
        # A report's day alone would sort before every time on that day.
        "issued": (instant(times[0]) if "T" in times[0] else "", instant(times[1])),
        "message": order.header.text(10),
    }


def _result(obx: Segment, of_order: Status, shared: dict[str, Any]) -> LabResult:
    comparator, value = _value(obx)
    # These flags mean that the value is the end of the instrument's scale.
    off_scale = [flag[0][0] for flag in obx.tree(8) if flag[0][0] in ("<", ">")]
    code, text, *_ = [*obx.components(6), "", ""]
    return LabResult(
        codes=tuple(_codes(obx)),
        value=value,
        comparator=comparator or "".join(off_scale[:1]),
        unit=code or text,
        unit_text=text if code else "",
        status=_status(obx.text(11).upper(), of_order, bool(value)),
        part=obx.text(4),
        **shared,
    )


def _codes(obx: Segment) -> Iterator[Code]:
    parts = [*obx.components(3), *[""] * 6]
    for code, text, system in (parts[:3], parts[3:6]):
        is_loinc = code and system.upper() in (LOINC, "LOINC", "2.16.840.1.113883.6.1")
        if code or text:
            own = "" if system == LOINC else system
            yield Code(code=code or text, text=text, system=LOINC if is_loinc else own)


def _value(obx: Segment) -> tuple[str, str]:
    """The comparator, and the rest. Whatever is more than one number must not read as one."""
    kind = obx.text(2).upper()
    repetitions = [["&".join(part) for part in parts] for parts in obx.tree(5)] or [[""]]
    comparator, first = "", repetitions[0]
    if kind == "SN" and first[0] in ("", "=", "<", ">", "<=", ">=", "<>"):
        comparator, repetitions[0] = first[0].removeprefix("="), first[1:]
    value = "~".join("^".join(parts).rstrip("^") for parts in repetitions).rstrip("~")
    return comparator, value if kind in _NUMBER_TYPES or not value else f"({kind}) {value}"


def _status(own: str, inherited: Status, has_value: bool) -> Status:
    if own == "U":  # made final, perhaps without the value being sent again
        own = "F" if has_value else "P"
    status = _RESULT_STATUS.get(own, Status.UNKNOWN) if own else inherited
    overruled = inherited in (Status.CORRECTED, Status.CANCELLED, Status.WITHDRAWN)
    return inherited if status is Status.FINAL and overruled else status
