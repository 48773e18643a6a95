"""A fitted model as data: steps that each take a matrix of patients and give another.

A category's column holds each patient's position among its words. A missing value is NaN.
"""

import base64
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nephron.arrays import Floats, expit, logit

Step: TypeAlias = dict[str, Any]  # its "kind" names a function below, which takes its other keys
Run: TypeAlias = Callable[[Floats], Floats]

MAX_BYTES = 2**28  # of one array or ONNX graph
FUNCTIONS: dict[str, Any] = {
    name: getattr(np, name)
    for name in ("positive", "log", "log1p", "log2", "log10", "exp", "expm1", "sqrt", "square")
} | {"expit": expit, "logit": logit}


def runner(step: Step) -> Run:
    """The function that a step stands for."""
    return _KINDS[step["kind"]](**{key: value for key, value in step.items() if key != "kind"})


def chain(*steps: Step) -> Step:
    """The step that runs `steps` in turn."""
    flat = [inner for s in steps for inner in (s["steps"] if s["kind"] == "chain" else [s])]
    return flat[0] if len(flat) == 1 else {"kind": "chain", "steps": flat}


def packed(content: bytes | NDArray[Any]) -> str:
    """Bytes as text for a version's file. Raises ValueError if there are too many."""
    if len(content := bytes(content)) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES >> 20} MB")
    return base64.b64encode(zlib.compress(content)).decode()


def unpacked(text: str) -> bytes:
    return zlib.decompressobj().decompress(base64.b64decode(text), MAX_BYTES)


def _chain(steps: Sequence[Step]) -> Run:
    runs = list(map(runner, steps))

    def run(values: Floats) -> Floats:
        for each in runs:
            values = each(values)
        return values

    return run


def _side_by_side(steps: Sequence[Step]) -> Run:
    runs = list(map(runner, steps))
    return lambda values: np.concatenate([each(values) for each in runs], axis=1)


def _select(columns: Sequence[int]) -> Run:
    return partial(np.take, indices=np.array(columns, np.intp), axis=1)


def _decode(tables: Sequence[Sequence[float | None] | None]) -> Run:
    """Gives a number for each word. A column's table ends with that for a missing one."""
    coded = np.flatnonzero([table is not None for table in tables])
    last = np.array([len(table) - 1 for table in tables if table], float)
    starts = (np.cumsum(last + 1) - last - 1).astype(np.intp)
    numbers = np.array([number for table in tables for number in table or ()], float)

    def run(values: Floats) -> Floats:
        decoded = values.copy()
        decoded[:, coded] = numbers[starts + np.fmin(values[:, coded], last).astype(np.intp)]
        return decoded

    return run


def _fill(numbers: Sequence[float]) -> Run:
    fillers = np.array(numbers, float)
    return lambda values: np.where(np.isnan(values), fillers, values)


def _is_missing() -> Run:
    return lambda values: np.isnan(values).astype(float)


def _function(name: str) -> Run:
    function: Run = FUNCTIONS[name]
    return function


def _linear(weights: Sequence[float], intercept: float) -> Run:
    column = np.array(weights, float)[:, None]
    return lambda values: values @ column + intercept


def _interpolate(x: Sequence[float], y: Sequence[float]) -> Run:
    known = np.array([x, y], float)
    return lambda values: np.interp(values, *known)


def _trees(**forest: Any) -> Run:
    from nephron_fitted.trees import trees_runner  # loads numba

    return trees_runner(**forest)


def _onnx(**graph: Any) -> Run:
    from nephron_fitted.graphs import graph_runner  # loads ONNX Runtime

    return graph_runner(**graph)


_KINDS: dict[str, Callable[..., Run]] = {
    "chain": _chain,
    "side_by_side": _side_by_side,
    "select": _select,
    "decode": _decode,
    "fill": _fill,
    "is_missing": _is_missing,
    "function": _function,
    "linear": _linear,
    "interpolate": _interpolate,
    "trees": _trees,
    "onnx": _onnx,
}
