"""Each imported model is set beside scikit-learn's own predictions, on other patients."""

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    QuantileTransformer,
    SplineTransformer,
    StandardScaler,
)
from sklearn.svm import SVC

from nephron import InvalidRequestError
from nephron.conformance import failures
from tests.plugins.fitted.patients import (
    EVENT,
    NUMBERS,
    TEST,
    TRAIN,
    answers,
    assert_same,
    imported,
    inputs_of,
    own_answers,
)
from tests.support import score
from tests.support.cohorts import MGFR, gfr_frame

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

EVERYTHING = [*NUMBERS, "sex", "smoker", "cause", "clinic"]


def prepared(*steps):
    logs = make_pipeline(SimpleImputer(strategy="median"), FunctionTransformer(lambda x: np.log(x)))
    words = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(drop="first"))
    columns = make_column_transformer(
        (logs, ["acr"]),
        (StandardScaler(), ["age", "egfr"]),
        (words, ["sex", "cause"]),
        (OneHotEncoder(handle_unknown="ignore"), ["clinic"]),
        remainder="passthrough",
    )
    return make_pipeline(columns, *steps)


def imputed(*steps):
    return make_pipeline(SimpleImputer(add_indicator=True), *steps)


MODELS = {
    "logistic": (prepared(LogisticRegression()), EVERYTHING),
    "boosted": (prepared(ensemble.GradientBoostingClassifier(n_estimators=30)), EVERYTHING),
    "histogram": (ensemble.HistGradientBoostingClassifier(max_iter=20), [*NUMBERS, "smoker"]),
    "forest": (ensemble.RandomForestClassifier(15, random_state=0), NUMBERS),
    "extra": (imputed(StandardScaler(), ensemble.ExtraTreesClassifier(10)), NUMBERS),
    "network": (imputed(StandardScaler(), MLPClassifier(8, max_iter=80, random_state=0)), NUMBERS),
    "squares": (imputed(StandardScaler(), PolynomialFeatures(), LogisticRegression()), NUMBERS),
    "vote": (
        imputed(
            ensemble.VotingClassifier(
                [("line", LogisticRegression()), ("trees", ensemble.RandomForestClassifier(3))],
                voting="soft",
                weights=[3, 1],
            )
        ),
        NUMBERS,
    ),
    "search": (GridSearchCV(imputed(LogisticRegression()), {}, cv=2), NUMBERS),
    "sigmoid": (CalibratedClassifierCV(prepared(LogisticRegression()), cv=2), EVERYTHING),
    "isotonic": (
        CalibratedClassifierCV(ensemble.RandomForestClassifier(5), method="isotonic", cv=2),
        NUMBERS,
    ),
    "categorical": (
        ensemble.HistGradientBoostingClassifier(
            max_iter=20, categorical_features=["sex", "cause", "clinic"]
        ),
        EVERYTHING,
    ),
    "ordinal": (
        make_pipeline(
            make_column_transformer((OrdinalEncoder(), ["sex", "cause"]), remainder="passthrough"),
            ensemble.HistGradientBoostingClassifier(max_iter=20),
        ),
        EVERYTHING,
    ),
}


def fit(model, columns=NUMBERS, outcome=EVENT):
    return model.fit(TRAIN[columns], outcome)


@pytest.mark.parametrize("kind", MODELS)
def test_it_gives_the_models_own_answers_in_other_units_and_with_missing_values(kind):
    model, columns = MODELS[kind]
    version = imported(fit(model, columns), inputs_of(columns[::-1]))
    scored = answers(version)
    assert_same(scored, own_answers(model, TEST[columns]))
    lacking = scored[(scored["status"] == "ok") & TEST["acr"].isna()]
    assert len(lacking) > 30
    assert lacking["missing_inputs"].str.contains("acr").all()


def test_a_regression_on_log_gfr_is_a_whole_egfr_model():
    frame = gfr_frame(400).to_pandas().rename(columns={"creatinine [mg/dL]": "scr"})
    frame["male"] = frame.pop("sex") == "M"
    logs = make_column_transformer((FunctionTransformer(np.log), ["scr"]), remainder="passthrough")
    inner, features = make_pipeline(logs, LinearRegression()), frame[["scr", "male"]]
    layout = {"columns": {"creatinine": "scr", "sex": "male"}}
    layout["codes"] = {"sex": {True: "M", False: "F"}}
    inputs = {"sex": "", "creatinine": "mg/dL"}

    with pytest.raises(InvalidRequestError, match="fitted on a logarithm"):
        imported(inner.fit(features, np.log(frame[MGFR])), inputs, "mgfr", frame, **layout)
    model = TransformedTargetRegressor(inner, func=np.log, inverse_func=np.exp)
    version = imported(model.fit(features, frame[MGFR]), inputs, "mgfr", frame, **layout)
    answer = score(version, {"absolute": "yes"}, sex="F", creatinine="176.8 umol/L", bsa="1.73 m2")
    (expected,) = model.predict(features[:1].assign(scr=2.0, male=False))
    assert (answer["egfr"], answer["egfr_absolute"]) == pytest.approx((expected, expected))
    assert (answer["gfr_category"], failures("own", version)) == ("G3b", [])


def test_it_refuses_patients_unlike_those_that_it_was_fitted_on():
    columns, clinic = ["age", "egfr", "clinic"], TRAIN[TRAIN["clinic"] != 2]
    model = ensemble.HistGradientBoostingClassifier(max_iter=5).fit(
        clinic[columns], EVENT[clinic.index]
    )
    version = imported(model, inputs_of(columns), train=clinic)
    usual = {"age": 60, "egfr": "20 mL/min/1.73m2", "clinic": 7}
    assert 0 < score(version, **usual)["risk_5y"] < 1
    changes = ({"age": 20}, {"clinic": 2}, {"egfr": 20}, {"egfr": None})
    reasons = [score(version, **usual | change).reason for change in changes]
    assert reasons == ["unsupported", "unknown_category", "missing_unit", "missing"]


def test_an_input_is_required_if_the_model_cannot_do_without_it():
    complete = TRAIN.dropna()
    model = LogisticRegression().fit(complete[NUMBERS], EVENT[complete.index])
    assert all(field.required for field in imported(model, inputs_of(NUMBERS)).load().spec.inputs)


def test_single_precision_columns_and_words_that_look_missing():
    def held(frame):
        cause = frame["cause"].astype(object).replace({"other": "None", np.nan: None})
        return frame.assign(acr=frame["acr"].astype("float32"), cause=cause)

    train, columns = held(TRAIN), ["acr", "egfr", "cause"]
    encode = make_column_transformer((OneHotEncoder(), ["cause"]), remainder="passthrough")
    model = make_pipeline(encode, ensemble.HistGradientBoostingClassifier(max_iter=20))
    version = imported(model.fit(train[columns], EVENT), inputs_of(columns), train=train)
    scored = answers(version, TEST.assign(cause=held(TEST)["cause"]))
    assert_same(scored, own_answers(model, held(TEST)[columns]))


def test_a_code_for_no_value_is_outside_the_range():
    train, columns = TRAIN.assign(crp=TRAIN["acr"].clip(0, 300).fillna(-999)), ["egfr", "crp"]
    model = ensemble.HistGradientBoostingClassifier(max_iter=5).fit(train[columns], EVENT)
    version = imported(model, inputs_of(["egfr"]) | {"crp": "mg/L"}, train=train)
    assert score(version, egfr="20 mL/min/1.73m2", crp="-500 mg/L").reason == "unsupported"


class Doubled(LogisticRegression):
    def predict_proba(self, X):  # noqa: N803
        return super().predict_proba(2 * X)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([SplineTransformer(), LogisticRegression()], "'splinetransformer'.*no converter"),
        ([FunctionTransformer(np.tanh), LogisticRegression()], "'functiontransformer'.*none of"),
        ([FunctionTransformer(lambda x: x.clip(0, 5000)), LogisticRegression()], "none of"),
        ([QuantileTransformer(), LogisticRegression()], "patients' rows"),
        ([OneHotEncoder(handle_unknown="ignore"), LogisticRegression()], "declared as a number"),
        ([KNeighborsClassifier()], "'kneighborsclassifier'.*patients' rows"),
        ([KNNImputer(), LogisticRegression()], "'knnimputer'.*patients' rows"),
        ([SVC(max_iter=5)], "gives no probabilities"),
        ([StandardScaler(), Doubled()], "'doubled'"),
    ],
)
def test_a_step_that_cannot_be_converted_is_named(steps, message):
    with pytest.raises(InvalidRequestError, match=message):
        imported(fit(make_pipeline(SimpleImputer(), *steps)), inputs_of(NUMBERS))


def test_a_step_that_answers_otherwise_is_named():
    model = fit(imputed(StandardScaler(), LogisticRegression()))
    original = model[1].transform
    model[1].transform = lambda x: original(x) * 1.001
    with pytest.raises(InvalidRequestError, match=r"'standardscaler'.*other answers"):
        imported(model, inputs_of(NUMBERS))


@pytest.mark.parametrize(
    ("inputs", "target", "message"),
    [
        (inputs_of(NUMBERS[:2]), "krt:5", "reads the column 'acr'"),
        (inputs_of([*NUMBERS, "sex"]), "krt:5", "does not read 'sex'"),
        (inputs_of(NUMBERS) | {"acr": ""}, "krt:5", "acr: give the unit"),
        (inputs_of(NUMBERS) | {"acr": "mg/L"}, "krt:5", "acr: its unit must be"),
        (inputs_of(NUMBERS), "krt", "needs its years"),
        (inputs_of(NUMBERS), ["krt:2", "krt:5"], "it has one target"),
    ],
)
def test_a_wrong_declaration_is_named(inputs, target, message):
    with pytest.raises(InvalidRequestError, match=message):
        imported(fit(imputed(LogisticRegression())), inputs, target)


def test_a_model_of_the_wrong_class_is_refused():
    outcome = EVENT.map({True: "dialysis", False: "none"})
    with pytest.raises(InvalidRequestError, match="its second class is the event"):
        imported(fit(imputed(LogisticRegression()), outcome=outcome), inputs_of(NUMBERS))


def test_a_model_without_column_names_takes_the_inputs_in_order():
    model = imputed(StandardScaler(), LogisticRegression()).fit(TRAIN[NUMBERS].to_numpy(), EVENT)
    expected = own_answers(model, TEST[NUMBERS].to_numpy())
    assert_same(answers(imported(model, inputs_of(NUMBERS))), expected)
    with pytest.raises(InvalidRequestError, match="egfr and age swapped"):
        imported(model, inputs_of(["egfr", "age", "acr"]))


def test_a_version_with_damaged_trees_is_not_run():
    from nephron_fitted.steps import packed, runner

    node = np.array([(0.5, 0, 7)], "<f8,<u4,<u4")
    forest = {"nodes": packed(node), "leaves": packed(np.zeros(1)), "roots": [0]}
    with pytest.raises(ValueError, match="damaged"):
        runner({"kind": "trees", **forest, "start": 0, "single": False})
