"""Turns one line per sample into one row per patient."""

from collections.abc import Mapping

import polars as pl

from nephron.contract.spec import Field
from nephron.engine.intake import first_lacking
from nephron.errors import InvalidRequestError
from nephron.protocol.description import Description
from nephron.tables.layout import Layout
from nephron.tables.mixed import TAG
from nephron.tables.sources import PATIENT_ID, Source, find_header


def series_in_lines(model: Description, sources: Mapping[str, Source]) -> list[Field]:
    """The series whose samples stand on lines of their own."""
    return [
        series
        for series in model.inputs
        if series.name not in sources
        and any(f.name in sources for f in series.fields)
        and not first_lacking(series.fields, sources)
    ]


def group_lines(
    lines: pl.DataFrame, model: Description, sources: Mapping[str, Source], layout: Layout
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """For each patient: the columns that describe them, their series, and which of their
    single inputs differ between lines. Other columns that differ are left out."""
    key = find_header(PATIENT_ID, lines.columns, layout)
    if key is None or not lines.select(_filled(key).all()).item():
        message = "every line needs a patient_id, which says whose sample it is"
        raise InvalidRequestError("missing_column", message, PATIENT_ID.name)
    identity = _text(key).alias("\0patient")
    groups = lines.group_by(identity, maintain_order=True)

    series, of_samples = [], set()
    for field in series_in_lines(model, sources):
        own = [sources[inner.name] for inner in field.fields if inner.name in sources]
        headers = list(dict.fromkeys(h for source in own for h in source.headers))
        is_sample = pl.any_horizontal(_filled(source.header) for source in own)
        series.append(pl.struct(map(_column, headers)).filter(is_sample).alias(field.name))
        of_samples.update(headers)

    rest = [header for header in lines.columns if header not in of_samples]
    given = {header: _column(header).filter(_filled(header)) for header in rest}
    differs = groups.agg(_text(header).filter(_filled(header)).n_unique() > 1 for header in rest)
    inputs = {h: name for name, s in sources.items() for h in s.headers if h in given}
    kept = [h for h in rest if h == key or h in inputs or not differs[h].any()]
    conflicts = {
        name: pl.any_horizontal(_column(h) for h in inputs if inputs[h] == name)
        for name in inputs.values()
    }
    return (
        groups.agg(given[header].first() for header in kept).drop("\0patient"),
        groups.agg(series).drop("\0patient"),
        differs.select(**conflicts),
    )


def _column(header: str) -> pl.Expr:
    return pl.selectors.by_name(header).as_expr()


def _text(header: str) -> pl.Expr:
    return (
        _column(header).cast(pl.String).str.strip_prefix(TAG).str.strip_chars().str.normalize("NFC")
    )


def _filled(header: str) -> pl.Expr:
    return _text(header).fill_null("") != ""
