"""Arithmetic on many patients at once, and the types of its arrays."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nephron.contract.columns import Floats, Indices, Labels, Mask

__all__ = [
    "Floats",
    "Indices",
    "Mask",
    "by_pattern",
    "expit",
    "folds",
    "in_blocks",
    "listed",
    "logit",
]


def expit(logits: Floats) -> Floats:
    """The risks with these logits. Unlike scipy's, it costs a server no time to import."""
    return np.asarray(1 / (1 + np.exp(-logits)))


def logit(risk: Floats) -> Floats:
    """The log odds of each risk, finite even for one that has rounded to 0 or 1."""
    inside = np.clip(risk, 1e-12, 1 - 1e-12)
    return np.log(inside / (1 - inside))


def in_blocks(work: Callable[[slice], Floats], size: int, step: int = 8192) -> Floats:
    """Calls `work` on `step` of `size` patients at a time, to stay in the processor's cache.

    The results are joined on their last axis.
    """
    blocks = [work(slice(start, start + step)) for start in range(0, size or 1, step)]
    return np.concatenate(blocks, axis=-1)


def folds(count: int, strata: Sequence[NDArray[Any]], draws: np.random.Generator) -> list[Mask]:
    """Splits patients into `count` folds, each with its share of every mix of the `strata`."""
    size = len(strata[0])
    fold = np.empty(size, int)
    fold[np.lexsort((draws.random(size), *strata))] = np.arange(size) % count
    return [fold == number for number in range(count)]


def by_pattern(flags: Mask) -> Iterator[tuple[Mask, Indices]]:
    """Each distinct row of `flags`, which has up to 62 columns, with the patients who have it."""
    codes = _codes(flags)
    order = np.argsort(codes, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        if len(rows):
            yield flags[rows[0]], rows


def listed(names: Sequence[str], flags: Mask, separator: str) -> Labels:
    """For each row of `flags`, the `names` of its true columns, joined by `separator`."""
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
