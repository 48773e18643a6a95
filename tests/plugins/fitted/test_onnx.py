"""ONNX files as other libraries write them, and ones that must not be run."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from nephron import InvalidRequestError
from tests.plugins.fitted.patients import (
    EVENT,
    TEST,
    TRAIN,
    answers,
    assert_same,
    imported,
    inputs_of,
)

pytestmark = pytest.mark.slow

INPUTS = inputs_of(["age", "egfr"])
WEIGHTS = np.array([[-0.02], [-0.1]], np.float32)


def graph(*more, rows="N", last="Sigmoid", domain=""):
    """A linear layer and an activation, as PyTorch writes them."""
    nodes = [helper.make_node("MatMul", ["x", "w"], ["z"]), *more]
    nodes.append(helper.make_node(last, [nodes[-1].output[0]], ["y"], domain=domain))
    x, y = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, [rows, k])
        for n, k in (("x", 2), ("y", 1))
    )
    body = helper.make_graph(nodes, "g", [x], [y], [numpy_helper.from_array(WEIGHTS, "w")])
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


@pytest.mark.parametrize("rows", ["N", 1])
def test_a_network_with_any_batch_size_or_a_fixed_one(rows):
    version = imported(graph(rows=rows).SerializeToString(), INPUTS)
    assert_same(answers(version), 1 / (1 + np.exp(0.02 * TEST["age"] + 0.1 * TEST["egfr"])))


def test_named_inputs_with_text_and_a_dictionary_of_classes():
    columns = ["sex", "age", "egfr"]
    steps = make_column_transformer((OneHotEncoder(), ["sex"]), (StandardScaler(), columns[1:]))
    frame = TRAIN[columns].astype({"age": "f4", "egfr": "f4", "sex": object})
    model = make_pipeline(steps, LogisticRegression()).fit(frame, EVENT)
    version = imported(to_onnx(model, frame[:1]), inputs_of(columns[::-1]))
    assert_same(answers(version), model.predict_proba(TEST[columns])[:, 1])


def test_an_input_of_whole_numbers_cannot_be_missing():
    model = graph()
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.INT64
    model.graph.node.insert(0, helper.make_node("Cast", ["x"], ["real"], to=TensorProto.FLOAT))
    model.graph.node[1].input[0] = "real"
    train = TRAIN.assign(age=TRAIN["age"].round().mask(TRAIN.index < 50))
    age, _ = imported(model, INPUTS, train=train).load().spec.inputs
    assert age.required


@pytest.mark.parametrize("in_attribute", [False, True])
def test_a_file_that_refers_to_outside_data_is_refused(tmp_path, in_attribute):
    model = graph()
    if in_attribute:
        constant = helper.make_node("Constant", [], ["w"], value=model.graph.initializer.pop())
        model.graph.node.insert(0, constant)
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, size_threshold=0, convert_attribute=True)
    with pytest.raises(InvalidRequestError, match="refers to data outside the file"):
        imported(path.read_bytes(), INPUTS)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (b"name,age", "not an ONNX file"),
        (graph(last="Identity"), "not probabilities"),
        (graph(last="RandomUniformLike"), "RandomUniformLike is random"),
        (graph(last="Loop"), "Loop runs a program"),
        (graph(last="PyOp", domain="ai.onnx.contrib"), "PyOp is not a standard operator"),
        (graph(helper.make_node("Neg", ["z"], ["n"])), "do not rise with"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_graph_that_is_no_such_model_is_refused(model, message):
    with pytest.raises(InvalidRequestError, match=message):
        imported(model, INPUTS)


def test_a_graph_that_mixes_patients_does_not_conform():
    across = helper.make_node("Softmax", ["z"], ["share"], axis=0)
    with pytest.raises(InvalidRequestError, match="depends on who else is scored"):
        imported(graph(across), INPUTS)


def test_it_is_held_to_the_originals_predictions_if_the_cohort_has_them():
    train = TRAIN.assign(prediction=1 / (1 + np.exp(0.02 * TRAIN["age"] + 0.1 * TRAIN["egfr"])))
    assert imported(graph(), INPUTS, train=train).evidence == "imported"
    with pytest.raises(InvalidRequestError, match="differs from the column prediction"):
        imported(graph(), INPUTS, train=train.assign(prediction=train["prediction"] * 1.01))


def test_a_pandas_category_is_not_taken_for_its_values():
    with pytest.raises(InvalidRequestError, match="'clinic' is a pandas category"):
        imported(graph(), inputs_of(["clinic", "egfr"]), train=TRAIN.astype({"clinic": "category"}))
