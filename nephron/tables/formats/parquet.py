"""Reads a Parquet file or a folder of them, and writes one, part by part."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
import pyarrow.parquet

from nephron.runtime.files import unreadable
from nephron.tables.mixed import untagged
from nephron.tables.scoring import CHUNK_ROWS

_OTHER_TABLES = (".csv", ".tsv", ".xlsx")
_ROW_GROUP_BYTES = 16 * 2**20


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() in (".parquet", ".pq") or file.read(5) == b"PAR1\x15"


def open_parquet(path: Path) -> tuple[int, Iterator[pl.DataFrame]]:
    """A file's row count and its parts. The first is empty, and needs no open file."""

    def frames() -> Iterator[pl.DataFrame]:
        yield empty
        read = 0
        with _parquet(path, "is damaged") as file:
            for batch in file.iter_batches(CHUNK_ROWS):
                batch.validate(full=True)  # polars trusts what it is given
                read += len(batch)
                yield pl.DataFrame(batch)
        if read != rows:
            raise unreadable(path, "is damaged")

    with _parquet(path, "is not a Parquet file, or is damaged") as opened:
        rows, empty = opened.metadata.num_rows, pl.DataFrame(opened.schema_arrow.empty_table())
    return rows, frames()


@contextmanager
def _parquet(path: Path, fault: str) -> Iterator[Any]:
    try:
        with pyarrow.parquet.ParquetFile(path, page_checksum_verification=True) as file:
            yield file
    except PermissionError:
        raise
    except (pa.ArrowException, pl.exceptions.PolarsError, OSError, ValueError):
        raise unreadable(path, fault) from None


def open_folder(folder: Path) -> tuple[int, Iterator[pl.DataFrame]]:
    """A folder's files as one table, in order of name. Spark marks unfinished ones with . or _."""
    found = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    ]
    if not (paths := list(filter(is_parquet, found))):
        raise unreadable(folder, "holds no Parquet file")
    for path in (path for path in found if path.suffix.lower() in _OTHER_TABLES):
        raise unreadable(path, "is a table that would be left out; move it, and score it apart")
    counts, files = zip(*map(open_parquet, paths), strict=True)
    files = tuple(map(_with_partitions, (path.relative_to(folder) for path in paths), files))
    empties = [next(frames) for frames in files]
    for path, empty in zip(paths, empties, strict=True):
        if set(empty.columns) != set(empties[0].columns):  # a header holds the unit
            raise unreadable(path, f"has other columns than {paths[0].name}; score it apart")
    try:
        first = pl.concat(empties, how="diagonal_relaxed")
    except pl.exceptions.PolarsError:
        raise unreadable(folder, "has files whose columns differ in type") from None
    rest = (pl.concat([first, frame], how="diagonal_relaxed") for frame in chain(*files))
    return sum(counts), chain([first], rest)


def _with_partitions(path: Path, frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Adds a column for each subfolder named like `sex=F`. It is text, so `007` stays whole."""
    from pyarrow import dataset  # here, as it is slow to load

    names = [unquote(part.partition("=")[0]) for part in path.parent.parts if "=" in part]
    hive = dataset.HivePartitioning(pa.schema(dict.fromkeys(names, pa.string())))
    try:
        keys = dataset.get_partition_keys(hive.parse(path.as_posix()))
    except pa.ArrowInvalid:
        raise unreadable(path, "is in a folder whose name is not UTF-8") from None
    for frame in frames:
        added = (name for name in names if name not in frame.columns)
        yield frame.with_columns(pl.lit(keys[name], pl.String).alias(name) for name in added)


def write_parquet(frames: Iterator[pl.DataFrame], file: IO[bytes]) -> None:
    tables = (untagged(frame).to_arrow() for frame in _row_groups(frames))
    first = next(tables)
    # Measurements seldom repeat, and finding that out takes most of the writer's time.
    repeating = [f.name for f in first.schema if not pyarrow.types.is_floating(f.type)]
    with pyarrow.parquet.ParquetWriter(file, first.schema, use_dictionary=repeating) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _row_groups(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Joins frames into large row groups, as the writer keeps each one's statistics to the end."""
    group, size = [], 0.0
    for frame in frames:
        group.append(frame)
        if (size := size + frame.estimated_size()) >= _ROW_GROUP_BYTES:
            yield pl.concat(group)
            group, size = [], 0
    if group:
        yield pl.concat(group)
