"""What the reports, panels and orders around a FHIR Observation say of it."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from pydantic import ValidationError

from nephron.lab import codes
from nephron.lab.fhir import resources as fhir
from nephron.lab.fhir.bundles import Versions

_FLUIDS = (codes.URINE_LOINC, codes.names_urine), (codes.BLOOD_LOINC, codes.names_blood)

Samples = list[tuple[fhir.BundleEntry, fhir.Specimen]]


@dataclass(frozen=True)
class Context:
    """The reports, specimens and order names that belong to one Observation."""

    groups: list[fhir.CodedResource]  # the reports and panels that hold the Observation
    samples: Samples
    material: list[str]  # the codes and words that give the specimen's type
    names: list[str]  # of what was ordered and reported


class Groups:
    """Which DiagnosticReports and panels hold each Observation, at any depth."""

    def __init__(self, index: fhir.Index, versions: Versions) -> None:
        self.index, self.versions = index, versions
        self._holders: dict[int, list[fhir.BundleEntry]] = defaultdict(list)
        self._sources: dict[int, list[str]] = defaultdict(list)  # types that members give

    def add(self, group: fhir.BundleEntry) -> None:
        """Records the members of a report or panel. Raises ValidationError if it cannot."""
        links = fhir.Members.model_validate(group.resource)
        if self.versions.is_gone(group):
            return
        for link in links.result + links.has_member:
            for member in self.index.find("Observation", link, group):
                self._holders[member.identity].append(group)
                with suppress(ValidationError):  # it is counted when the member itself is read
                    self._sources[group.identity] += self._source(member)

    def around(self, entry: fhir.BundleEntry, observation: fhir.Observation) -> Context:
        """Finds an Observation's context. Raises ValidationError if any of it is unreadable."""
        groups = [(own, _event(own)) for own in self._above(entry)]
        events = [(entry, observation), *groups]
        samples = self._samples(events[:1]) or _fitting(observation, self._samples(groups))
        sites = [own.body_site for _, own in events if isinstance(own, fhir.Observation)]
        sites += [sample.collection.body_site for _, sample in samples]
        material = [word for _, sample in samples for word in sample.type.words()]
        material += filter(codes.names_other_fluid, (n for site in sites for n in site.names()))
        material += [word for own, _ in groups for word in self._sources[own.identity]]
        for part in observation.component:
            material += codes.stated_material(part.code.words(), part.answer())
        shown = [observation.specimen.display]
        material += [] if samples else filter(codes.names_other_fluid, shown)
        names = [*shown, " ".join(observation.code.words())]
        names += [name for _, group in groups for name in group.code.names()]
        names += [] if samples else [link.display for _, g in groups for link in g.specimens()]
        names += [name for own, event in events for name in self._orders(own, event)]
        return Context([group for _, group in groups], samples, material, names)

    def _above(self, entry: fhir.BundleEntry) -> list[fhir.BundleEntry]:
        inside = (
            own for own in map(fhir.BundleEntry, entry.holders) if own.kind == "DiagnosticReport"
        )
        found, waiting = {entry.identity: entry}, [*inside, *self._holders[entry.identity]]
        while waiting:
            if (group := waiting.pop(0)).identity not in found:
                found[group.identity] = group
                waiting += self._holders[group.identity]
        return [*found.values()][1:]

    def _samples(self, events: list[tuple[fhir.BundleEntry, fhir.CodedResource]]) -> Samples:
        """The Specimens of the first of these resources that has any."""
        for entry, event in events:
            linked = (self.index.find("Specimen", link, entry) for link in event.specimens())
            if found := [own for copies in linked for own in copies]:
                return [(own, fhir.Specimen.model_validate(own.resource)) for own in found]
        return []

    def _orders(self, entry: fhir.BundleEntry, event: fhir.CodedResource) -> Iterator[str]:
        for link in event.based_on:
            yield link.display
            for order in self.index.find("ServiceRequest", link, entry):
                yield from fhir.CodedResource.model_validate(order.resource).code.names()

    def _source(self, member: fhir.BundleEntry) -> list[str]:
        """The specimen type that a member gives as its value."""
        resource = member.resource
        if "valueQuantity" in resource or self.versions.is_gone(member):
            return []
        own = fhir.Observation.model_validate(resource)
        is_void = own.status in ("entered-in-error", "cancelled")
        return [] if is_void else codes.stated_material(own.code.words(), own.answer())


def _event(group: fhir.BundleEntry) -> fhir.CodedResource:
    kind = fhir.Observation if group.kind == "Observation" else fhir.DiagnosticReport
    return kind.model_validate(group.resource)


def _fitting(observation: fhir.Observation, samples: Samples) -> Samples:
    """Those of a report's specimens that are of the fluid the test names, or else all of them."""
    words = observation.code.words()
    for loinc, names in _FLUIDS:
        if not loinc.isdisjoint(words) or any(map(names, words)):
            return [own for own in samples if any(map(names, own[1].type.words()))] or samples
    return samples
