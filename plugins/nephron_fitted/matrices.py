"""What one step of a model is given, while the model is being converted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from nephron import Features, Parameters
from nephron.arrays import Floats
from nephron_fitted.steps import Step, chain

SINGLE_PRECISION = 1e-5  # how far float32 arithmetic may differ between processors and batches


@dataclass(frozen=True)
class Matrix:
    """Trial patients, both as the original step gets them and as the converted one does.

    original: a data frame or an array.
    values: as `steps` describes them.
    words: for a category's column, the original's value for each word and then for none.
    """

    original: Any
    values: Floats
    words: list[list[Any] | None]

    @classmethod
    def of(cls, features: Features) -> Self:
        columns, words = [], list[list[Any] | None]()
        for name, (_, cells) in zip(features.inputs, features.frame.items(), strict=True):
            if own := list(features.codes.get(name, {}).values()):
                cells = cells.astype(object).map({value: n for n, value in enumerate(own)})
            columns.append(cells.to_numpy(float, na_value=np.nan))
            words.append([*own, np.nan] if own else None)
        return cls(features.frame, np.column_stack(columns), words)

    @classmethod
    def numeric(cls, original: Any) -> Self:
        values = dense(original).astype(float)
        return cls(original, values, [None] * values.shape[1])

    def select(self, columns: Sequence[int]) -> tuple[Step, "Matrix"]:
        frame, chosen = self.original, list(columns)
        original = frame.iloc[:, chosen] if isinstance(frame, pd.DataFrame) else frame[:, chosen]
        kept = Matrix(original, self.values[:, chosen], [self.words[n] for n in chosen])
        return {"kind": "select", "columns": chosen}, kept

    def decoding(self) -> Step:
        """The step that turns categories into the numbers that the original step gets."""
        if any(isinstance(word, str) for own in self.words for word in own or ()):
            raise ValueError("it takes numbers, and is given words")
        tables = [own and [None if pd.isna(n) else float(n) for n in own] for own in self.words]
        return {"kind": "decode", "tables": tables} if any(tables) else chain()

    def relabelled(self, output: Any) -> tuple[Step, "Matrix"]:
        """Tabulates a step each of whose outputs follows from one category, as an encoder's do."""
        sources, words = [], list[list[Any] | None]()
        positions = [
            np.fmin(column, len(own or ()) - 1).astype(np.intp)
            for column, own in zip(self.values.T, self.words, strict=True)
        ]
        for cells in dense(output).T:
            found, distinct = pd.factorize(cells, use_na_sentinel=False)
            for source, own in enumerate(self.words):
                table = np.full(len(own or ()), -1)
                table[positions[source]] = found
                if (table[positions[source]] == found).all():
                    sources.append(source)
                    words.append([distinct[n] if n >= 0 else np.nan for n in table])
                    break
            else:
                raise ValueError("it mixes several categories in one column")
        step, chosen = self.select(sources)
        return step, Matrix(output, chosen.values, words)


def parameters(
    declared: Parameters, features: Features, step: Step, tolerance: float
) -> Parameters:
    """A version's parameters, with the inputs that the original was given in single precision."""
    dtypes = zip(features.inputs, features.frame.dtypes, strict=True)
    single = [name for name, dtype in dtypes if str(dtype).lower() == "float32"]
    return {**declared, "single": single, "step": step, "tolerance": tolerance}


def dense(table: Any) -> Any:
    """A data frame or a sparse matrix as an array of rows."""
    if isinstance(table, pd.DataFrame):
        return table.astype(object).to_numpy(na_value=np.nan)
    array = np.asarray(table.toarray() if hasattr(table, "toarray") else table)
    return array.reshape(len(array), -1)
