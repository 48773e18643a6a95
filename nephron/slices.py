"""Cuts a request's patients into consecutive pieces, before intake."""

from collections.abc import Iterator

import numpy as np

from nephron.columns import Column, Columns, Labels, Table


def spans(rows: range, size: int) -> Iterator[range]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def slice_columns(columns: Columns, rows: range) -> dict[str, Column]:
    sliced, own = {}, slice(rows.start, rows.stop)
    for name, column in columns.items():
        sliced[name] = part = Column(unit=column.unit)
        part.numbers = None if column.numbers is None else column.numbers[own]
        part.texts, part.units = (t and _some(t, own) for t in (column.texts, column.units))
        if (table := column.table) is not None:
            samples = range(table.lengths[: rows.start].sum(), table.lengths[: rows.stop].sum())
            part.table = Table(table.lengths[own], slice_columns(table.columns, samples))
    return sliced


def _some(labels: Labels, rows: slice) -> Labels:
    """Without the other rows' texts, which intake would read again for every piece."""
    used, codes = np.unique(labels.codes[rows], return_inverse=True)
    return Labels([labels.levels[code] for code in used.tolist()], codes)
