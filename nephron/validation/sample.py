"""Which rows of a cohort can be fitted on, and which are held out."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from nephron.contract.columns import Mask
from nephron.contract.refusals import Refusals, unusable
from nephron.contract.spec import Field
from nephron.errors import InvalidRequestError, Reason
from nephron.validation.cohort import Records
from nephron.validation.identities import digest_of
from nephron.validation.support import check_varied

HOLDOUT = 0.2
WORTH_HOLDING_OUT = (30, 15)  # patients, and events
MAX_FAULTY_SHARE = 0.02
FITTED_BEFORE = "fitted_before"
# Real files have gaps and patients of other kinds. Any other refusal is a fault in the file.
_EXPECTED = (Reason.MISSING, Reason.UNSUPPORTED, Reason.CENSORED, FITTED_BEFORE)


@dataclass(frozen=True)
class Split:
    """A cohort's rows, as fitted on and held out."""

    fitted: Mask
    held_out: Mask  # with its share of those whose outcome is unknown
    left_out: dict[str, int]
    digest: str
    holdout: float


def draw_split(
    records: Records,
    inputs: Sequence[Field],
    refusals: Refusals,
    seed: int,
    holdout: float | None,
    least: tuple[int, int],
) -> Split:
    """Splits the usable rows by patient. `least` is the patients and events that a fit needs.

    With no `holdout`, the usual share is held out if the cohort can spare enough to evaluate on.
    """
    if not 0 <= (holdout or 0) <= 0.9:
        raise InvalidRequestError("bad_setting", "holdout must be from 0 to 0.9", "holdout")
    valid = refusals.accepted
    refusals.absorb(records.unlabelled, np.arange(records.size))
    usable, left_out = refusals.accepted, refusals.counts()
    check_faults(records, refusals)

    # Without a patient_id, equal rows may be one patient's, so they too stay on one side.
    named = zip(records.patient_ids, records.identities(inputs), strict=True)
    keys = [
        hashlib.sha256(f"{seed} ".encode() + (name.encode() or row)).digest() for name, row in named
    ]
    patients, codes = np.unique(np.array(keys, "S32"), return_inverse=True)
    counted = np.bincount(codes[valid], minlength=len(patients)) > 0
    # Where each patient stands, from 0 to 1, in an order that the seed and their values decide.
    places = np.where(counted, (counted.cumsum() - 1) / max(counted.sum(), 1), np.nan)[codes]
    if holdout is None:
        sides = ((places < HOLDOUT, WORTH_HOLDING_OUT), (places >= HOLDOUT, least))
        small = any(_shortfall(records, usable & side, needed) for side, needed in sides)
        holdout = 0 if small else HOLDOUT
    fitted = usable & (places >= holdout)
    check_enough(records, fitted, least, "to fit on", left_out)
    if not records.outcome.years:
        check_varied({records.outcome.name: records.observed[usable]})
    digest = digest_of(compress(records.identities(inputs, digits=12), usable))
    return Split(fitted, valid & (places < holdout), left_out, digest, holdout)


def check_faults(records: Records, refusals: Refusals) -> None:
    """Raises InvalidRequestError if over 2% of the rows are refused for a fault in the file."""
    faulty = sum(len(rows) for why, rows in refusals.groups() if why.reason not in _EXPECTED)
    if faulty > MAX_FAULTY_SHARE * records.size:
        problem = f"{faulty:,} of {records.size:,} rows are invalid"
        raise _with_causes(f"{problem}, which is over {MAX_FAULTY_SHARE:.0%}", refusals.counts())


def check_enough(
    records: Records, rows: Mask, least: tuple[int, int], purpose: str, left_out: dict[str, int]
) -> None:
    """Raises InvalidRequestError unless `rows` hold the `least` patients and events."""
    if lacking := _shortfall(records, rows, least):
        count, things, needed = lacking
        problem = f"{records.size:,} rows give {count:,} {things} {purpose}; it takes {needed}"
        if records.count_patients(np.ones(records.size, bool)) < records.size:
            problem += ", and rows with one patient_id count once"
        raise _with_causes(problem, left_out)


def _shortfall(records: Records, rows: Mask, least: tuple[int, int]) -> tuple[int, str, int] | None:
    """How many there are of something that `rows` have too few of, and how many it takes."""
    observed = records.observed[records.one_each(rows)]
    counts = {"patients": len(observed)} | records.outcome.counts(observed)
    for things, count in counts.items():
        if count < (needed := least[things != "patients"]):
            return count, things, needed
    return None


def _with_causes(problem: str, left_out: dict[str, int]) -> InvalidRequestError:
    causes = "".join(f"\n{count:>9,}  {cause}" for cause, count in left_out.items())
    return unusable(problem + (causes and f". Left out:{causes}"))
