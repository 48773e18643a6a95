"""Scores a pandas, polars or Arrow table, and returns the same kind."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import polars as pl
import pyarrow as pa

from nephron.errors import InvalidRequestError
from nephron.protocol.description import Description
from nephron.tables.age_parts import age_parts
from nephron.tables.birth_dates import BirthDates
from nephron.tables.companions import Companions
from nephron.tables.headers import unique_headers
from nephron.tables.layout import Layout
from nephron.tables.lookalikes import Lookalikes
from nephron.tables.mixed import MIXED, TAG, untagged
from nephron.tables.samples import series_in_lines
from nephron.tables.scoring import TableScorer
from nephron.tables.sources import find_sources, names_taken


def score_frame(scorer: TableScorer, frame: Any, layout: Layout) -> Any:
    """Adds the results to a data frame, leaving its columns, types and index as they are."""
    layout = layout.narrowed(names_taken(scorer.model))
    given = as_polars(frame, scorer.model, layout)
    chunks = scorer.score([given], layout)
    if not _is_regrouped(scorer.model, given, layout):
        return _with_results(frame, pl.concat(chunk.results for chunk in chunks))
    table, library = untagged(pl.concat(chunk.table for chunk in chunks)), _library(frame)
    if library == "polars":
        return table
    return table.to_arrow() if library == "pyarrow" else table.to_pandas()


def score_side_by_side(scorers: Mapping[str, TableScorer], frame: Any, layout: Layout) -> Any:
    """Adds each scorer's results, under headers that start with its key. None reads another's."""
    taken = {key: names_taken(scorer.model) for key, scorer in scorers.items()}
    layout = replace(layout, other_inputs=set(layout.other_inputs).union(*taken.values()))
    _check_unchained({key: scorer.model for key, scorer in scorers.items()}, layout)
    tables = []
    for key, scorer in scorers.items():
        given = as_polars(frame, scorer.model, own := layout.narrowed(taken[key]))
        if _is_regrouped(scorer.model, given, own):
            message = f"{key} makes one row of each patient's lines, so score it on its own"
            raise InvalidRequestError("wrong_type", message, "model")
        tables.append(replace(scorer, prefix=f"{key}_").score([given], own))
    for chunks in tables:
        frame = _with_results(frame, pl.concat(chunk.results for chunk in chunks))
    return frame


def _check_unchained(models: Mapping[str, Description], layout: Layout) -> None:
    """Raises if a model takes what an earlier one estimates, as the user may expect a chain."""
    for (first, earlier), (second, later) in combinations(models.items(), 2):
        estimated = {f.name for f in earlier.outputs} - {f.name for f in earlier.inputs}
        for name in (f.name for f in later.inputs if f.name in estimated):
            if name not in {*layout.columns, *layout.values}:
                message = (
                    f"{second} takes {name}, which {first} gives, but models in a list read only "
                    f"the table. To pass it on, score with {first} and then score that result; "
                    f'to read the table\'s own, give columns={{"{name}": HEADER}}'
                )
                raise InvalidRequestError("ambiguous_column", message, name)


def _is_regrouped(model: Description, given: pl.DataFrame, layout: Layout) -> bool:
    """Whether a patient's samples stand on several lines, which become one row."""
    return bool(series_in_lines(model, find_sources(model, given.columns, layout)))


def _with_results(frame: Any, results: pl.DataFrame) -> Any:
    results, library = untagged(results), _library(frame)
    if library == "polars":
        return frame.hstack(results)
    if library == "pyarrow":
        table = results.to_arrow()
        for field, column in zip(table.schema, table.columns, strict=True):
            frame = frame.append_column(field, column)
        return frame
    added = results.to_pandas()
    return frame.assign(**{header: added[header].array for header in added.columns})


def as_polars(frame: Any, model: Description, layout: Layout) -> pl.DataFrame:
    """Converts a data frame. Columns that the model has no use for are left empty."""
    library = _library(frame)
    originals = frame.column_names if library == "pyarrow" else frame.columns
    headers = unique_headers([str(header) for header in originals])
    sources = find_sources(model, headers, layout)
    used = {source.header for source in sources.values()}
    if born := BirthDates.find(model, headers, sources, layout, context=["age"]):
        used |= born.headers
    if series_in_lines(model, sources):  # the result is made of every column
        used = set(headers)
    examined = Companions(headers, sources, layout).headers
    examined |= Lookalikes(model, headers, sources, layout).headers | {*age_parts(headers, layout)}
    columns = []
    for position, header in enumerate(headers):
        cells = pl.repeat(None, len(frame), eager=True)
        if header in used or header in examined:
            try:
                cells = _column(frame, library, position)
            except (pa.ArrowException, pl.exceptions.PolarsError, TypeError, ValueError):
                if header in used:  # the library's own message quotes a cell
                    message = f"column {header!r} must hold numbers or text"
                    raise InvalidRequestError("wrong_type", message, header) from None
                cells = pl.repeat("?", len(frame), eager=True)
        columns.append(cells.alias(header))
    return pl.DataFrame(columns)


def _library(frame: Any) -> str:
    for kind in type(frame).__mro__:
        package = kind.__module__.partition(".")[0]
        if package in ("pandas", "polars", "pyarrow") and kind.__name__ in ("DataFrame", "Table"):
            return package
    raise TypeError("a table must be a pandas or polars DataFrame, or an Arrow Table")


def _column(frame: Any, library: str, position: int) -> pl.Series:
    if library != "pandas":
        return pl.Series(frame.to_series(position) if library == "polars" else frame[position])
    cells = frame.iloc[:, position]
    if cells.dtype.kind == "O" or cells.dtype.name.startswith("Sparse"):
        cells = cells if cells.dtype.name.startswith("str") else cells.astype(object)
    # An object column may mix numbers, dates and text, which Arrow cannot hold.
    if cells.dtype == object and not any(map(_is_nested, cells)):
        texts = pl.Series(pl.from_pandas(cells.map(_tagged, na_action="ignore").astype("string")))
        return texts.cast(MIXED) if texts.str.starts_with(TAG).any() else texts
    return pl.Series(pl.from_pandas(cells))


def _is_nested(cell: Any) -> bool:
    return hasattr(cell, "__len__") and not isinstance(cell, str)


def _tagged(cell: Any) -> str:
    return cell if isinstance(cell, str) else f"{TAG}{cell}"
