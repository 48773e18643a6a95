"""What Bundles say of their resources: which were replaced or deleted, and whether some lack."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from nephron.lab.fhir.resources import BundleEntry, objects, part_of
from nephron.lab.times import instant

_ADDRESS = re.compile(r"(?:^|/)([A-Z]\w+/[^/?]+)(?:/_history/[^/?]+)?$")
_INCOMPLETE = "the search is incomplete"


class Versions:
    """Tells which versions of a resource no longer stand."""

    def __init__(self, every: Iterable[BundleEntry], faults: Counter[str]) -> None:
        self._latest: dict[str, str] = defaultdict(str)
        self._deletions: dict[str, list[BundleEntry]] = defaultdict(list)
        for entry in every:
            if entry.is_deletion:
                url = str(part_of(entry.frame, "request").get("url", entry.url))
                if named := _ADDRESS.search(url):
                    self._deletions[named[1]].append(entry)
                else:
                    faults["a DELETE does not name its resource by id"] += 1
            elif entry.reference:
                self._latest[entry.reference] = max(self._latest[entry.reference], _updated(entry))

    def is_gone(self, entry: BundleEntry) -> bool:
        """Whether it has a later version, or was deleted and is not known to have come back."""
        return self.is_deleted(entry) or "" < _updated(entry) < self._latest[entry.reference]

    def is_deleted(self, entry: BundleEntry) -> bool:
        return any(
            len({deletion.server, entry.server} - {""}) <= 1
            and not "" < _deleted(deletion) < self._latest[entry.reference]
            for deletion in self._deletions.get(f"{entry.kind}/{entry.id}", ())
        )


def gaps(documents: Iterable[Any], every: Iterable[BundleEntry]) -> Iterator[str]:
    """Each sign that the server has more results than these."""
    pages = [page for document in documents for page in _pages(document)]
    here = {url for page in pages for url in _links(page, "self")}
    counts: dict[str, set[str]] = defaultdict(set)  # the pages of one search have one total
    # A server may spell a page's own link differently, so a total that adds up settles it.
    totals = Counter(str(page["total"]) for page in pages if "total" in page)
    for page in pages:
        counts[str(page.get("total"))] |= set(_matches(page))
    for page in pages:
        total = str(page.get("total"))
        if total.isdecimal() and len(counts[total]) < float(total):
            yield f"{_INCOMPLETE}: a Bundle's total is {total}; give all of its pages"
        elif not _links(page, "next") <= here and totals[total] < 2:
            yield f"{_INCOMPLETE}: a Bundle has a next page; give all of its pages"
    if pages and all(_links(page, "previous", "prev") for page in pages):
        yield f"{_INCOMPLETE}: its first page is not here"
    for entry in every:
        issues = objects(entry.resource.get("issue", []))
        if entry.kind == "OperationOutcome" and any(map(_is_failure, issues)):
            yield f"{_INCOMPLETE}: an OperationOutcome says so, or reports an error"


def _pages(resource: Any) -> Iterator[dict[str, Any]]:
    if isinstance(resource, dict) and resource.get("resourceType") == "Bundle":
        yield resource
        for entry in objects(resource.get("entry", [])):
            yield from _pages(entry.get("resource"))


def _matches(page: dict[str, Any]) -> Iterator[str]:
    """What tells apart the entries that `total` counts, as a page may be given twice."""
    for frame in objects(page.get("entry", [])):
        if part_of(frame, "search").get("mode", "match") == "match":
            resource = part_of(frame, "resource")
            is_named = "id" in resource and page.get("type") != "history"
            yield f"{resource.get('resourceType')}/{resource['id']}" if is_named else str(id(frame))


def _links(page: dict[str, Any], *relations: str) -> set[str]:
    links = objects(page.get("link", []))
    return {str(link.get("url")) for link in links if link.get("relation") in relations}


def _is_failure(issue: dict[str, Any]) -> bool:
    is_cut_short = issue.get("code") in ("incomplete", "too-costly", "timeout", "suppressed")
    return is_cut_short or issue.get("severity") in ("error", "fatal")


def _updated(entry: BundleEntry) -> str:
    return instant(str(part_of(entry.resource, "meta").get("lastUpdated", "")))


def _deleted(deletion: BundleEntry) -> str:
    return instant(str(part_of(deletion.frame, "response").get("lastModified", "")))
