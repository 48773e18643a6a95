"""Imports an ONNX file, as XGBoost, LightGBM and PyTorch can write."""

from typing import Any

import numpy as np

from nephron import Features, Parameters, Target
from nephron.arrays import Floats
from nephron_fitted.graphs import Graph
from nephron_fitted.matrices import SINGLE_PRECISION, Matrix, parameters
from nephron_fitted.steps import Step, chain, packed


class OnnxModel:
    """A graph that takes one matrix of all the inputs, or each input by its column's name."""

    def __init__(self, content: bytes) -> None:
        self._content, self._graph = content, Graph(content)
        inputs = self._graph.inputs
        self.columns = [each.name for each in inputs] if len(inputs) > 1 else []
        self._texts = [each.type == "tensor(string)" for each in inputs]

    def __str__(self) -> str:
        return "an ONNX model"

    def predict(self, frame: Any, target: Target) -> Floats:
        """Of two outputs, the second is the event's probability."""
        scores = self._scores(frame)
        if scores.shape[1] > (2 if target.years else 1):
            raise ValueError(f"it gives {scores.shape[1]} numbers for each patient")
        return scores[:, -1]

    def convert(self, declared: Parameters, features: Features) -> Parameters:
        matrix, words = Matrix.of(features), {}
        for place, name in enumerate(self.columns):
            if self._texts[place] and (own := matrix.words[place]):
                words[name] = [word if isinstance(word, str) else "" for word in own]
                matrix.words[place] = None
        graph: Step = {"kind": "onnx", "graph": packed(self._content), "words": words}
        last = {"kind": "select", "columns": [self._scores(features.frame[:2]).shape[1] - 1]}
        step = chain(matrix.decoding(), graph, last)
        return parameters(declared, features, step, SINGLE_PRECISION)

    def _scores(self, frame: Any) -> Floats:
        if not self.columns:
            for header in frame.select_dtypes("category"):
                raise ValueError(
                    f"{header!r} is a pandas category, of which LightGBM and XGBoost learn the "
                    "positions and not the values; give the numbers that the graph takes"
                )
            return self._graph.run([frame.to_numpy(float, na_value=np.nan)])
        columns = (frame[[name]] for name in self.columns)
        return self._graph.run(
            [
                column.to_numpy(object, na_value="")
                if is_text
                else column.to_numpy(float, na_value=np.nan)
                for column, is_text in zip(columns, self._texts, strict=True)
            ]
        )
