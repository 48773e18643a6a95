"""Sums the leaves that decision trees send each patient to, in double precision.

ONNX's trees compare in single precision, which sends a value near a threshold the other way.

The top of each tree is looked up, as in QuickScorer (Lucchese et al. 2015): each of its 32 exits
has a bit, each value clears the bits of those it turns away from, and the lowest left is taken.
That is all of most boosted trees. In a larger one, a patient walks down from there.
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
_EXITS, _GROUP = 32, 128  # of a tree's top; and trees that share a table, which grows as a square
_ALL = 2**_EXITS - 1
_DE_BRUIJN = 0x077CB531  # times a power of two, its top five bits are different for each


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
    places, child = np.arange(len(table)), table["child"]
    is_split = (table["threshold"] < np.inf) & (places < child) & (child < len(table) - 1)
    is_leaf = (table["threshold"] == np.inf) & (places == child)
    if (
        not (is_split | is_leaf).all()
        or len(values) != len(table)
        or not all(0 <= root < len(table) for root in roots)
    ):
        raise ValueError("its trees are damaged")
    width = int(table["column"].max()) // 2 + 1
    groups = [_tops(table, roots[n : n + _GROUP], width) for n in range(0, len(roots), _GROUP)]

    def run(patients: Floats) -> Floats:
        if patients.shape[1] < width:
            raise ValueError("its trees read a column that is not there")
        rounded = patients.astype(np.float32) if single else patients
        cells, totals = np.ascontiguousarray(rounded, float), np.full(len(patients), start, float)
        for group in groups:
            _add_leaves(totals, cells, table, values, *group)
        return totals[:, None]

    return run


def _tops(nodes: NDArray[Any], roots: Sequence[int], width: int) -> tuple[NDArray[Any], ...]:
    """The tables for some trees' tops.

    Column n has the rows from `starts[n]` of `thresholds` and `masks`. A value takes the first row
    whose threshold it does not exceed, and a missing one takes the last. `exits` are nodes.
    """
    exits = np.zeros((len(roots), _EXITS), np.uint32)
    tests = np.array(
        [(n, *test) for n, root in enumerate(roots) for test in _top(nodes, root, exits[n])],
        [("tree", int), ("threshold", float), ("column", int), ("mask", np.uint32)],
    )
    thresholds, masks = [], []
    for column in range(width):
        own = tests[tests["column"] // 2 == column]
        cuts, rows = np.unique(own["threshold"], return_inverse=True)
        table = np.full((len(cuts) + 2, len(roots)), _ALL, np.uint32)
        np.bitwise_and.at(table, (rows + 1, own["tree"]), own["mask"])
        table[:-1] = np.bitwise_and.accumulate(table[:-1])
        missing_right = own[own["column"] % 2 == 1]
        np.bitwise_and.at(table[-1], missing_right["tree"], missing_right["mask"])
        thresholds.append([*cuts, np.inf, np.inf])
        masks.append(table)
    starts = np.cumsum([0, *map(len, masks)])
    return starts, np.concatenate(thresholds), np.concatenate(masks), exits


def _top(nodes: NDArray[Any], root: int, exits: NDArray[Any]) -> list[tuple[float, int, int]]:
    """Fills in a tree's `exits`. Returns its splits, with the bits that going right keeps."""
    tests, bits = [], iter(range(_EXITS))

    def visit(node: int) -> int:
        threshold, column, child = nodes[node].tolist()
        # Nodes stand level by level, so the first splits are those whose children come first.
        if threshold == np.inf or child - root >= 2 * _EXITS - 2:
            bit = 1 << next(bits)
            exits[(bit * _DE_BRUIJN & _ALL) >> 27] = node
            return bit
        left = visit(child)
        tests.append((threshold, column, _ALL - left))
        return left | visit(child + 1)

    visit(root)
    return tests


@numba.njit(cache=True, nogil=True)
def _add_leaves(
    totals: Floats,
    patients: Floats,
    nodes: NDArray[Any],
    values: Floats,
    starts: Indices,
    thresholds: Floats,
    masks: NDArray[Any],
    exits: NDArray[Any],
) -> None:
    trees, width = len(exits), len(starts) - 1
    kept, at = np.empty(trees, np.uint32), np.empty(trees, np.uint32)
    walking = np.empty(trees, np.uint32)
    cells = np.empty(2 * width)  # each twice: with a missing value as the lowest, and the highest
    for patient in range(len(patients)):
        kept[:] = _ALL
        for column in range(width):
            cell, row, end = patients[patient, column], starts[column], starts[column + 1] - 1
            cells[2 * column] = -np.inf if np.isnan(cell) else cell
            cells[2 * column + 1] = np.inf if np.isnan(cell) else cell
            span = end - row
            while span > 1:  # a binary search, with no branch to mispredict
                half = span // 2
                row += half * (thresholds[row + half - 1] < cell)
                span -= half
            own = masks[end if np.isnan(cell) else row]
            for tree in range(trees):
                kept[tree] &= own[tree]
        for tree in range(trees):
            lowest = kept[tree] & (~kept[tree] + np.uint32(1))
            at[tree] = exits[tree, np.uint32(lowest * _DE_BRUIJN) >> np.uint32(27)]
        _walk_down(at, walking, cells, nodes)
        total = totals[patient]
        for tree in range(trees):
            total += values[at[tree]]
        totals[patient] = total


@numba.njit(cache=True, nogil=True)
def _walk_down(at: Indices, walking: Indices, cells: Floats, nodes: NDArray[Any]) -> None:
    """Moves each of `at` to its leaf. The trees take turns, so that their steps overlap."""
    count = 0
    for tree in range(len(at)):
        if nodes[at[tree]]["threshold"] < np.inf:
            walking[count] = tree
            count += 1
    while count > 0:
        steps, count = count, 0
        for step in range(steps):
            walker = walking[step]
            split = nodes[at[walker]]
            at[walker] = split["child"] + (cells[split["column"]] > split["threshold"])
            walking[count] = walker
            count += nodes[at[walker]]["threshold"] < np.inf
