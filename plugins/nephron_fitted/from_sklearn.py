"""Imports a scikit-learn estimator step by step, checking each against the original.

Steps on categories become tables, trees become `trees`, and skl2onnx converts the rest.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder

from nephron import Features, Parameters, Target
from nephron.arrays import Floats
from nephron_fitted.matrices import SINGLE_PRECISION, Matrix, dense, parameters
from nephron_fitted.sklearn_trees import TREE_MODELS
from nephron_fitted.steps import FUNCTIONS, Step, chain, packed, runner

T = TypeVar("T")

_ENCODERS = (OneHotEncoder, OrdinalEncoder, TargetEncoder)
_PATIENTS_ROWS = ("support_vectors_", "_fit_X", "X_train_", "X_fit_", "quantiles_")


class _StepError(ValueError):
    """Names the innermost step that failed."""


class SklearnModel:
    """A fitted regressor, or a classifier of two classes of which the second is the event."""

    def __init__(self, fitted: Any) -> None:
        self._fitted = fitted
        self.columns = list(getattr(fitted, "feature_names_in_", ()))

    def __str__(self) -> str:
        final = self._fitted
        while isinstance(final := _unwrapped(final), Pipeline):
            final = final[-1]
        return f"scikit-learn's {type(final).__name__}"

    def predict(self, frame: Any, target: Target) -> Floats:
        if is_classifier(self._fitted) and not target.years:
            raise ValueError(f"it is a classifier, and {target} is a measurement")
        return _predictions(self._fitted, self._as_fitted(frame))[:, 0]

    def convert(self, declared: Parameters, features: Features) -> Parameters:
        converter, given = _Converter(), Matrix.of(features)
        matrix = Matrix(self._as_fitted(given.original), given.values, given.words)
        step = converter.model(self._fitted, matrix, "")
        return parameters(declared, features, step, max(converter.tolerances))

    def _as_fitted(self, frame: Any) -> Any:
        return frame if self.columns else frame.to_numpy()


def _unwrapped(model: Any) -> Any:
    while isinstance(model, FrozenEstimator) or "best_estimator_" in vars(model):
        model = model.estimator if isinstance(model, FrozenEstimator) else model.best_estimator_
    return model


def _predictions(model: Any, original: Any) -> Floats:
    """One column: a regressor's estimate, or the probability of a classifier's second class."""
    if not is_classifier(model):
        found = dense(model.predict(original))
    elif hasattr(model, "predict_proba"):
        found = dense(model.predict_proba(original))[:, 1:]
    else:
        raise ValueError("it gives no probabilities")
    if found.shape[1] != 1:
        raise ValueError("it must predict one number, or one of two classes")
    return np.asarray(found, float)


@dataclass
class _Converter:
    tolerances: list[float] = field(default_factory=lambda: [1e-9])

    def model(self, model: Any, given: Matrix, name: str) -> Step:
        """Converts a whole model, or a pipeline's last step."""
        model = _unwrapped(model)
        return _naming(name, model, lambda: self._model(model, given, name))

    def transformer(self, step: Any, given: Matrix, name: str) -> tuple[Step, Matrix]:
        """Converts a step that prepares patients, and returns them as it leaves them."""
        if step in (None, "passthrough"):
            return chain(), given
        step = _unwrapped(step)
        return _naming(name, step, lambda: self._transformer(step, given, name))

    def _model(self, model: Any, given: Matrix, name: str) -> Step:
        if isinstance(model, Pipeline):
            head, given = self._in_turn(model.steps[:-1], given, name)
            last, final = model.steps[-1]
            return chain(head, self.model(final, given, _within(name, last)))
        expected = _predictions(model, given.original)
        if isinstance(model, TransformedTargetRegressor):
            inner = self.model(model.regressor_, given, _within(name, "regressor"))
            step = chain(inner, _function_between(runner(inner)(given.values), expected))
        elif isinstance(model, CalibratedClassifierCV):
            folds = [self._calibrated(each, given, name) for each in model.calibrated_classifiers_]
            step = _mean(folds, np.ones(len(folds)))
        elif isinstance(model, VotingClassifier | VotingRegressor):
            weights = model.weights or [1] * len(model.estimators)
            pairs = zip(model.named_estimators_.items(), weights, strict=True)
            voters = [(own, each, weight) for (own, each), weight in pairs if each != "drop"]
            steps = [self.model(each, given, _within(name, own)) for own, each, _ in voters]
            step = _mean(steps, np.array([weight for *_, weight in voters], float))
        elif convert := TREE_MODELS.get(type(model)):
            step = convert(model, given)
        else:
            return self._by_skl2onnx(model, given, expected)
        return _checked(step, given, expected)

    def _calibrated(self, fold: Any, given: Matrix, name: str) -> Step:
        score = self.model(fold.estimator, given, _within(name, "estimator"))
        if hasattr(fold.estimator, "decision_function"):
            score = chain(score, {"kind": "function", "name": "logit"})
        (curve,) = fold.calibrators
        if hasattr(curve, "X_thresholds_"):
            x, y = curve.X_thresholds_.tolist(), curve.y_thresholds_.tolist()
            return chain(score, {"kind": "interpolate", "x": x, "y": y})
        line = {"kind": "linear", "weights": [-float(curve.a_)], "intercept": -float(curve.b_)}
        return chain(score, line, {"kind": "function", "name": "expit"})

    def _in_turn(self, steps: Any, given: Matrix, name: str) -> tuple[Step, Matrix]:
        converted = []
        for own, each in steps:
            step, given = self.transformer(each, given, _within(name, own))
            converted.append(step)
        return chain(*converted), given

    def _transformer(self, step: Any, given: Matrix, name: str) -> tuple[Step, Matrix]:
        if isinstance(step, Pipeline):
            return self._in_turn(step.steps, given, name)
        output = step.transform(given.original.copy())
        if isinstance(step, ColumnTransformer):
            return self._by_column(step, given, name, output)
        if isinstance(step, FunctionTransformer) and step.func is None:
            return chain(), Matrix(output, given.values, given.words)
        if all(given.words) and isinstance(step, (*_ENCODERS, SimpleImputer, FunctionTransformer)):
            return given.relabelled(output)
        if isinstance(step, _ENCODERS):
            raise ValueError("it encodes an input that is declared as a number; give its values")
        result, decoding = Matrix.numeric(output), given.decoding()
        if isinstance(step, SimpleImputer):
            converted = _imputer(step)
        elif isinstance(step, FunctionTransformer):
            # Beyond the patients' values too, where a limit such as np.clip would show.
            wider = [given.original.astype(float) * scale for scale in (1, 1e-3, 1e3)]
            before, after = wider, [step.transform(each.copy()) for each in wider]
            converted = _function_between(
                *(np.vstack([*map(dense, side)]).astype(float) for side in (before, after))
            )
        else:
            return self._by_skl2onnx(step, given, result.values), result
        return _checked(chain(decoding, converted), given, result.values), result

    def _by_column(self, step: Any, given: Matrix, name: str, output: Any) -> tuple[Step, Matrix]:
        branches, results = [], []
        for own, each, _ in step.transformers_:
            if each != "drop" and len(columns := step._transformer_to_input_indices[own]):
                selection, chosen = given.select(columns)
                converted, result = self.transformer(each, chosen, _within(name, own))
                branches.append(chain(selection, converted))
                results.append(result)
        if step.transformer_weights:
            raise ValueError("it has transformer_weights")
        values = np.hstack([result.values for result in results])
        words = [own for result in results for own in result.words]
        return {"kind": "side_by_side", "steps": branches}, Matrix(output, values, words)

    def _by_skl2onnx(self, step: Any, given: Matrix, expected: Floats) -> Step:
        """Tries double precision and then single, which is all that some operators have."""
        from skl2onnx import to_onnx

        if isinstance(step, KNNImputer) or any(hasattr(step, rows) for rows in _PATIENTS_ROWS):
            raise ValueError("it holds patients' rows, which a version may not")
        classifies = is_classifier(step)
        options = {id(step): {"zipmap": False}} if classifies else None
        picking = {"kind": "select", "columns": [1]} if classifies else chain()

        def convert(precision: type) -> Step:
            sample: Any = np.zeros((1, given.values.shape[1]), precision)
            with warnings.catch_warnings(action="ignore"):
                graph = to_onnx(step, sample, "step", options=options).SerializeToString()
            converted = chain(given.decoding(), {"kind": "onnx", "graph": packed(graph)}, picking)
            return _checked(converted, given, expected)

        try:
            return convert(np.float64)
        except Exception:
            self.tolerances.append(SINGLE_PRECISION)
            return convert(np.float32)


def _mean(steps: list[Step], weights: Floats) -> Step:
    mean = {"kind": "linear", "weights": (weights / weights.sum()).tolist(), "intercept": 0}
    return chain({"kind": "side_by_side", "steps": steps}, mean)


def _imputer(step: Any) -> Step:
    fillers = np.asarray(step.statistics_, float)
    filled = chain(
        {"kind": "fill", "numbers": np.nan_to_num(fillers).tolist()},
        {"kind": "select", "columns": np.flatnonzero(~np.isnan(fillers)).tolist()},
    )
    if not step.add_indicator:
        return filled
    flagged = {"kind": "select", "columns": step.indicator_.features_.tolist()}
    return {"kind": "side_by_side", "steps": [filled, chain(flagged, {"kind": "is_missing"})]}


def _function_between(before: Floats, after: Floats) -> Step:
    """Knows a function by what it does, so that a lambda serves as well as numpy's own."""
    with np.errstate(all="ignore"):
        for name, function in FUNCTIONS.items():
            if _agree(function(before), after, 1e-9):
                return {"kind": "function", "name": name}
    raise ValueError(f"its function is none of {', '.join(list(FUNCTIONS)[1:])}")


def _agree(found: Floats, expected: Floats, tolerance: float) -> bool:
    same_shape = found.shape == expected.shape
    return same_shape and np.allclose(found, expected, tolerance, tolerance, equal_nan=True)


def _checked(step: Step, given: Matrix, expected: Floats) -> Step:
    with np.errstate(all="ignore"):
        if not _agree(runner(step)(given.values), expected, SINGLE_PRECISION):
            raise ValueError("once converted, it gives other answers")
    return step


def _within(outer: str, inner: str) -> str:
    return f"{outer}__{inner}" if outer else inner


def _naming(name: str, step: Any, convert: Callable[[], T]) -> T:
    try:
        return convert()
    except _StepError:
        raise
    except Exception as error:
        what = f"step {name!r} ({type(step).__name__})" if name else type(step).__name__
        unknown = type(error).__name__ in ("MissingShapeCalculator", "MissingConverter")
        cause = "there is no converter for it" if unknown else str(error).partition("\n")[0][:200]
        raise _StepError(f"{what}: {cause}") from None
