"""`nephron score`: from arguments to a written table and an exit status."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from nephron import Client
from nephron.lab.formats import is_lab_input
from nephron.local_models import LocalModels
from nephron.tables.formats.reading import open_table
from nephron.tables.layout import Layout
from nephron.tables.scoring import TableScorer
from nephron.tables.sources import names_taken
from nephron_cli.commands.arguments import pairs
from nephron_cli.output.results import Output, Results

_USAGE = "give one table, files of lab messages, or NAME=VALUE pairs with quotes around any space"


class Given:
    """The patients that a command names: a table, values, or both."""

    def __init__(self, given: Sequence[str], table: dict[str, Any]) -> None:
        files = [a for a in given if "=" not in a or Path(a).exists()]
        self.layout = Layout(values=pairs(a for a in given if a not in files), **table)
        self.paths = list(map(Path, files))
        self.is_lab = any(map(is_lab_input, self.paths))
        if len(files) > 1 and not (self.is_lab and all(path.exists() for path in self.paths)):
            raise click.UsageError(_USAGE)

    def __bool__(self) -> bool:
        return bool(self.paths or self.layout.values)

    def score(self, scorer: TableScorer) -> Results:
        layout = self.layout.narrowed(names_taken(scorer.model))
        if not self.paths:
            return Results(scorer.model, iter([scorer.score_values(layout)]), 1, typed=True)
        file = open_table(self.paths[0], scorer.model, layout)
        chunks = scorer.score(file.frames, file.layout)
        return Results(
            scorer.model, chunks, file.estimated_rows, style=file.style, layout=file.layout
        )


def run_score(
    models: Client | LocalModels,
    model: str,
    options: dict[str, str],
    output: dict[str, Any],
    site_map: Path | None,
    **source: Any,
) -> int:
    if not (given := Given(**source)):
        raise click.UsageError(_USAGE)
    out = Output(given.paths, **output)
    if given.is_lab:
        from nephron_cli.score_lab import LabScoring

        lab = LabScoring(given.paths, site_map, given.layout, out.form == "fhir")
        status = out.write(lambda chosen: lab.score(models.table_scorer(model, chosen)), options)
        return max(status, lab.report())
    if site_map:
        raise click.UsageError(
            "--map is for HL7 v2 or FHIR input, which starts with MSH or a JSON resource, "
            "and this does not; for a table, see --column"
        )
    return out.write(lambda chosen: given.score(models.table_scorer(model, chosen)), options)
