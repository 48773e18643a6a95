"""Revisions that find no result to revise, and yet may be meant for one of their order's."""

from collections.abc import Iterable, Sequence

from nephron.contract.spec import Field
from nephron.lab import lookalikes
from nephron.lab.matching import match
from nephron.lab.revisions import is_superseded, one_message, same_order, same_test
from nephron.lab.site_map import SiteMap
from nephron.lab.specimens import LabResult, Specimen


def unmatched(specimen: Specimen) -> list[LabResult]:
    """The specimen's corrections, cancellations and deletions of tests that it never had."""
    originals = [result for result in specimen.results if not result.revises]
    stated = (r for r in specimen.results if r.revises and r.order and not r.is_implied)
    return [r for r in stated if not any(same_test(r, original) for original in originals)]


def in_doubt(
    fields: Iterable[Field], specimen: Specimen, revisions: Sequence[LabResult], site: SiteMap
) -> list[str]:
    """The names of the specimen's inputs for which one of the revisions may be meant."""
    return [
        field.name
        for field in (fields if revisions else ())
        if meant_for(field, match(field, specimen, site).results, specimen, revisions, site)
    ]


def meant_for(
    field: Field,
    standing: Sequence[LabResult],
    specimen: Specimen,
    revisions: Iterable[LabResult],
    site: SiteMap,
) -> list[LabResult]:
    """Those of the revisions that may be meant for `standing`, the specimen's results for an input.

    One is not if its message also gives the input, or if it is known to precede a correction.
    """

    def may_revise(revision: LabResult, result: LabResult) -> bool:
        if not (result.is_valid and result.order and same_order(revision, result)):
            return False
        if revision in specimen.results and same_test(revision, result):
            return False  # the two have been put in order
        versions = (own for own in specimen.results if own.codes and same_test(own, result))
        is_beside = any(one_message(revision, own) for own in versions)
        return not (is_beside or is_superseded(revision, result, specimen.results))

    of_order = (own for own in revisions if any(may_revise(own, result) for result in standing))
    return [revision for revision in of_order if lookalikes.may_be(field, revision, site)]
