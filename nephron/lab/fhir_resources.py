"""The parts of FHIR R4 resources that are read, and how one resource finds another."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

LOINC_URL = "http://loinc.org"
UCUM_URL = "http://unitsofmeasure.org"

_RESTFUL = re.compile(r"(https?://.+/)[A-Z]\w+/[^/]+")
_VERSION = re.compile(r"/_history/[^/]+$")


class _Element(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="allow", coerce_numbers_to_str=True)

    modifier_extension: list[Any] = []


class Coding(_Element):
    system: str = ""
    code: str = ""
    display: str = ""


class Concept(_Element):
    coding: list[Coding] = []
    text: str = ""

    def words(self) -> list[str]:
        every = [*(text for c in self.coding for text in (c.code, c.display)), self.text]
        return list(filter(None, every))


class BusinessId(_Element):
    system: str = ""
    value: str = ""


class Reference(_Element):
    reference: str = ""
    identifier: BusinessId = BusinessId()
    display: str = ""


class Quantity(_Element):
    value: str = ""
    comparator: str = ""
    unit: str = ""
    system: str = UCUM_URL
    code: str = ""


class Period(_Element):
    start: str = ""


class Measurement(_Element):
    code: Concept
    value_quantity: Quantity = Quantity()
    value_string: str = ""
    data_absent_reason: Concept | None = None
    interpretation: list[Concept] = []


class Meta(_Element):
    last_updated: str = ""


class Annotation(_Element):
    text: str = ""


class Observation(Measurement):
    note: list[Annotation] = []
    status: str = ""
    subject: Reference = Reference()
    specimen: Reference = Reference()
    focus: list[Any] = []
    effective_date_time: str = ""
    effective_instant: str = ""
    effective_period: Period = Period()
    issued: str = ""
    meta: Meta = Meta()
    component: list[Measurement] = []


class Person(_Element):
    identifier: list[BusinessId] = []
    gender: str = ""
    birth_date: str = ""


class Collection(_Element):
    collected_date_time: str = ""
    collected_period: Period = Period()


class Sample(_Element):
    note: list[Annotation] = []
    status: str = ""
    type: Concept = Concept()
    collection: Collection = Collection()


@dataclass(frozen=True)
class Entry:
    resource: dict[str, Any]
    url: str = ""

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


def entries(resource: Any, url: str = "") -> Iterator[Entry]:
    """The resource, or else all that are in it, if it is a Bundle."""
    if not isinstance(resource, dict):
        yield Entry({})
    elif resource.get("resourceType") != "Bundle":
        yield Entry(resource, url)
    else:
        for entry in _objects(resource.get("entry", [])):
            yield from entries(entry.get("resource"), str(entry.get("fullUrl") or ""))


class Index:
    def __init__(self, every: Iterable[Entry]) -> None:
        self._named: dict[object, list[Entry]] = defaultdict(list)
        for entry in every:
            ids = _objects(entry.resource.get("identifier", []))
            names = {(str(i.get("system", "")), str(i.get("value"))) for i in ids}
            for name in {entry.url, f"{entry.kind}/{entry.id}", *names}:
                self._named[entry.kind, name].append(entry)

    def find(self, kind: str, link: Reference, source: Entry) -> list[Entry]:
        """Every copy of what the link names. An id means nothing on another server."""
        target = _VERSION.sub("", link.reference)
        if target.startswith("#"):
            inside = map(Entry, _objects(source.resource.get("contained", [])))
            return [own for own in inside if (own.kind, own.id) == (kind, target[1:])]
        if not target:
            return self._named.get((kind, (link.identifier.system, link.identifier.value)), [])
        found = self._named.get((kind, target), [])
        if source.server and ":" not in target:
            return [entry for entry in found if entry.server in (source.server, "")]
        return found


def _objects(items: Any) -> list[dict[str, Any]]:
    items = items if isinstance(items, list) else [items]
    return [item if isinstance(item, dict) else {} for item in items]
