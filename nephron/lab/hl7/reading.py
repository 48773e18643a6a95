"""Reads the specimens in an HL7 v2 result message."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from nephron.lab import demographics
from nephron.lab.codes import LOINC, stated_material
from nephron.lab.demographics import FOR_CLINICAL_USE, UNPLACED, Statement, is_within, kind_of_sex
from nephron.lab.flags import failed, off_scale
from nephron.lab.hl7.segments import ABSENT, APPLICATION, Segment, broken, checked, read_header
from nephron.lab.security_labels import CONFIDENTIALITY, LEVELS
from nephron.lab.specimens import PRODUCTION, Code, Identifier, LabResult, Patient, Specimen, Status
from nephron.lab.times import day_of, from_hl7, in_zone, instant, zone_of

RESULT_EVENTS = {  # by message type, in MSH-9
    "ORU": ("R01", "R30", "R31", "R32"),
    "OUL": ("R21", "R22", "R23", "R24"),
    "OPU": ("R25",),
    "ORF": ("R04",),
}
_ORC_AFTER_OBR = ("R22", "R23", "R24", "R25")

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
_COMMENTS = ("48767-8", "8251-1", "8262-8", "8264-4")  # LOINC codes of an OBX that is a note
_NOT_A_PATIENTS = ("B", "C", "E", "F", "G", "L", "O", "Q", "V")  # specimen roles, in SPM-11
_VOID = ("D", "W", "X")  # OBX-11
# MSH-8 is free text, and often holds a user's name or a password. Only these and LEVELS are labels.
_RESTRICTIONS = {"RESTRICTED", "VERY RESTRICTED", "CONFIDENTIAL", "SENSITIVE", "PRIVATE", "VIP"}
_RESTRICTIONS |= {"ETH", "HIV", "PSY", "SDV", "STD", "NOPAT"}
_CODED = (1, 2, 4, 5, 9)  # the components of a coded field that hold codes and words
_MOST_NOTE = 4000  # characters of an order's notes, which each of its results carries
_NUMBER_TYPES = ("NM", "SN", "ST", "TX", "FT", "")


@dataclass
class Order:
    """The segments of one order, with those of its patient."""

    header: Segment
    pid: Segment = ABSENT
    pv1: Segment = ABSENT
    orc: Segment = ABSENT
    obr: Segment = ABSENT
    observations: list[Segment] = field(default_factory=list)
    samples: list[Segment] = field(default_factory=list)
    # From NTE, by the number of observations before them. Those at 0 are on the whole order.
    notes: dict[int, list[str]] = field(default_factory=dict)
    # ARV, and the segments that give a sex. They hold for all of a patient's orders.
    about_patient: list[Segment] = field(default_factory=list)
    patient_notes: list[str] = field(default_factory=list)  # from NTE after MSH or PID

    @property
    def is_cancelled(self) -> bool:
        return self.orc.text(1).upper() in _ORDER_CANCELLED

    def specimens(self) -> list[Specimen]:
        """The order's specimens: one for each collection time."""
        header, shared = self.header, _shared(self)
        status = _ORDER_STATUS.get(self.obr.text(25).upper(), Status.UNKNOWN)
        if self.is_cancelled:
            status = Status.CANCELLED
        stated = [*(spm.text(17) for spm in self.samples), self.obr.text(7)]
        collected = from_hl7(next(filter(None, stated), ""))
        results: dict[str, list[LabResult]] = {}
        for place, obx in enumerate(self.observations, 1):
            notes = (" ".join(self.notes.get(place, ())), obx.text(32, 2) or obx.text(32))
            own = shared | {"notes": (*filter(None, notes), *shared["notes"])}
            results.setdefault(_time(obx, collected), []).append(_result(obx, status, own))
        if status in (Status.CANCELLED, Status.WITHDRAWN):  # which need not list its tests
            whole = LabResult(codes=(), status=status, is_whole_order=True, **shared)
            results.setdefault(collected or next(iter(results), ""), []).append(whole)
        sender, mode = header.text(4) or header.text(4, 2) or header.text(3), header.text(11)
        zone = _zone(header)
        return [
            Specimen(
                patient=_patient(self.pid, demographics.stated_sex(_sexes(self, time))),
                collected=in_zone(time, zone),
                sender=sender,
                mode=mode.upper() or PRODUCTION,
                results=tuple(taken),
                is_zone_implied=in_zone(time, zone) != time,
            )
            for time, taken in results.items()
        ]


def is_result(header: Segment) -> bool:
    """Whether the type and event in MSH-9 are those of a message with lab results."""
    events = RESULT_EVENTS.get(header.text(9).upper())
    return events is not None and header.text(9, 2).upper() in ("", *events)


def read_orders(data: bytes | str, encoding: str | None = None) -> list[Order]:
    """A result message's orders. Raises InvalidRequestError, quoting none of it, if not HL7."""
    first, *lines = checked(data, encoding).split("\r")
    header = read_header(first)
    if not header.text(9):
        raise broken("it has no type in MSH-9")
    if not is_result(header):
        return []
    marks = header.delimiters
    orders = _grouped(header, [Segment(line.split(marks.field), marks) for line in lines])
    requests = [order for order in orders if order.obr is not ABSENT]
    for number, order in enumerate(requests, 1):
        order.about_patient = [s for s in order.about_patient if _covers(s, number, len(requests))]
    return [o for o in orders if o.observations or o.obr is not ABSENT or o.is_cancelled]


def _grouped(header: Segment, segments: list[Segment]) -> list[Order]:
    """Groups the segments. SPM and ORC come before or after their OBR, by the message's type."""
    names = [segment.name for segment in segments]
    is_spm_first = "SPM" in names[: names.index("OBR")] if "OBR" in names else False
    is_orc_after = header.text(9, 2).upper() in _ORC_AFTER_OBR
    orders = [Order(header)]
    notes = orders[0].patient_notes

    def start(samples: list[Segment]) -> None:
        last = orders[-1]
        order = Order(header, last.pid, last.pv1, samples=samples if is_spm_first else [])
        order.about_patient, order.patient_notes = last.about_patient, last.patient_notes
        orders.append(order)

    for segment in segments:
        order = orders[-1]
        match segment.name:
            case "PID":
                for_all = [own for own in orders[0].about_patient if own.name == "ARV"]
                notes = [*orders[0].patient_notes]
                orders.append(Order(header, segment, about_patient=for_all, patient_notes=notes))
            case "GSC" | "GSP" | "GSR" | "ARV":
                order.about_patient.append(segment)
            case "OBX" if kind_of_sex(segment.components(3)):
                order.about_patient.append(segment)
                notes = []
            case "PV1":
                order.pv1 = segment
            case "SPM" if is_spm_first:
                start([segment])
            case "SPM":
                order.samples.append(segment)
            case "ORC":
                if not (is_orc_after and _awaits_orc(order, segment)):
                    start(order.samples)
                orders[-1].orc = segment
            case "OBR":
                if order.obr is not ABSENT or order.orc is ABSENT:
                    start(order.samples)
                orders[-1].obr = segment
            case "OBX" if segment.text(15) == APPLICATION:
                notes = []
            case "OBX":
                order.observations.append(segment)
                notes = order.notes.setdefault(len(order.observations), [])
            case "NTE":
                notes += filter(None, _lines(segment, 3))
        if segment.name in ("SPM", "ORC", "OBR"):
            notes = orders[-1].notes.setdefault(0, [])
    return orders


def _awaits_orc(order: Order, orc: Segment) -> bool:
    numbers = {order.obr.text(3), orc.text(3)} - {""}
    is_open = order.obr is not ABSENT and order.orc is ABSENT and not order.observations
    return is_open and len(numbers) <= 1


def _lines(segment: Segment, number: int) -> list[str]:
    """Free text, in which senders often leave `^` and `&` unescaped."""
    return list(map(segment.plain, segment.raw(number).split(segment.delimiters.repetition)))


def _patient(pid: Segment, stated: dict[str, Any]) -> Patient:
    identifiers = []
    for parts in pid.tree(3) + pid.tree(2) + pid.tree(4):
        value, _, _, authority, kind, *_ = [*parts, *[[""]] * 4]
        if value[0]:
            issuer = next(filter(None, authority), "")
            identifiers.append(Identifier(value=value[0], authority=issuer, kind=kind[0]))
    born = from_hl7(pid.text(7)).partition("T")[0]
    return Patient(tuple(dict.fromkeys(identifiers)), birth_date=born, sex=pid.text(8), **stated)


def _covers(statement: Segment, number: int, count: int) -> bool:
    """Whether it holds for the message's nth OBR. GSC-6 may name the ones that it is for."""
    context = statement.tree(6) if statement.name == "GSC" else []
    named = {parts[1][0] for parts in context if parts[0] == ["OBR"] and parts[1:]}
    return not named or str(number) in named or named.isdisjoint(map(str, range(1, count + 1)))


def _sexes(order: Order, collected: str) -> Iterator[Statement]:
    """What is stated of the patient's sex beside PID-8, and holds at that time."""
    for own in order.about_patient:
        is_deleted = own.text(2).upper() == "D"
        match own.name:  # the kind of sex, and the fields that have its value and its period
            case "OBX" if own.text(11).upper() not in _VOID:
                kind, value, period = kind_of_sex(own.components(3)), 5, None
            case "GSC" if not is_deleted:
                kind, value, period = FOR_CLINICAL_USE, 4, 5
            case "GSP" if not is_deleted:
                kind, value, period = kind_of_sex(own.components(4)), 5, 6
            case "GSR" if not is_deleted:
                kind, value, period = kind_of_sex(own.components(5)) or UNPLACED, 4, 9
            case _:
                continue
        start, end = (from_hl7(own.text(period, part)) if period else "" for part in (1, 2))
        if kind and is_within(collected, start, end):
            for parts in own.tree(value):
                yield kind, [part[0] for part in parts if part[0]]


def _labels(order: Order) -> tuple[Code, ...]:
    """The message's classification and handling, and the order's and patient's restrictions."""
    restrictions = [own for own in order.about_patient if own.name == "ARV"]
    places = [(order.header, 27), (order.orc, 28)]
    places += [(arv, n) for arv in restrictions if arv.text(2) != "D" for n in (3, 4)]
    labels = [Code(order.header.text(26), system=CONFIDENTIALITY)]
    if (security := order.header.text(8).upper()) in LEVELS:
        labels.append(Code(security, system=CONFIDENTIALITY))
    elif security in _RESTRICTIONS:
        labels.append(Code(security))
    labels += [Code(own[0][0]) for where, n in places if where.raw(n) for own in where.tree(n)]
    return tuple(label for label in dict.fromkeys(labels) if label.code)


def _order_notes(order: Order) -> tuple[str, ...]:
    notes = [" ".join(order.notes.get(0, ()))]
    notes += [" ".join(_lines(obx, 5)) for obx in order.observations if obx.text(3) in _COMMENTS]
    conditions = (spm.text(24, 2) or spm.text(24) for spm in order.samples)
    notes += [f"specimen condition: {condition}" for condition in conditions if condition]
    notes.append(" ".join(_lines(order.obr, 13)))
    notes = list(filter(None, [*notes, " ".join(order.patient_notes)]))
    if len(joined := "; ".join(notes)) > _MOST_NOTE:
        return (joined[:_MOST_NOTE] + " [cut short]",)
    return tuple(notes)


def _obstacle(samples: list[Segment]) -> str:
    if any(any(spm.components(21)) for spm in samples):
        return "is from a specimen that the lab rejected, in SPM-21"
    if any(spm.text(11).upper() in _NOT_A_PATIENTS for spm in samples):
        return "is from a control, a calibrator or a pool, by SPM-11"
    return ""


def _zone(header: Segment) -> str:
    """MSH-7's zone, which the standard makes the default for the whole message."""
    return zone_of(from_hl7(header.text(7)))


def _time(obx: Segment, collected: str) -> str:
    """The collection time. OBX-14 counts only if it cannot be the time of analysis."""
    observed = from_hl7(obx.text(14))
    day, observed_day = day_of(collected), day_of(observed)
    return observed if not collected or (day and observed_day and observed_day < day) else collected


def _shared(order: Order) -> dict[str, Any]:
    """What is the same for all of the order's results."""
    obr = order.obr
    material = [text for repetition in obr.tree(15) for text in repetition[0][:2]]
    material += obr.components(15)[1:3] if any(material) else obr.components(15)[2:3]
    material += [spm.text(4, part) for spm in order.samples for part in _CODED]
    for obx in order.observations:
        if obx.text(11).upper() not in _VOID:
            answer = [obx.text(5, part) for part in _CODED]
            material += stated_material(obx.components(3), answer)
    placer = obr.text(2) or order.orc.text(2)
    times = in_zone(from_hl7(obr.text(22)), _zone(order.header)), from_hl7(order.header.text(7))
    return {
        "material": tuple(filter(None, material)),
        "panel": obr.text(4, 2) or obr.text(4, 5) or obr.text(4),
        "service": obr.text(4),
        "order": obr.text(3) or order.orc.text(3) or placer,
        "placer": placer,
        # A report's day alone would sort before every time on that day.
        "issued": (instant(times[0]) if "T" in times[0] else "", instant(times[1])),
        "message": order.header.text(10),
        "notes": _order_notes(order),
        "labels": _labels(order),
        "obstacle": _obstacle(order.samples),
    }


def _result(obx: Segment, of_order: Status, shared: dict[str, Any]) -> LabResult:
    comparator, value = _value(obx)
    flags, status = obx.tree(8), obx.text(11).upper()
    if obstacle := failed([flag[0][0] for flag in flags]):
        shared = {**shared, "obstacle": obstacle}
    code, text, *_ = [*obx.components(6), "", ""]
    return LabResult(
        codes=tuple(_codes(obx)),
        value=value,
        comparator=comparator or off_scale(part[0] for flag in flags for part in flag),
        unit=code or text,
        unit_text=text if code else "",
        status=_status(status, of_order, bool(value)),
        part=obx.text(4),
        confirms=status == "U" and not value,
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
    """OBX-5's comparator and value. A range, ratio or repeat is left unreadable as a number."""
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
