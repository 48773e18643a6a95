"""The parts of FHIR R4 resources that are read, and how one resource finds another."""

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
_VERSION = re.compile(r"/_history/[^/]+$")


class _Element(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="allow", coerce_numbers_to_str=True)

    modifier_extension: list[Any] = Field(default_factory=list)


class Coding(_Element):
    system: str = ""
    code: str = ""
    display: str = ""


class Concept(_Element):
    coding: list[Coding] = Field(default_factory=list)
    text: str = ""

    def words(self) -> list[str]:
        every = [*(text for c in self.coding for text in (c.code, c.display)), self.text]
        return list(filter(None, every))


class BusinessId(_Element):
    system: str = ""
    value: str = ""


class Reference(_Element):
    reference: str = ""
    identifier: BusinessId = Field(default_factory=BusinessId)
    display: str = ""


class Quantity(_Element):
    value: str = ""
    comparator: str = ""
    unit: str = ""
    system: str = UCUM_URL
    code: str = ""


class Period(_Element):
    start: str = ""
    end: str = ""


class Measurement(_Element):
    code: Concept
    value_quantity: Quantity = Field(default_factory=Quantity)
    value_string: str = ""
    data_absent_reason: Concept | None = None
    interpretation: list[Concept] = Field(default_factory=list)


class Meta(_Element):
    last_updated: str = ""
    security: list[Coding] = Field(default_factory=list)
    tag: list[Coding] = Field(default_factory=list)


class Extension(_Element):
    url: str = ""
    value_code: str = ""
    value_coding: Coding = Field(default_factory=Coding)
    value_codeable_concept: Concept = Field(default_factory=Concept)
    value_period: Period = Field(default_factory=Period)
    extension: list["Extension"] = Field(default_factory=list)

    def words(self) -> list[str]:
        """Its value's codes and words, or those of its part that is named `value`."""
        inner = [word for part in self.extension if part.url == "value" for word in part.words()]
        own = [self.value_code, self.value_coding.code, self.value_coding.display]
        return [*filter(None, own), *self.value_codeable_concept.words(), *inner]

    def period(self) -> Period:
        return next((own.value_period for own in self.extension if own.url == "period"), Period())


class Resource(_Element):
    meta: Meta = Field(default_factory=Meta)
    implicit_rules: str = ""
    extension: list[Extension] = Field(default_factory=list)
    status: str = ""


class Annotation(_Element):
    text: str = ""


class Observation(Measurement, Resource):
    note: list[Annotation] = Field(default_factory=list)
    subject: Reference = Field(default_factory=Reference)
    specimen: Reference = Field(default_factory=Reference)
    focus: list[Any] = Field(default_factory=list)
    effective_date_time: str = ""
    effective_instant: str = ""
    effective_period: Period = Field(default_factory=Period)
    issued: str = ""
    component: list[Measurement] = Field(default_factory=list)


class Person(Resource):
    identifier: list[BusinessId] = Field(default_factory=list)
    gender: str = ""
    birth_date: str = ""


class Collection(_Element):
    collected_date_time: str = ""
    collected_period: Period = Field(default_factory=Period)


class Report(Resource):
    result: list[Reference] = Field(default_factory=list)


class Sample(Resource):
    note: list[Annotation] = Field(default_factory=list)
    condition: list[Concept] = Field(default_factory=list)
    type: Concept = Field(default_factory=Concept)
    collection: Collection = Field(default_factory=Collection)


@dataclass(frozen=True)
class Entry:
    resource: dict[str, Any]
    url: str = ""
    frame: dict[str, Any] = field(default_factory=dict)  # the Bundle's entry that holds it
    holders: tuple[dict[str, Any], ...] = ()  # the resources that it is inside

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


def entries(entry: Entry) -> Iterator[Entry]:
    """The entry, or all that are in it if it is a Bundle, and a report's contained Observations."""
    resource, holders = entry.resource, (*entry.holders, entry.resource)
    if entry.kind == "Bundle":
        for frame in objects(resource.get("entry", [])):
            url = str(frame.get("fullUrl") or "")
            yield from entries(Entry(part_of(frame, "resource"), url, frame, holders))
        return
    yield entry
    if entry.kind == "DiagnosticReport":
        contained = objects(resource.get("contained", []))
        shared = {k: resource[k] for k in ("subject", "issued", "contained") if k in resource}
        for own in contained:
            if own.get("resourceType") == "Observation":  # whose id means nothing outside
                yield Entry(shared | own | {"id": ""}, holders=holders)


class Index:
    def __init__(self, every: Iterable[Entry]) -> None:
        self._named: dict[object, list[Entry]] = defaultdict(list)
        for entry in every:
            ids = objects(entry.resource.get("identifier", []))
            names = {(str(i.get("system", "")), str(i.get("value"))) for i in ids}
            for name in {entry.url, f"{entry.kind}/{entry.id}", *names}:
                self._named[entry.kind, name].append(entry)

    def find(self, kind: str, link: Reference, source: Entry) -> list[Entry]:
        """Every copy of what the link names. An id means nothing on another server."""
        target = _VERSION.sub("", link.reference)
        if target.startswith("#"):
            inside = map(Entry, objects(source.resource.get("contained", [])))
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
