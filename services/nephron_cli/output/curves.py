"""Plots each output that is a series in time.

`X_low` and `X_high` are the band around the line `X`, and `X_measured` are points on it.
"""

from collections.abc import Iterable

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nephron.contract.spec import Field
from nephron.errors import InvalidRequestError
from nephron.lab.quoting import printable
from nephron.protocol.description import Description
from nephron.tables.headers import header_for
from nephron.tables.layout import Layout
from nephron.tables.mixed import TAG
from nephron.tables.scoring import Scored
from nephron.tables.sources import PATIENT_ID, headers_of

_MAX_CURVES = 10  # as many as there are colours
_MAX_ROWS = 64  # that are searched for them
_TIME_UNITS = ("s", "min", "h", "d", "wk", "mo", "a")
_ENDS = ("_low", "_high")
_MEASURED = "_measured"
_MARKS = "os^Dv"  # of the samples, for each of a patient's curves in turn
_LONGEST_ID = 40  # characters


def options_to_plot(model: Description) -> dict[str, str]:
    """The yes-or-no options that bring the curves into the results."""
    flags = {option.name for option in model.options if "yes" in option.values}
    return {series.when: "yes" for series in _time_series(model) if series.when in flags}


def plot(model: Description, chunks: Iterable[Scored], layout: Layout) -> Figure | None:
    """The first patients who have curves, with a panel for each quantity. None if nobody has."""
    first, identifiers = pl.DataFrame(), []
    for chunk in chunks:
        first = pl.concat([first, chunk.results.head(_MAX_ROWS)], how="diagonal")
        identifiers += _identifiers(chunk.patients.head(_MAX_ROWS), layout)
        if first.height >= _MAX_ROWS:
            break
    # A result whose name was taken has the model's name in front.
    named = {cells.name.replace(f"{model.name}_", ""): cells for cells in first}
    panels = []
    for series in (s for s in _time_series(model) if s.name in named):
        cells = named[series.name]
        if rows := (cells.list.len() > 0).arg_true().head(_MAX_CURVES).to_list():
            curves = {_label(row, identifiers[row]): cells[row].struct.unnest() for row in rows}
            panels += [(series, line, curves) for line in _lines(series)]
    if not panels:
        return None
    figure = Figure(figsize=(9, 1 + 3.2 * len(panels)), layout="constrained")
    for position, panel in enumerate(panels, 1):
        _draw(figure.add_subplot(len(panels), 1, position), *panel)
    figure.suptitle(f"{model.name}@{model.version}".removesuffix("@") + f" ({model.evidence})")
    return figure


def _identifiers(patients: pl.DataFrame, layout: Layout) -> list[str]:
    """Each row's patient_id, or "" where it has none, or several columns could hold it."""
    headers = headers_of(PATIENT_ID, patients.columns, layout)
    cells = patients[headers[0]] if len(headers) == 1 else [None] * patients.height
    texts = ("" if cell is None else str(cell).removeprefix(TAG) for cell in cells)
    return [printable(text).strip() for text in texts]


def _label(row: int, identifier: str) -> str:
    """The row comes first, as it is unique where an identifier is repeated or cut short."""
    if len(identifier) > _LONGEST_ID:
        identifier = identifier[:_LONGEST_ID] + "..."
    return f"row {row + 1}: {identifier}" if identifier else f"row {row + 1}"


def _time_series(model: Description) -> list[Field]:
    series = [output for output in model.outputs if output.fields]
    if not (timed := [s for s in series if s.fields[0].unit in _TIME_UNITS]):
        message = f"{model.name} has no output over time, so there is nothing to plot"
        raise InvalidRequestError("nothing_to_plot", message)
    return timed


def _lines(series: Field) -> list[Field]:
    numbers = [field for field in series.fields[1:] if field.quantity]
    names = {field.name for field in numbers}
    ends = {name + end for name in names if {name + e for e in _ENDS} <= names for end in _ENDS}
    points = {name + _MEASURED for name in names}
    return [field for field in numbers if field.name not in ends | points]


def _draw(axes: Axes, series: Field, line: Field, curves: dict[str, pl.DataFrame]) -> None:
    headers = {field.name: header_for(field) for field in series.fields}
    time, level = header_for(series.fields[0]), header_for(line)
    band = [headers[line.name + end] for end in _ENDS if line.name + end in headers]
    measured = headers.get(line.name + _MEASURED)
    words = [field.name for field in series.fields if not field.quantity]
    for colour, (patient, samples) in enumerate(curves.items()):
        # A word, such as a session's name, tells one patient's curves apart.
        for part, own in enumerate(samples.partition_by(words) if words else [samples]):
            label = patient if part == 0 else None
            axes.plot(own[time], own[level], color=f"C{colour}", label=label)
            if len(band) == len(_ENDS):
                low, high = (own[header].to_numpy() for header in band)
                axes.fill_between(own[time], low, high, color=f"C{colour}", alpha=0.2, linewidth=0)
            if measured:
                taken, mark = own.drop_nulls(measured), _MARKS[part % len(_MARKS)]
                axes.scatter(taken[time], taken[measured], 24, f"C{colour}", marker=mark, zorder=3)
    title = f"{line.description}. Points are measured" if measured else line.description
    axes.set(xlabel=time, ylabel=level, title=title)
    axes.grid(alpha=0.3)
    for text in axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False).get_texts():
        text.set_parse_math(False)  # an identifier may hold dollar signs
