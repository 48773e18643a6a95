"""Arithmetic on many patients, a block at a time, so that it stays in the processor's cache."""

from collections.abc import Callable

import numpy as np

from nephron.contract.columns import Floats


def in_blocks(work: Callable[[slice], Floats], size: int, step: int = 8192) -> Floats:
    """Joins what `work` gives for each block of patients, who are its last axis."""
    blocks = [work(slice(start, start + step)) for start in range(0, size or 1, step)]
    return np.concatenate(blocks, axis=-1)
