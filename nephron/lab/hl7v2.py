"""Reads the specimens in an HL7 v2 ORU^R01 message."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from nephron.lab.segments import Segment, broken, read_segments
from nephron.lab.specimens import LOINC, Code, Identifier, LabResult, Patient, Specimen, Status
from nephron.lab.times import day_of, from_hl7, instant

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
_NUMBER_TYPES = ("NM", "SN", "ST", "TX", "FT", "")


@dataclass(frozen=True)
class Message:
    segments: list[Segment]

    @property
    def header(self) -> Segment:
        return self.segments[0]

    @property
    def control_id(self) -> str:
        return self.header.text(10)

    @property
    def is_result(self) -> bool:
        return self.header.text(9) == "ORU" and self.header.text(9, 2) in ("R01", "")

    def specimens(self) -> list[Specimen]:
        """One for each patient and collection time. Any other kind of message has none."""
        if not self.is_result:
            return []
        sender = self.header.text(4) or self.header.text(4, 2) or self.header.text(3)
        parts: dict[tuple[str, Patient], list[Specimen]] = {}
        for order in _orders(self.segments):
            patient = _patient(order.pid)
            for obx in order.observations:
                result, collected = _result(obx, order, self.header), _collected(obx, order)
                own = Specimen(
                    patient=patient, collected=collected, sender=sender, results=(result,)
                )
                parts.setdefault((own.key, patient), []).append(own)
        return [
            same[0].model_copy(update={"results": tuple(part.results[0] for part in same)})
            for same in parts.values()
        ]


def read_message(data: bytes | str, encoding: str = "utf-8") -> Message:
    """Raises InvalidRequestError, which quotes nothing from the message, if it is not HL7."""
    message = Message(read_segments(data, encoding))
    if not message.header.text(9):
        raise broken("it has no type in MSH-9")
    return message


@dataclass
class _Order:
    pid: Segment
    orc: Segment = field(default_factory=Segment)
    obr: Segment = field(default_factory=Segment)
    observations: list[Segment] = field(default_factory=list)
    specimens: list[Segment] = field(default_factory=list)


def _orders(segments: list[Segment]) -> Iterator[_Order]:
    order, orc = _Order(Segment()), Segment()
    for segment in segments:
        match segment.name:
            case "PID":
                yield order
                order, orc = _Order(segment), Segment()
            case "ORC":
                orc = segment
            case "OBR":
                yield order
                order, orc = _Order(order.pid, orc, segment), Segment()
            case "OBX":
                order.observations.append(segment)
            case "SPM":
                order.specimens.append(segment)
    yield order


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
        name=tuple(pid.components(5)),
    )


def _collected(obx: Segment, order: _Order) -> str:
    """Many labs put the time of analysis in OBX-14, so it counts only if it cannot be that."""
    stated = [*(spm.text(17) for spm in order.specimens), order.obr.text(7)]
    collected, observed = from_hl7(next(filter(None, stated), "")), from_hl7(obx.text(14))
    day, observed_day = day_of(collected), day_of(observed)
    return observed if not collected or (day and observed_day and observed_day < day) else collected


def _result(obx: Segment, order: _Order, header: Segment) -> LabResult:
    obr, sent = order.obr, instant(from_hl7(header.text(7)))
    comparator, value = _value(obx)
    # These flags mean that the value is the end of the instrument's scale.
    off_scale = [flag[0][0] for flag in obx.tree(8) if flag[0][0] in ("<", ">")]
    material = [text for repetition in obr.tree(15) for text in repetition[0][:2]]
    material += obr.components(15)[1:3] if any(material) else obr.components(15)[2:3]
    material += [spm.text(4, part) for spm in order.specimens for part in (1, 2, 4, 5, 9)]
    placer = obr.text(2) or order.orc.text(2)
    return LabResult(
        codes=tuple(_codes(obx)),
        value=value,
        comparator=comparator or "".join(off_scale[:1]),
        unit=obx.text(6) or obx.text(6, 2),
        unit_text=obx.text(6, 2) if obx.text(6) else "",
        status=_status(obx.text(11).upper(), obr.text(25).upper(), bool(value)),
        material=tuple(filter(None, material)),
        panel=obr.text(4, 2) or obr.text(4, 5) or obr.text(4),
        order=obr.text(3) or order.orc.text(3) or placer,
        placer_order=placer,
        part=obx.text(4),
        issued=(instant(from_hl7(obr.text(22))) or sent, sent),
        message=header.text(10),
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


def _status(own: str, of_order: str, has_value: bool) -> Status:
    inherited = _ORDER_STATUS.get(of_order, Status.UNKNOWN)
    if own == "U":  # made final, perhaps without the value being sent again
        return Status.FINAL if has_value else Status.PRELIMINARY
    status = _RESULT_STATUS.get(own, Status.UNKNOWN) if own else inherited
    overruled = inherited in (Status.CORRECTED, Status.CANCELLED, Status.WITHDRAWN)
    return inherited if status is Status.FINAL and overruled else status
