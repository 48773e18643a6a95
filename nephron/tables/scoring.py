"""Scores a table in chunks, wherever the model runs, and adds the results as columns."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from nephron.contract.columns import Column, Columns, Labels, slice_columns, spans
from nephron.contract.refusals import Refusals
from nephron.engine.limits import SLOW_CHUNK
from nephron.engine.scorer import Batch, Scorer
from nephron.engine.version import Model, Version
from nephron.errors import TooLargeError
from nephron.protocol.description import Description, describe
from nephron.rows import Row, row_of
from nephron.runtime.cluster import Cluster
from nephron.runtime.parallel import ahead, in_order
from nephron.tables.birth_dates import BirthDates
from nephron.tables.cells import write_labels, write_output
from nephron.tables.headers import name_of
from nephron.tables.layout import Layout
from nephron.tables.parts import Part, read_parts, without_dates
from nephron.tables.sources import find_sources

CHUNK_ROWS = 50_000

# The answers may come in pieces, in order.
ScoreColumns: TypeAlias = Callable[[Columns, int], Iterable[Batch]]


@dataclass(frozen=True)
class Scored:
    """One chunk of a table, with its results."""

    patients: pl.DataFrame  # the input's own columns
    results: pl.DataFrame
    refusals: Refusals

    @property
    def table(self) -> pl.DataFrame:
        return pl.DataFrame([*self.patients, *self.results])


@dataclass(frozen=True)
class _Chunk:
    patients: pl.DataFrame
    columns: Columns
    refusals: Refusals  # by the table itself

    def split(self, size: int) -> Iterator["_Chunk"]:
        for rows in list(spans(range(len(self.patients)), size)) or [range(0)]:
            patients, refusals = self.rows(rows)
            yield _Chunk(patients, slice_columns(self.columns, rows), refusals)

    def rows(self, rows: range) -> tuple[pl.DataFrame, Refusals]:
        refusals = Refusals(len(rows))
        for refusal, own in self.refusals.groups():
            refusals.add(own[(own >= rows.start) & (own < rows.stop)] - rows.start, refusal)
        return self.patients.slice(rows.start, len(rows)), refusals


@dataclass(frozen=True)
class TableScorer:
    """Scores a table chunk by chunk, with one version and one set of options."""

    model: Description
    score_columns: ScoreColumns
    at_once: int = 1  # chunks
    prefix: str = ""  # of every result's header

    @classmethod
    def local(
        cls, model: Model, options: Mapping[str, Any], cluster: Cluster | None = None
    ) -> "TableScorer":
        """Scores in this process, or sends each chunk to a worker of the cluster."""
        chosen = model.scorer.read_options(row_of(options))
        described = describe(model).under(options)
        if cluster is None:
            return cls(described, partial(_score, model.scorer, chosen))
        work = partial(cluster.call, _score_on_worker, model.version, chosen)
        return cls(described, work, cluster.width)

    @property
    def origin(self) -> dict[str, str]:
        """What every row says of where its results come from."""
        model = self.model
        return {"model": f"{model.name}@{model.version}", "evidence": model.evidence}

    def score_values(self, layout: Layout) -> Scored:
        """The one patient that the layout's values describe."""
        find_sources(self.model, [], layout)
        nothing = {f.name: Column(np.array([np.nan])) for f in self.model.inputs if not f.series}
        born = BirthDates.find(self.model, [], {}, layout)
        blank = pl.DataFrame({"": [None]})
        part = Part(self.model, {}, without_dates(layout, self.model), blank, born=born)
        columns, refusals = part.read()
        (answers,) = self.score_columns(nothing | columns, 1)
        given = pl.DataFrame({name: [value] for name, value in layout.values.items()})
        return self.beside(given, answers.also(refusals))

    def score(self, frames: Iterable[pl.DataFrame], layout: Layout) -> Iterator[Scored]:
        """Scores the parts of one table, in order."""
        parts = read_parts(self.model, frames, layout)
        cut = (own for part in parts for own in part.split(CHUNK_ROWS))
        chunks = ahead(_Chunk(part.patients, *part.read()) for part in cut)
        if self.model.slow:  # cut after reading, as a column's cells settle each other's meaning
            chunks = (piece for chunk in chunks for piece in chunk.split(SLOW_CHUNK))
        scored: Iterable[Iterable[Scored]] = map(self._score_chunk, chunks)
        if self.at_once > 1:
            scored = in_order(list, scored, self.at_once)
        for pieces in scored:
            yield from pieces

    def _score_chunk(self, chunk: _Chunk) -> Iterator[Scored]:
        done, size = 0, len(chunk.patients)
        try:
            for answers in self.score_columns(chunk.columns, size):
                patients, refusals = chunk.rows(range(done, done + answers.refusals.size))
                done += len(patients)
                yield self.beside(patients, answers.also(refusals))
        except TooLargeError:
            if done or size <= 1:
                raise
            for half in chunk.split(size // 2):
                yield from self._score_chunk(half)

    def beside(self, patients: pl.DataFrame, answers: Batch) -> Scored:
        """Puts the answers beside the patients, under headers that are free."""
        model, outputs, refusals = self.model, answers.spread(), answers.refusals
        everyone = np.zeros(refusals.size, np.int8)
        labels = {
            "status": Labels(["refused" if c else "ok" for c in refusals.causes], refusals.codes),
            "reason": Labels([str(cause or "") for cause in refusals.causes], refusals.codes),
            **{header: Labels([text], everyone) for header, text in self.origin.items()},
        }
        results = [write_output(outputs[f.name], f) for f in model.outputs if f.name in outputs]
        results += [write_labels(header, texts) for header, texts in labels.items()]
        taken = set(map(name_of, patients.columns))
        named = [r.alias(_free_header(self.prefix + r.name, model.name, taken)) for r in results]
        return Scored(patients, pl.DataFrame(named), refusals)


def _score(scorer: Scorer, options: Row, columns: Columns, size: int) -> list[Batch]:
    scorer.shape.check_columns(columns)
    return [scorer.score(columns, size, options)]


_loaded_on_worker: dict[str, Scorer] = {}


def _score_on_worker(version: Version, options: Row, columns: Columns, size: int) -> list[Batch]:
    """Scores on a Dask worker. Loading replays the golden cases, which checks its plugin."""
    if version.digest not in _loaded_on_worker:
        _loaded_on_worker[version.digest] = version.load()
    return _score(_loaded_on_worker[version.digest], options, columns, size)


def _free_header(header: str, prefix: str, taken: set[str]) -> str:
    while name_of(header) in taken:
        header = f"{prefix}_{header}"
    return header
