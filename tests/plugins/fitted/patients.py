"""Invented patients as a data scientist holds them, and a comparison with a model's own answers."""

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from nephron.engine.version import Model
from nephron.tables.frames import score_frame
from nephron.tables.layout import Layout
from nephron.tables.scoring import TableScorer
from nephron.validation.cohort import Cohort
from nephron.validation.converting import convert
from tests.support.cohorts import followed_frame

UNITS = {"age": "years", "egfr": "mL/min/1.73m2", "acr": "mg/mmol"}
NUMBERS = list(UNITS)


def patients(size, seed):
    """Values are rounded as a lab's are, so that many lie on a tree's thresholds."""
    drawn, draws = followed_frame(size, seed).to_pandas(), np.random.default_rng(seed)
    acr = (drawn["acr [mg/g]"] / 8.84).round(1).mask(draws.random(size) < 0.1)
    cause = pd.Series(draws.choice(["cystic", "diabetic", "other"], size))
    return pd.DataFrame(
        {
            "age": drawn["age"],
            "egfr": drawn["egfr [mL/min/1.73m2]"].round().astype(int),
            "acr": acr,
            "sex": drawn["sex"].map({"F": "Female", "M": "Male"}),
            "smoker": draws.integers(0, 2, size),
            "cause": cause.mask(draws.random(size) < 0.1),
            "clinic": draws.choice([1, 2, 7], size),
            "krt": drawn["krt"].astype(int),
            "death": drawn["death"].astype(int),
            "followup_years": drawn["followup [a]"],
        }
    )


TRAIN, TEST = patients(1200, 1), patients(600, 2)
EVENT = (TRAIN["krt"] == 1) & (TRAIN["followup_years"] <= 5)


def inputs_of(columns):
    return {name: UNITS.get(name, "") for name in columns}


def imported(fitted, inputs, target="krt:5", train=TRAIN, **layout):
    targets = [target] if isinstance(target, str) else target
    return convert(fitted, "own", inputs, targets, Cohort(train, **layout))[0]


def answers(version, frame=TEST):
    """Scores `frame` with its age in months and its ACR in mg/g, which no model was fitted in."""
    taken = {field.name for field in version.load().spec.inputs}
    units = {"age": "months", "egfr": UNITS["egfr"], "acr": "mg/g"}
    converted = frame.assign(age=frame["age"] * 12, acr=frame["acr"] * 8.84)
    scorer = TableScorer.local(Model("own", "1", version, version.load()), {})
    layout = Layout(units={name: unit for name, unit in units.items() if name in taken})
    return score_frame(scorer, converted[[c for c in converted if c in taken]], layout)


def assert_same(scored, expected, output="risk_5y", least=0.8):
    """Those who are scored get the model's own answer, and the rest are out of its range."""
    ok = (scored["status"] == "ok").to_numpy()
    assert ok.mean() > least
    assert scored["reason"][~ok].str.match("unsupported|missing").all()
    np.testing.assert_allclose(scored[output][ok], np.asarray(expected)[ok], rtol=0, atol=1e-5)


def own_answers(model, frame):
    return model.predict_proba(frame)[:, 1] if is_classifier(model) else model.predict(frame)
