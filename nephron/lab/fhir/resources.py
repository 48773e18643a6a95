"""The parts of FHIR R4 resources that are read, and how one resource finds another.

A class with no docstring is FHIR's type of that name. Elsewhere it is written `fhir.Name`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

LOINC_URL = "http://loinc.org"
UCUM_URL = "http://unitsofmeasure.org"

_RESTFUL = re.compile(r"(https?://.+/)[A-Z]\w+/[^/]+")
_WORDINGS = ("originalText", "rendered-value")
_VERSION = re.compile(r"/_history/[^/]+$")


class _Element(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="allow", coerce_numbers_to_str=True)

    modifier_extension: list[Any] = Field(default_factory=list)


class Coding(_Element):
    system: str = ""
    code: str = ""
    display: str = ""


class CodeableConcept(_Element):
    coding: list[Coding] = Field(default_factory=list)
    text: str = ""

    def words(self) -> list[str]:
        every = [*(text for c in self.coding for text in (c.code, c.display)), self.text]
        return list(filter(None, every))

    @property
    def label(self) -> str:
        return "".join(self.words()[-1:])

    def names(self) -> list[str]:
        """Its words, or its codes if it has none."""
        return list(filter(None, [*(c.display for c in self.coding), self.text])) or self.words()


class Identifier(_Element):
    system: str = ""
    value: str = ""


class Reference(_Element):
    reference: str = ""
    identifier: Identifier = Field(default_factory=Identifier)
    display: str = ""


class Period(_Element):
    start: str = ""
    end: str = ""


class Extension(_Element):
    url: str = ""
    value_code: str = ""
    value_string: str = ""
    value_coding: Coding = Field(default_factory=Coding)
    value_codeable_concept: CodeableConcept = Field(default_factory=CodeableConcept)
    value_period: Period = Field(default_factory=Period)
    extension: list["Extension"] = Field(default_factory=list)

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2].partition("|")[0]

    def words(self) -> list[str]:
        """Its value's codes and words, or those of its part that is named `value`."""
        coding = self.value_coding
        own = [self.value_code, coding.code, coding.display, self.value_string]
        return [*filter(None, own), *self.value_codeable_concept.words(), *self.part("value")]

    def part(self, name: str) -> list[str]:
        """The codes and words of its part with that name."""
        return [word for own in self.extension if own.url == name for word in own.words()]

    def period(self) -> Period:
        periods = (own for own in self.extension if own.url in ("period", "effectivePeriod"))
        return next((own.value_period for own in periods), Period())


class _Extended(_Element):
    extension: list[Extension] = Field(default_factory=list)


class Quantity(_Extended):
    value: str = ""
    about_value: _Extended = Field(default_factory=_Extended, alias="_value")
    comparator: str = ""
    unit: str = ""
    system: str = UCUM_URL
    code: str = ""


class ObservationComponent(_Extended):
    """A code and its value: an Observation's own, or one of its components."""

    code: CodeableConcept
    value_quantity: Quantity = Field(default_factory=Quantity)
    value_string: str = ""
    data_absent_reason: CodeableConcept | None = None
    interpretation: list[CodeableConcept] = Field(default_factory=list)
    value_codeable_concept: CodeableConcept = Field(default_factory=CodeableConcept)

    def answer(self) -> list[str]:
        """The codes and words of a value that is not a number."""
        return list(filter(None, [*self.value_codeable_concept.words(), self.value_string]))

    def wordings(self) -> list[str]:
        """The value as the lab wrote it, where that stands beside the number."""
        quantity = self.value_quantity
        every = (*self.extension, *quantity.extension, *quantity.about_value.extension)
        texts = [own.value_string for own in every if own.name in _WORDINGS]
        return [*texts, self.value_string] if quantity.value else []


class Meta(_Element):
    last_updated: str = ""
    security: list[Coding] = Field(default_factory=list)
    tag: list[Coding] = Field(default_factory=list)


class Resource(_Extended):
    meta: Meta = Field(default_factory=Meta)
    implicit_rules: str = ""
    status: str = ""


class Annotation(_Element):
    text: str = ""


class CodedResource(Resource):
    """What an Observation, a DiagnosticReport and a ServiceRequest say alike."""

    code: CodeableConcept = Field(default_factory=CodeableConcept)
    based_on: list[Reference] = Field(default_factory=list)
    note: list[Annotation] = Field(default_factory=list)

    def specimens(self) -> list[Reference]:
        return []

    def comments(self) -> list[str]:
        return [note.text for note in self.note]


class Members(_Element):
    """The Observations in a DiagnosticReport or a panel."""

    result: list[Reference] = Field(default_factory=list)
    has_member: list[Reference] = Field(default_factory=list)


class Observation(ObservationComponent, CodedResource):
    body_site: CodeableConcept = Field(default_factory=CodeableConcept)
    subject: Reference = Field(default_factory=Reference)
    specimen: Reference = Field(default_factory=Reference)
    focus: list[Any] = Field(default_factory=list)
    effective_date_time: str = ""
    effective_instant: str = ""
    effective_period: Period = Field(default_factory=Period)
    issued: str = ""
    component: list[ObservationComponent] = Field(default_factory=list)

    @property
    def effective(self) -> str:
        return self.effective_date_time or self.effective_instant or self.effective_period.start

    def specimens(self) -> list[Reference]:
        return [self.specimen]


class Patient(Resource):
    identifier: list[Identifier] = Field(default_factory=list)
    gender: str = ""
    birth_date: str = ""


class Collection(_Element):
    body_site: CodeableConcept = Field(default_factory=CodeableConcept)
    collected_date_time: str = ""
    collected_period: Period = Field(default_factory=Period)


class DiagnosticReport(CodedResource):
    specimen: list[Reference] = Field(default_factory=list)
    conclusion: str = ""
    conclusion_code: list[CodeableConcept] = Field(default_factory=list)

    def specimens(self) -> list[Reference]:
        return self.specimen

    def comments(self) -> list[str]:
        coded = (name for concept in self.conclusion_code for name in concept.names()[-1:])
        return [*super().comments(), self.conclusion, *coded]


class Specimen(Resource):
    note: list[Annotation] = Field(default_factory=list)
    condition: list[CodeableConcept] = Field(default_factory=list)
    type: CodeableConcept = Field(default_factory=CodeableConcept)
    collection: Collection = Field(default_factory=Collection)


@dataclass(frozen=True)
class BundleEntry:
    """A resource's JSON, with its address and the Bundles or report that hold it."""

    resource: dict[str, Any]
    url: str = ""
    frame: dict[str, Any] = field(default_factory=dict)  # the Bundle's entry that holds it
    holders: tuple[dict[str, Any], ...] = ()  # the resources that it is inside
    original: dict[str, Any] | None = None  # of a contained resource, as its holder has it

    @property
    def identity(self) -> int:
        """Equal for entries of one object in the input, however they were found."""
        return id(self.original or self.resource)

    @property
    def is_deletion(self) -> bool:
        return str(part_of(self.frame, "request").get("method")).upper() == "DELETE"

    @property
    def kind(self) -> str:
        return str(self.resource.get("resourceType"))

    @property
    def id(self) -> str:
        return str(self.resource.get("id") or "")

    @property
    def server(self) -> str:
        return match[1] if (match := _RESTFUL.fullmatch(self.url)) else ""

    @property
    def reference(self) -> str:
        """How a resource outside its bundle names it."""
        return f"{self.kind}/{self.id}" if self.id and not self.server else self.url


def entries(entry: BundleEntry) -> Iterator[BundleEntry]:
    """The entry, or all that are in it if it is a Bundle, and a report's contained Observations."""
    resource, holders = entry.resource, (*entry.holders, entry.resource)
    if entry.kind == "Bundle":
        for frame in objects(resource.get("entry", [])):
            url = str(frame.get("fullUrl") or "")
            yield from entries(BundleEntry(part_of(frame, "resource"), url, frame, holders))
        return
    yield entry
    if entry.kind == "DiagnosticReport":
        contained = objects(resource.get("contained", []))
        shared = {k: resource[k] for k in ("subject", "issued", "contained") if k in resource}
        for own in contained:
            if own.get("resourceType") == "Observation":  # whose id means nothing outside
                yield BundleEntry(shared | own | {"id": ""}, holders=holders, original=own)


class Index:
    """Finds resources by URL, id or identifier."""

    def __init__(self, every: Iterable[BundleEntry]) -> None:
        self._named: dict[object, list[BundleEntry]] = defaultdict(list)
        for entry in every:
            ids = objects(entry.resource.get("identifier", []))
            names = {(str(i.get("system", "")), str(i.get("value"))) for i in ids}
            for name in {entry.url, f"{entry.kind}/{entry.id}", *names}:
                self._named[entry.kind, name].append(entry)

    def find(self, kind: str, link: Reference, source: BundleEntry) -> list[BundleEntry]:
        """Every copy of what the link names. An id means nothing on another server."""
        target = _VERSION.sub("", link.reference)
        if target.startswith("#"):
            inside = map(BundleEntry, objects(source.resource.get("contained", [])))
            return [own for own in inside if (own.kind, own.id) == (kind, target[1:])]
        if not target:
            return self._named.get((kind, (link.identifier.system, link.identifier.value)), [])
        found = self._named.get((kind, target), [])
        if source.server and ":" not in target:
            return [entry for entry in found if entry.server in (source.server, "")]
        return found


def part_of(element: dict[str, Any], name: str) -> dict[str, Any]:
    """The object of that name, or an empty one."""
    return part if isinstance(part := element.get(name), dict) else {}


def objects(items: Any) -> list[dict[str, Any]]:
    items = items if isinstance(items, list) else [items]
    return [item if isinstance(item, dict) else {} for item in items]
