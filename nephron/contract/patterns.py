"""Patients grouped by a row of up to 62 flags, such as which of their values are missing."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from nephron.contract.columns import Indices, Labels, Mask


def by_pattern(flags: Mask) -> Iterator[tuple[Mask, Indices]]:
    """Each distinct row of `flags`, with the patients who have it."""
    codes = _codes(flags)
    order = np.argsort(codes, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        if len(rows):
            yield flags[rows[0]], rows


def listed(names: Sequence[str], flags: Mask, separator: str) -> Labels:
    """For each patient, the names of the columns that are flagged."""
    if not flags.any():
        return Labels([""], np.zeros(len(flags), np.intp))
    distinct, codes = np.unique(_codes(flags), return_inverse=True)
    texts = np.full(len(distinct), "", object)
    # Eight names at a time, as every patient may have a list of their own.
    for start in range(0, len(names), 8):
        texts += _lists(tuple(names[start : start + 8]), separator)[distinct >> start & 255]
    return Labels([text.removesuffix(separator) for text in texts], codes)


def _codes(flags: Mask) -> Indices:
    return np.asarray(np.einsum("ij,j->i", flags, 1 << np.arange(flags.shape[1])))


@cache
def _lists(names: tuple[str, ...], separator: str) -> NDArray[np.object_]:
    """Every choice among the names, at the place whose bits it sets."""
    lists = [""]
    for name in names:
        lists += [earlier + name + separator for earlier in lists]
    return np.array(lists, object)
