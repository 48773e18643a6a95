"""From a fitted object to answers over gRPC, and through the gate."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import mlflow.sklearn
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from lifelines import CoxPHFitter
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from nephron import InvalidRequestError, NephronError, NotFoundError, UnusableVersionError
from nephron.runtime.settings import Settings
from nephron.validation.cohort import Cohort
from nephron_cli.main import main
from nephron_registry.workflow import Workflow
from tests.plugins.fitted.patients import assert_same
from tests.support import shared_data

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("undrawn")]

INPUTS = {"age": "years", "sex": "", "egfr": "mL/min/1.73m2", "acr": "mg/mmol"}
COLUMNS = list(INPUTS)


@pytest.fixture(scope="module")
def halves():
    """Leicester, with a tenth of its ACRs removed at random."""
    read = pd.read_csv(shared_data("cohorts/leicester.csv"))
    names = {"epi": "egfr", "acr_mgmmol": "acr", "rrt": "krt", "time": "followup_years"}
    read = read.rename(columns=names).assign(sex=read["male"].map({1: "M", 0: "F"}))
    read["acr"] = read["acr"].mask(np.random.default_rng(0).random(len(read)) < 0.1)
    read = read[[*COLUMNS, "krt", "death", "followup_years"]]
    return read[::2], read[1::2]


def fit(kind, train):
    """The fitted object, and a function for its own five-year risks."""
    if kind == "cox":
        formula = "age + sex + egfr + np.log(acr)"
        cox = CoxPHFitter().fit(train.dropna(), "followup_years", "krt", formula=formula)
        survival = lambda frame: cox.predict_survival_function(frame.dropna(), [5]).iloc[0]  # noqa: E731
        return cox, lambda frame: 1 - survival(frame).reindex(frame.index)
    logs = make_pipeline(SimpleImputer(strategy="median"), FunctionTransformer(np.log))
    columns = [(OneHotEncoder(drop="first"), ["sex"])] + [(logs, ["acr"])] * (kind == "logistic")
    final = {
        "logistic": [StandardScaler(), LogisticRegression()],
        "boosted": [HistGradientBoostingClassifier(random_state=0)],
        "forest": [RandomForestClassifier(30, random_state=0)],
    }
    model = make_pipeline(make_column_transformer(*columns, remainder="passthrough"), *final[kind])
    model.fit(train[COLUMNS], (train["krt"] == 1) & (train["followup_years"] <= 5))
    return model, lambda frame: model.predict_proba(frame[COLUMNS])[:, 1]


def over_grpc(gateway, label, test):
    other_units = test[COLUMNS].assign(age=test["age"] * 12, acr=test["acr"] * 8.84)
    units = {"age": "months", "egfr": "mL/min/1.73m2", "acr": "mg/g"}
    return gateway.client.score_table(label, other_units, units=units)


def test_four_kinds_of_model_match_on_the_other_half_of_leicester(home, local, remote, halves):
    (train, test), labels = halves, {}
    workflow = Workflow(Settings(home=home))
    for kind in ("logistic", "boosted", "forest", "cox"):
        fitted, own_risks = fit(kind, train)
        label = workflow.import_model(fitted, f"own-{kind}", INPUTS, "krt:5", train)
        labels[label] = scored = over_grpc(local, label, test)
        assert_same(scored, own_risks(test), least=0.88 if kind == "cox" else 0.98)
    for label, scored in labels.items():
        assert over_grpc(remote, label, test).equals(scored)


def test_a_model_saved_by_stock_mlflow_is_registered_by_the_command(
    home, local, halves, tmp_path, monkeypatch
):
    (train, test), folder, file = halves, tmp_path / "model", tmp_path / "train.csv"
    fitted, own_risks = fit("logistic", train)
    mlflow.sklearn.save_model(
        fitted, folder, pip_requirements=[], skops_trusted_types=["numpy.dtype", "numpy.log"]
    )
    train.to_csv(file, index=False)
    monkeypatch.setenv("NEPHRON_HOME", str(home))
    inputs = [f"--input={name}={unit}".rstrip("=") for name, unit in INPUTS.items()]
    command = ["register", folder.as_uri(), "--name=logged", "--target=krt:5", *inputs]
    done = CliRunner().invoke(main, [*command, f"--fitted-on={file}"], catch_exceptions=False)
    assert done.output == "registered logged@1\n"
    assert_same(over_grpc(local, "logged@1", test), own_risks(test), least=0.98)


def test_it_is_promoted_on_other_patients_and_never_on_its_own(own_home, halves):
    (train, test), workflow = halves, Workflow(Settings(home=own_home))
    units = {name: unit for name, unit in INPUTS.items() if unit}
    label = workflow.import_model(fit("logistic", train)[0], "own", INPUTS, "krt:5", train)

    in_other_units = train.assign(acr=train["acr"] * 8.84).sample(frac=1, random_state=0)
    for own in (Cohort(train, units=units), Cohort(in_other_units, units=units | {"acr": "mg/g"})):
        with pytest.raises(InvalidRequestError, match="fitted on"):
            workflow.evaluate(label, own)
    with pytest.raises(UnusableVersionError, match="no evaluation on real patients"):
        workflow.promote(label, "on its own rows")

    workflow.evaluate(label, Cohort(test, units=units))
    assert workflow.promote(label, "on the other half")
    assert workflow.recalibrate("own", Cohort(test, units=units)).label == "own@2"


def test_a_number_that_no_version_has_is_still_not_found(local):
    with pytest.raises(NotFoundError, match="there is no 'toy@77'"):
        local.client.describe("toy@77")


def test_another_mlflow_is_not_sent_the_registrys_password(tmp_path, monkeypatch):
    sent = []

    class Other(BaseHTTPRequestHandler):
        def do_GET(self):
            sent.append(self.headers.get("Authorization", ""))
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Other) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        other = f"http://127.0.0.1:{server.server_port}"
        for name in ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"):
            monkeypatch.setenv(name, "")  # so that they are put back afterwards
        monkeypatch.setenv("MLFLOW_TRACKING_URI", other)
        workflow = Workflow(
            Settings(home=tmp_path, tracking_uri=f"{other}/nephron", tracking_password="secret")
        )
        with pytest.raises(NephronError):
            workflow.history("any")
        ours = set(sent)
        sent.clear()
        with pytest.raises(InvalidRequestError, match="cannot be loaded"):
            workflow.import_model("models:/theirs/1", "own", INPUTS, "krt:5", None)
        server.shutdown()
    assert ours == {f"Basic {base64.b64encode(b'admin:secret').decode()}"}
    assert set(sent) == {""}
