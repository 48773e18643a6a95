"""Reads the trees of scikit-learn's forests and boosted models."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import ensemble, tree
from sklearn.base import is_classifier

from nephron_fitted.matrices import Matrix
from nephron_fitted.steps import Step, chain, runner
from nephron_fitted.trees import Tree, trees_step

_ROUNDING = 1e-13
_INVERSE_LINKS = {"IdentityLink": "positive", "LogLink": "exp", "LogitLink": "expit"}


def _tree(estimator: Any, weight: float) -> Tree:
    own = estimator.tree_
    left, missing_left = own.children_left, own.missing_go_to_left.astype(bool)
    value = weight * own.value[:, 0, -1]  # of a classifier, the second class's share
    return Tree(left < 0, left, own.children_right, own.feature, own.threshold, missing_left, value)


def _forest(model: Any, given: Matrix) -> Step:
    members = getattr(model, "estimators_", [model])
    trees = [_tree(each, 1 / len(members)) for each in members]
    # A sum of shares may round to just over 1, which is no probability.
    held = {"kind": "interpolate", "x": [0, 1], "y": [0, 1]} if is_classifier(model) else chain()
    return chain(given.decoding(), trees_step(trees, 0.0, single=True), held)


def _boosted(model: Any, given: Matrix) -> Step:
    scale = 2 if model.loss == "exponential" else 1  # its scores are half the log odds
    trees = [_tree(each, scale * model.learning_rate) for each in model.estimators_[:, 0]]
    start = scale * model._raw_predict_init(np.zeros((1, model.n_features_in_))).item()
    link = {"kind": "function", "name": "expit" if is_classifier(model) else "positive"}
    return chain(given.decoding(), trees_step(trees, start, single=True), link)


def _histogram_boosted(model: Any, given: Matrix) -> Step:
    """A split on a set of categories becomes one on a further column, of 0 for those in it."""
    ordering = chain()
    if model.is_categorical_ is not None:
        ordering, given = _categories_first(model, given)
    sources, words, trees = list(range(len(given.words))), list(given.words), []
    seen = [np.unique(column) for column in runner(given.decoding())(given.values).T]
    for (predictor,) in model._predictors:
        nodes = predictor.nodes
        column, threshold = nodes["feature_idx"].astype(np.intp), nodes["num_threshold"].copy()
        for place, node in enumerate(nodes):
            own = column[place]
            if node["is_categorical"] and not node["is_leaf"]:
                bits = predictor.raw_left_cat_bitsets[node["bitset_idx"]].view(np.uint8)
                is_left = np.unpackbits(bits, bitorder="little")
                sides = [n if np.isnan(n) else 1.0 - is_left[int(n)] for n in words[own] or ()]
                column[place], threshold[place] = len(sources), 0.5
                sources.append(own)
                words.append(sides)
            elif threshold[place] in seen[own]:  # a patient's own value, which may come rounded
                threshold[place] += _ROUNDING * abs(threshold[place])
        is_leaf, missing_left = nodes["is_leaf"] == 1, nodes["missing_go_to_left"] == 1
        left, right = nodes["left"].astype(np.intp), nodes["right"].astype(np.intp)
        trees.append(Tree(is_leaf, left, right, column, threshold, missing_left, nodes["value"]))
    return chain(
        ordering,
        {"kind": "select", "columns": list(map(int, sources))},
        Matrix(None, given.values, words).decoding(),
        trees_step(trees, model._baseline_prediction.item(), single=False),
        {"kind": "function", "name": _INVERSE_LINKS[type(model._loss.link).__name__]},
    )


def _categories_first(model: Any, given: Matrix) -> tuple[Step, Matrix]:
    """The columns as the model orders them for its trees, with its own numbers for categories."""
    coded, rest = (np.flatnonzero(model.is_categorical_ == side).tolist() for side in (True, False))
    step, given = given.select([*coded, *rest])
    if not all(given.words[: len(coded)]):
        raise ValueError("it takes an input that is declared as a number for a category")
    encoder, words = model._preprocessor.named_transformers_["encoder"], list(given.words)
    for place, known in enumerate(encoder.categories_):
        numbers = {word: float(n) for n, word in enumerate(known) if word == word}
        words[place] = [numbers.get(word, np.nan) for word in words[place] or ()]
    return step, Matrix(None, given.values, words)


TREE_MODELS: dict[type, Callable[[Any, Matrix], Step]] = {
    getattr(module, f"{family}{kind}"): convert
    for module, family, convert in (
        (tree, "DecisionTree", _forest),
        (ensemble, "RandomForest", _forest),
        (ensemble, "ExtraTrees", _forest),
        (ensemble, "GradientBoosting", _boosted),
        (ensemble, "HistGradientBoosting", _histogram_boosted),
    )
    for kind in ("Classifier", "Regressor")
}
