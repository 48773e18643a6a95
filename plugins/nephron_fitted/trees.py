"""Sums the leaves that decision trees send each patient to, in double precision.

ONNX's trees compare in single precision, which sends a value near a threshold the other way.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from nephron.arrays import Floats, Indices, Mask
from nephron_fitted.steps import Run, Step, packed, unpacked

# A node's children stand together, the left first. A leaf is its own child, and holds its value.
_NODE = np.dtype([("threshold", "<f8"), ("column", "<u4"), ("child", "<u4")])
_BLOCK = 128  # patients who descend a tree together, so that the processor overlaps their steps


class Tree(NamedTuple):
    """One tree, by node, with the root first. A patient at or under the threshold goes left."""

    is_leaf: Mask
    left: Indices
    right: Indices
    column: Indices
    threshold: Floats
    missing_left: Mask
    value: Floats


def trees_step(trees: Sequence[Tree], start: float, single: bool) -> Step:
    """The step that adds each tree's value to `start`. `single` rounds inputs to float32 first."""
    tables, values, roots = [], [], [0]
    for tree in trees:
        levels: list[Indices] = [np.zeros(1, np.intp)]
        while len(parents := levels[-1][~tree.is_leaf[levels[-1]]]):
            levels.append(np.column_stack([tree.left[parents], tree.right[parents]]).ravel())
        tree = Tree._make(each[np.concatenate(levels)] for each in tree)
        splits, table = ~tree.is_leaf, np.zeros(len(tree.value), _NODE)
        finite = np.minimum(tree.threshold, np.finfo(float).max)
        table["threshold"] = np.where(splits, finite, np.inf)
        table["column"] = np.where(splits, 2 * tree.column + ~tree.missing_left, 0)
        table["child"] = (
            np.where(splits, 2 * splits.cumsum() - 1, np.arange(len(table))) + roots[-1]
        )
        tables.append(table)
        values.append(np.where(splits, 0, tree.value))
        roots.append(roots[-1] + len(table))
    nodes, leaves = packed(np.concatenate(tables)), packed(np.concatenate(values).astype("<f8"))
    forest = {"nodes": nodes, "leaves": leaves, "roots": roots[:-1]}
    return {"kind": "trees", **forest, "start": start, "single": single}


def trees_runner(nodes: str, leaves: str, roots: list[int], start: float, single: bool) -> Run:
    """Raises ValueError for nodes that do not form trees, as compiled code checks no index."""
    table, values = np.frombuffer(unpacked(nodes), _NODE), np.frombuffer(unpacked(leaves), "<f8")
    firsts, places, child = np.array(roots, np.uint32), np.arange(len(table)), table["child"]
    is_split = (table["threshold"] < np.inf) & (places < child) & (child < len(table) - 1)
    is_leaf = (table["threshold"] == np.inf) & (places == child)
    if not (is_split | is_leaf).all() or len(values) != len(table) or firsts.max() >= len(table):
        raise ValueError("its trees are damaged")
    width = table["column"].max() // 2 + 1

    def run(patients: Floats) -> Floats:
        if patients.shape[1] < width:
            raise ValueError("its trees read a column that is not there")
        rounded = patients.astype(np.float32).astype(float) if single else patients
        return np.asarray(_descend(np.ascontiguousarray(rounded), table, values, firsts, start))

    return run


@numba.njit(cache=True, nogil=True)
def _descend(
    patients: Floats, nodes: NDArray[Any], values: Floats, roots: Indices, start: float
) -> Floats:
    size, width = patients.shape
    totals = np.full((size, 1), start, np.float64)
    # Each column twice: with a missing value as the lowest, and as the highest.
    cells = np.empty((_BLOCK, 2 * width))
    at, rows = np.empty(_BLOCK, np.uint32), np.empty(_BLOCK, np.uint32)
    for first in range(0, size, _BLOCK):
        count = min(_BLOCK, size - first)
        for row in range(count):
            for column in range(width):
                cell = patients[first + row, column]
                cells[row, 2 * column] = -np.inf if np.isnan(cell) else cell
                cells[row, 2 * column + 1] = np.inf if np.isnan(cell) else cell
        for root in roots:
            for row in range(count):
                at[row], rows[row] = root, row
            moving = np.uint64(count)
            while moving:
                still = np.uint64(0)
                for place in range(moving):
                    own = rows[place]
                    node = nodes[at[own]]
                    at[own] = child = node.child + (cells[own, node.column] > node.threshold)
                    rows[still] = own
                    still += np.uint64(nodes[np.uint64(child)].threshold < np.inf)
                moving = still
            for row in range(count):
                totals[first + row, 0] += values[at[row]]
    return totals
