"""Writes scored or simulated chunks: the table, its plot, progress, and the count of refusals."""

import io
import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import IO, TYPE_CHECKING

import click
import polars as pl
from rich.console import Console
from rich.progress import Progress

from nephron import Refusal
from nephron.protocol.description import Description
from nephron.runtime.atomic import no_wider_than, whole_stream
from nephron.tables.formats.csv_escaping import FormulaGuard
from nephron.tables.formats.parquet import write_parquet
from nephron.tables.formats.writing import (
    CsvStyle,
    flatten,
    write_csv,
    write_json,
    write_json_lines,
)
from nephron.tables.layout import Layout
from nephron.tables.scoring import Scored
from nephron_cli.commands.arguments import check_output
from nephron_cli.output.display import console, grid

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Writer = Callable[[Iterator[pl.DataFrame], IO[bytes]], None]

_SCREEN_ROWS = 50
_SUFFIXES = {f".{form}": form for form in ("csv", "tsv", "xlsx", "json", "jsonl", "parquet")}
_SUFFIXES |= {".pq": "parquet", ".ndjson": "jsonl"}


@dataclass(frozen=True)
class Results:
    """A run's chunks, and how to write their numbers."""

    model: Description
    chunks: Iterator[Scored]
    expected_rows: int
    typed: bool = False  # whether this is one patient from the command line
    style: CsvStyle = field(default_factory=CsvStyle)
    layout: Layout = field(default_factory=Layout)  # says which column identifies a patient
    writers: Mapping[str, Writer] = field(default_factory=dict)  # forms that only these have


Run = Callable[[dict[str, str]], Results]  # with these options


@dataclass(frozen=True)
class Output:
    """Where results go, and in what format. Raises `click.UsageError` before any work is done."""

    sources: Sequence[Path]  # the inputs, whose permissions the output keeps within
    path: Path | None = None
    form: str | None = None
    plot: Path | None = None
    verbatim: bool = False

    def __post_init__(self) -> None:
        if self.path and not self.form and self.path.suffix.lower() not in _SUFFIXES:
            raise click.UsageError(f"name the output {', '.join(_SUFFIXES)}, or give --format")
        if self.plot and self.plot.suffix.lower() != ".png":
            raise click.UsageError("name the plot .png")
        for written, source in product((self.path, self.plot), (None, *self.sources)):
            check_output(written, source)

    def write(self, run: Run, options: dict[str, str]) -> int:
        """Runs with these options, writes the results, and returns the exit status."""
        results = run(options)
        figure = _figure(run, results.model, options) if self.plot else None
        few = sys.stdout.isatty() and results.expected_rows <= _SCREEN_ROWS
        usual = "table" if results.typed or few else "csv"
        form = self.form or (_SUFFIXES[self.path.suffix.lower()] if self.path else usual)
        guard = None if self.verbatim else FormulaGuard()
        writers: dict[str, Writer] = {
            "csv": partial(write_csv, results.style, guard),
            "tsv": partial(write_csv, CsvStyle("\t", results.style.decimal_comma), guard),
            "xlsx": partial(_write_xlsx, results.expected_rows),
            "json": write_json,
            "jsonl": write_json_lines,
            "parquet": write_parquet,
            "table": _write_table,
            **results.writers,
        }
        if form not in writers:
            raise click.UsageError(f"--format {form} needs a file of HL7 v2 or FHIR results")
        tally: Counter[Refusal] = Counter()
        with _exiting_on_sigterm(), _destination(self.path, self.sources) as destination:
            writers[form](self._counted(results, tally), destination)
            if self.plot and figure:
                with _destination(self.plot, self.sources) as image:
                    figure.savefig(image, format="png", dpi=120)
        if self.plot and not figure:
            click.echo(f"the first patients have no curve: {self.plot} is not written", err=True)
        if guard and guard.guarded:
            message = "cells that a spreadsheet would run as formulas now start with an apostrophe"
            click.echo(f"{guard.guarded:,} {message}; --verbatim keeps them", err=True)
        if tally.total() and not results.typed:
            click.echo(f"{tally.total():,} refused:", err=True)
            for refusal, count in tally.most_common():
                click.echo(f"{count:>9,}  {refusal}", err=True)
        return 1 if tally.total() else 0

    def _counted(self, results: Results, tally: Counter[Refusal]) -> Iterator[pl.DataFrame]:
        errors = Console(stderr=True)
        # Rows and a bar on one screen would overwrite each other.
        shared = self.path is None and sys.stdout.isatty()
        hidden = results.typed or shared or not errors.is_terminal
        with Progress(console=errors, disable=hidden, transient=True, redirect_stdout=False) as bar:
            doing = "scoring" if results.model.version else "simulating"
            task = bar.add_task(doing, total=results.expected_rows)
            for chunk in results.chunks:
                tally.update({refusal: len(rows) for refusal, rows in chunk.refusals.groups()})
                bar.advance(task, chunk.refusals.size)
                yield chunk.table


def _figure(run: Run, model: Description, options: dict[str, str]) -> "Figure | None":
    """Plots from a short second run, so that the table need not hold everyone's curves."""
    from nephron_cli.output.curves import options_to_plot, plot

    results = run(options | options_to_plot(model))
    return plot(results.model, results.chunks, results.layout)


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Turns SIGTERM into an exit, so that the draft of a file is removed."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _destination(output: Path | None, sources: Sequence[Path] = ()) -> Iterator[IO[bytes]]:
    if output is None:
        try:
            yield sys.stdout.buffer
        except OSError as error:
            if "Broken pipe" in str(error):  # polars raises it with no number
                raise BrokenPipeError from None
            raise
        sys.stdout.buffer.flush()
    elif output.exists() and not output.is_file():  # a device or a pipe must not be replaced
        with output.open("wb") as file:
            yield file
    else:
        output = output.resolve()
        with whole_stream(output, no_wider_than(sources, output.parent)) as file:
            yield file


def _write_xlsx(expected_rows: int, frames: Iterator[pl.DataFrame], file: IO[bytes]) -> None:
    from nephron.tables.formats.workbook_writing import write_xlsx

    write_xlsx(frames, file, expected_rows)


def _write_table(frames: Iterator[pl.DataFrame], file: IO[bytes]) -> None:
    frame = flatten(pl.concat(frames))
    text = io.TextIOWrapper(file, sys.stdout.encoding, "replace")
    if frame.height == 1:
        cells = frame.row(0, named=True).items()
        filled = ((name, value) for name, value in cells if value is not None)
        console(text).print(grid(("", ""), filled))
    else:
        console(text).print(grid(frame.columns, frame.iter_rows()))
    text.detach()
