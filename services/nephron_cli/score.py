"""`nephron score`: from arguments to a written table and an exit status."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from nephron import Client
from nephron.tables.headers import Layout
from nephron.tables.reading import open_table
from nephron.tables.scoring import TableScorer
from nephron_cli.commands.arguments import pairs
from nephron_cli.models import LocalModels
from nephron_cli.output import Output, Results

_USAGE = "give one FILE, or NAME=VALUE pairs with quotes around any space"


class Given:
    """The patients that a command names: a table, values, or both."""

    def __init__(
        self,
        given: Sequence[str],
        units: dict[str, str],
        columns: dict[str, str],
        decimal: str | None,
        encoding: str | None,
        **reading: Any,
    ) -> None:
        files = [a for a in given if "=" not in a or Path(a).exists()]
        self.layout = Layout(
            columns, units, pairs(a for a in given if a not in files), decimal or "", **reading
        )
        if len(files) > 1:
            raise click.UsageError(_USAGE)
        self.source, self._encoding = Path(files[0]) if files else None, encoding

    def __bool__(self) -> bool:
        return bool(self.source or self.layout.values)

    def score(self, scorer: TableScorer) -> Results:
        if self.source is None:
            return Results(scorer.model, iter([scorer.score_values(self.layout)]), 1, typed=True)
        file = open_table(self.source, scorer.model, self.layout, self._encoding)
        chunks = scorer.score(file.frames, file.layout)
        return Results(
            scorer.model, chunks, file.estimated_rows, False, file.separator, file.decimal_comma
        )


def run_score(
    models: Client | LocalModels,
    model: str,
    options: dict[str, str],
    form: str | None,
    output: Path | None,
    plot: Path | None,
    verbatim: bool,
    **table: Any,
) -> int:
    if not (given := Given(**table)):
        raise click.UsageError(_USAGE)
    out = Output(output, form, plot, given.source, verbatim)
    return out.write(lambda chosen: given.score(models.table_scorer(model, chosen)), options)
