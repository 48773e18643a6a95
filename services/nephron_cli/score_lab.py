"""`nephron score` for files of HL7 v2 messages or FHIR resources: one row for each specimen."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import click
import numpy as np
import polars as pl

from nephron.contract.refusals import Refusals
from nephron.engine.limits import SLOW_CHUNK
from nephron.engine.scorer import Batch
from nephron.errors import InvalidRequestError, Refusal
from nephron.lab.fhir.writing import Answer, bundle
from nephron.lab.file_selection import select_all
from nephron.lab.files import read_lab_files
from nephron.lab.findings import findings
from nephron.lab.quoting import printable
from nephron.lab.selection import Selection, State
from nephron.lab.site_map import SiteMap
from nephron.lab.specimens import PRODUCTION, Specimen
from nephron.protocol.description import Description
from nephron.rows import plain, row_of, stack
from nephron.tables.layout import Layout
from nephron.tables.scoring import Scored, TableScorer
from nephron_cli.output.results import Results

_CHUNK = 2000

Chosen = tuple[Specimen, Selection]


class LabScoring:
    """Reads the files once, scores their specimens, and reports what got no row."""

    def __init__(
        self, paths: Sequence[Path], site_map: Path | None, layout: Layout, fhir: bool
    ) -> None:
        if layout != Layout(layout.columns, values=layout.values, encoding=layout.encoding):
            raise click.UsageError("that option is for tables; for lab messages, see --map")
        site = SiteMap.load(site_map) if site_map else SiteMap()
        named = {code: name for name, code in layout.columns.items()}
        self._site = site.model_copy(update={"codes": site.codes | named})
        self._paths, self._values, self._as_fhir = paths, layout.values, fhir
        self._file = read_lab_files(paths, layout.encoding, site.encoding)
        self._unused: Counter[str] = Counter()

    def score(self, scorer: TableScorer) -> Results:
        model, answers = scorer.model, list[Answer]()
        if self._as_fhir:
            findings(model)  # fails now if they cannot be written
        chosen = self._select(model)

        def write_fhir(frames: Iterator[pl.DataFrame], file: IO[bytes]) -> None:
            for _ in frames:  # which scores them
                pass
            file.write(json.dumps(bundle(model, answers, self._site), indent=2).encode() + b"\n")

        chunks = _score(scorer, chosen, answers if self._as_fhir else None)
        return Results(model, chunks, len(chosen), writers={"fhir": write_fhir})

    def report(self) -> int:
        """Says what got no row, and returns the exit status for that."""
        groups = {
            "unreadable or incomplete": self._file.faults,
            "with no row of their own": self._file.passed_over + self._unused,
        }
        for title, tally in groups.items():
            if tally:
                click.echo(f"{tally.total():,} {title}:", err=True)
            for cause, count in tally.most_common():
                click.echo(f"{count:>9,}  {cause}", err=True)
        return 1 if self._file.faults else 0

    def _select(self, model: Description) -> list[Chosen]:
        if any(field.required and field.series for field in model.inputs):
            message = f"{model.name} takes a series of samples, which lab messages cannot give"
            raise InvalidRequestError("wrong_type", message)
        specimens = self._file.specimens
        selections = select_all(model, specimens, self._site, self._values)
        chosen, self._unused = [], Counter()
        for specimen, selection in zip(specimens, selections, strict=True):
            # A FHIR record holds much that was never a specimen, such as every weighing.
            if self._file.is_fhir and selection.refusal and selection.refusal.reason == "no_test":
                self._unused[f"a time at which {selection.refusal.message}"] += 1
            else:
                chosen.append((specimen, selection))
        if not chosen:
            self.report()
            name = self._paths[0].name if len(self._paths) == 1 else "the input"
            message = f"{name} holds no result that {model.name} takes"
            raise InvalidRequestError("unreadable_file", message)
        return chosen


def _score(
    scorer: TableScorer, chosen: list[Chosen], kept: list[Answer] | None
) -> Iterator[Scored]:
    model = scorer.model
    nothing = {field.name: None for field in model.inputs if not field.series}
    shown = [name for name in nothing if any(name in own.inputs for _, own in chosen)]
    size = SLOW_CHUNK if model.slow else _CHUNK
    for start in range(0, len(chosen), size):
        chunk = chosen[start : start + size]
        refusals = Refusals(len(chunk))
        for row, (_, selection) in enumerate(chunk):
            if selection.refusal:
                refusals.add(np.array([row]), selection.refusal)
        columns = stack([row_of(nothing | selection.inputs) for _, selection in chunk])
        answers = Batch.joined(list(scorer.score_columns(columns, len(chunk)))).also(refusals)
        if kept is not None:
            outputs = (o if isinstance(o, Refusal) else plain(o) for o in answers.outcomes())
            kept += (Answer(*own, output) for own, output in zip(chunk, outputs, strict=True))
        cells = [_cells(specimen, selection, shown) for specimen, selection in chunk]
        yield scorer.beside(pl.DataFrame(cells, dict.fromkeys(cells[0], pl.String)), answers)


def _cells(specimen: Specimen, selection: Selection, inputs: list[str]) -> dict[str, str | None]:
    orders = dict.fromkeys(result.order for result in selection.basis or specimen.results)
    corrected = ["corrected"] if selection.corrected and selection.state is State.READY else []
    unreal = [] if specimen.mode == PRODUCTION else ["test message"]
    cells = {
        "patient_id": "".join(first.value for first in specimen.patient.identifiers[:1]),
        "collected": specimen.collected,
        "order": " ".join(orders).strip(),
        **{name: _written(selection.inputs.get(name, "")) for name in inputs},
        "notes": "; ".join([*unreal, *corrected, *selection.notes]),
    }
    return {header: printable(text) or None for header, text in cells.items()}


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return f"{value['number']} {value['unit']}"
    return f"{value:g}" if isinstance(value, float) else str(value)
