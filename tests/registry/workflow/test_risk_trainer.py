"""A stranger's trainer for a risk, written from the plugin guide."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from nephron import Estimator, Field, InvalidRequestError, Plugin, Spec, Target, Trainer, flag
from nephron.contract.plugin import installed_plugins
from nephron.quantities import EGFR, probability
from nephron.runtime.settings import Settings
from nephron.validation.cohort import Cohort
from nephron.validation.training import train
from nephron_registry.workflow import Workflow
from tests.support import score
from tests.support.cohorts import followed_frame, risk_frame

TWO_YEARS = Target("krt", 2)


def build(parameters):
    def by_stage(patients):
        risk = np.where(patients["egfr"] < 20, parameters["under"], parameters["over"])
        risk = risk * (1 - patients["egfr"] / 1000)
        return {"risk": risk, "high": risk > 0.1}

    outputs = [
        Field(probability("risk", "Risk"), target=TWO_YEARS),
        Field(flag("high", "Over 10%")),
    ]
    spec = Spec("Two steps", "Nobody", "None", [Field(EGFR)], outputs, {"egfr": "25 mL/min/1.73m2"})
    return Estimator(spec, by_stage)


def fit(patients, events, seed):
    under = patients["egfr"] < 20
    return {"under": events[under].mean(), "over": events[~under].mean()}


def named(frame, prefix):
    return Cohort(frame.with_columns(patient_id=pl.format(prefix + "{}", pl.int_range(len(frame)))))


@pytest.fixture
def workflow(tmp_path, monkeypatch):
    trainer = Trainer(lambda _: [Field(EGFR)], lambda _: TWO_YEARS, fit)
    monkeypatch.setitem(installed_plugins(), "steps", Plugin(build, trainer=trainer))
    return Workflow(Settings(home=tmp_path))


@pytest.mark.slow
def test_it_trains_passes_the_gate_and_recalibrates(workflow):
    with pytest.raises(InvalidRequestError, match="events to fit on; it takes 30"):
        workflow.train("steps", Cohort(risk_frame(150)), "steps")
    with pytest.raises(InvalidRequestError, match="too many patients leave"):
        workflow.train("steps", Cohort(risk_frame(5000, lost=0.6)), "steps")

    trained = workflow.train("steps", named(risk_frame(6000), "a"), "steps")
    ratio = trained.held_out.evaluation.figures["observed_over_expected"]
    assert ratio.low < 1 < ratio.high
    expected = ["worse-than-published", "no-deaths"]  # it has only eGFR, and nobody died
    overridden = workflow.promote(trained.label, "checked", expected).overrides
    assert [objection.partition(":")[0] for objection in overridden] == expected

    workflow.recalibrate("steps", named(risk_frame(6000, 1, odds_ratio=3), "b"))
    first, second = (
        workflow.registry.fetch(e) for e in workflow.registry.entries() if e.name == "steps"
    )
    before, after = (score(version, egfr="25 mL/min/1.73m2") for version in (first, second))
    assert (before["high"], after["risk"] > 0.1, "high" in after) == ("no", True, False)


def weighted_fit(patients, followup, seed):
    under = patients["egfr"] < 20
    return {"under": followup[under].risk, "over": followup[~under].risk}


@pytest.mark.parametrize(
    ("own", "last_contact"),
    [({}, (1.9, 6)), ({"fit": weighted_fit, "takes_followup": True}, (0, 3))],
)
def test_a_fit_gives_the_risk_as_it_happens(monkeypatch, own, last_contact):
    """Those who die first have no event, and a fit that takes the weights may lose many."""
    trainer = replace(Trainer(lambda _: [Field(EGFR)], lambda _: TWO_YEARS, fit), **own)
    monkeypatch.setitem(installed_plugins(), "steps", Plugin(build, trainer=trainer))
    frame = followed_frame(30_000, last_contact=last_contact)
    fitted = train("steps", Cohort(frame).read(TWO_YEARS, [Field(EGFR)]), {}).version.parameters
    truth = frame.filter(pl.col("egfr [mL/min/1.73m2]") < 20)["true_2y"].mean()
    assert fitted["under"] == pytest.approx(truth, rel=0.04)
