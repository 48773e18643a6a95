"""Rows as bytes, to be hashed. Registries hold such hashes, so the form must never change."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from nephron.contract.columns import Column, Columns, Indices, Labels
from nephron.rows import plain, unstack


def written_rows(clean: Columns, digits: int) -> list[bytes]:
    """Each row as Python writes a dictionary of the values that it has."""
    cells = pl.DataFrame({name: _cells(name, column, digits) for name, column in clean.items()})
    rows = "{" + pl.concat_str(pl.all(), separator=", ", ignore_nulls=True) + "}"
    return cells.select(rows.cast(pl.Binary)).to_series().to_list()


def _cells(name: str, column: Column, digits: int) -> pl.Series:
    """A column as text, null where missing. Each distinct value is written only once."""
    values: list[Any]
    codes: Indices
    if column.numbers is not None:
        bits, codes = np.unique(column.numbers.view(np.int64), return_inverse=True)  # keeps -0.0
        rounded = Labels.of(list(map(f"%.{digits}g".__mod__, bits.view(np.float64).tolist())))
        values, codes = list(map(float, rounded.levels)), rounded.codes[codes]
    elif column.texts is not None:
        values, codes = list(column.texts.levels), column.texts.codes
    else:
        codes = np.arange(len(column))
        values = [plain(row)[name] for row in unstack({name: column}, len(column))]
    cells = [f"{name!r}: {v!r}" if v == v and v != "" else None for v in values]  # NaN differs
    return pl.Series(cells, dtype=pl.String).gather(codes)


def digest_of(identities: Iterable[bytes]) -> str:
    """A digest of the rows, whose order does not matter."""
    return f"sha256:{hashlib.sha256(b';'.join(sorted(identities))).hexdigest()}"
