"""Runs an ONNX graph, once it is known to hold only arithmetic on its own data."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from nephron import UnusableVersionError
from nephron.arrays import Floats
from nephron_fitted.steps import Run, unpacked

_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
_REFUSED = {
    **dict.fromkeys(("Loop", "Scan", "If", "SequenceMap"), "runs a program of its own"),
    **dict.fromkeys(
        ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"), "is random"
    ),
    **dict.fromkeys(("Multinomial", "Bernoulli"), "is random"),
    "TopK": "finds neighbours among patients' rows, which a version may not hold",
}


def read_graph(content: bytes) -> onnx.ModelProto:
    """Parses a graph. Raises ValueError for one that refers to outside data, or may not end."""
    try:
        model = onnx.load_model_from_string(content)
    except Exception:
        raise ValueError("it is not an ONNX file") from None
    for part in _parts(model):
        if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location):
            raise ValueError("it refers to data outside the file; save it as one file")
        if isinstance(part, onnx.NodeProto):
            why = _REFUSED.get(part.op_type, "")
            if part.domain not in _DOMAINS:
                why = "is not a standard operator"
            if any(key.name == "support_vectors" for key in part.attribute):
                why = "holds patients' rows, which a version may not"
            if why:
                raise ValueError(f"its operator {part.op_type[:60]} {why}")
    return model


def _parts(message: Any) -> Iterator[Any]:
    """Every message within this one, at any depth."""
    yield message
    for field, value in message.ListFields():
        for inner in (value if field.is_repeated else [value]) if field.message_type else ():
            yield from _parts(inner)


class Graph:
    """A graph that is ready to run on columns. Raises ValueError for one that cannot."""

    def __init__(self, content: bytes) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it reports usage otherwise
        try:
            import onnxruntime
        except ModuleNotFoundError:
            message = "this model needs onnxruntime, which has no build for this Python"
            raise UnusableVersionError("not_installed", message) from None
        model, options = read_graph(content), onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4  # its log may quote values
        try:
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:
            raise ValueError(f"ONNX Runtime cannot load it: {error}") from None
        types = {each.name: each.type.tensor_type.elem_type for each in model.graph.input}
        self.inputs = self._session.get_inputs()
        self._types = [onnx.helper.tensor_dtype_to_np_dtype(types[i.name]) for i in self.inputs]
        # A classifier gives its label first, and then the probabilities.
        scores = [o for o in self._session.get_outputs() if "float" in o.type or "double" in o.type]
        if len(scores) != 1:
            raise ValueError(f"it must have one output of real numbers, and has {len(scores)}")
        self._output = [scores[0].name]
        self._one_at_a_time = any(each.shape[:1] == [1] for each in self.inputs)

    def run(self, tensors: Sequence[Any]) -> Floats:
        """The output for one matrix of patients for each of `inputs`, with a row for each."""
        if self._one_at_a_time and (size := len(tensors[0])) > 1:
            rows = [self.run([each[n : n + 1] for each in tensors]) for n in range(size)]
            return np.concatenate(rows)
        feed = {
            wanted.name: np.asarray(tensor[:, 0] if len(wanted.shape) == 1 else tensor, dtype)
            for wanted, dtype, tensor in zip(self.inputs, self._types, tensors, strict=True)
        }
        (output,) = self._session.run(self._output, feed)
        if isinstance(output, list):  # a dictionary for each patient, by class
            output = [[row[key] for key in sorted(row)] for row in output]
        scores = np.array(output, float).reshape(len(tensors[0]), -1)
        for dtype, tensor in zip(self._types, tensors, strict=True):
            if dtype.kind in "iub":  # which cannot hold a missing value, and so got some number
                scores[np.isnan(tensor).any(axis=1)] = np.nan
        return scores


def graph_runner(graph: str, words: Mapping[str, Sequence[str]] | None = None) -> Run:
    """A graph takes one matrix, or one input for each column. `words` are for those of text."""
    loaded = Graph(unpacked(graph))
    if len(loaded.inputs) == 1 and not words:
        return lambda values: loaded.run([values])
    texts = [np.array((words or {}).get(each.name, ()), object) for each in loaded.inputs]

    def run(values: Floats) -> Floats:
        columns = np.split(values, len(texts), axis=1)
        return loaded.run(
            [
                own[np.fmin(column, len(own) - 1).astype(np.intp)] if len(own) else column
                for own, column in zip(texts, columns, strict=True)
            ]
        )

    return run
