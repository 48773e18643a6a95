import re
import subprocess
from datetime import datetime

import polars as pl
import pytest

from nephron import InvalidRequestError, UnusableVersionError
from nephron.runtime.settings import Settings
from nephron.validation.cohort import Cohort
from nephron_registry import history as history_module
from nephron_registry.history import live_during
from nephron_registry.workflow import Workflow
from tests.support import BIN, WOMAN, environment, eventually, mlflow_of, toy, wait_for_champion
from tests.support.cohorts import MGFR, gfr_cohort, gfr_frame, risk_frame

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("undrawn")]

SPLINE = {"method": "spline"}


@pytest.fixture
def train(workflow, name):
    def run(cohort, **keywords):
        return workflow.train("ann-gfr", cohort, name, **{"settings": SPLINE} | keywords).label

    return run


def objection(workflow, label, *overrides):
    with pytest.raises(UnusableVersionError, match="is not promoted") as raised:
        workflow.promote(label, "because", overrides)
    return str(raised.value)


def champion(workflow, name):
    return next(
        (
            e.number
            for e in workflow.registry.entries()
            if e.name == name and "champion" in e.aliases
        ),
        None,
    )


def test_training_logs_a_run_with_no_patient_in_it(workflow, name, train, own_home):
    frame = gfr_frame(800).with_columns(patient_id=pl.format("MRN{}X", pl.int_range(800)))
    assert train(Cohort(frame), seed=3) == train(Cohort(frame), seed=3) == f"{name}@1"
    mlflow = mlflow_of(workflow.registry)
    run = mlflow.get_run(mlflow.get_model_version(name, "1").run_id)
    assert (run.data.params["seed"], run.data.params["method"]) == ("3", "spline")
    assert run.data.params["data"].startswith("sha256:")
    assert run.data.metrics["p30"] > 90
    assert len(mlflow.list_artifacts(run.info.run_id, "plots")) == 2
    stored = b"".join(path.read_bytes() for path in own_home.rglob("*") if path.is_file())
    values = [f"{value:.12f}"[:10] for column in (MGFR, "age") for value in frame[column][:50]]
    assert not any(text.encode() in stored for text in [*frame["patient_id"][:50], *values])
    assert champion(workflow, name) is None


def test_a_failed_training_registers_nothing(workflow, name, train):
    with pytest.raises(InvalidRequestError, match="patients to evaluate on"):
        train(gfr_cohort(200), holdout=0.01)
    assert not mlflow_of(workflow.registry).search_registered_models(f"name = '{name}'")


def test_fitted_patients_are_recognised_and_never_count(workflow, train):
    frame = gfr_frame(400).with_columns(patient_id=pl.int_range(400))
    label = train(Cohort(frame), holdout=0)
    assert "no evaluation on real patients" in objection(workflow, label, "few-patients")
    creatinine = pl.col("creatinine [mg/dL]")
    resaved = frame.reverse().select("sex", "age", MGFR, creatinine_umol_l=creatinine * 88.4)
    remeasured = gfr_frame(400, seed=9).with_columns(
        patient_id=pl.format("00{}.0", pl.int_range(400))
    )
    with pytest.raises(InvalidRequestError, match="rounded differently"):
        workflow.evaluate(label, Cohort(resaved.with_columns(pl.col("creatinine_umol_l").round())))
    for again in (resaved, remeasured):
        with pytest.raises(InvalidRequestError, match=r"400  .* was fitted on them"):
            workflow.evaluate(label, Cohort(again))
    mixed = workflow.evaluate(label, Cohort(pl.concat([frame, gfr_frame(150, 1)], how="diagonal")))
    assert mixed.evaluation.patients + sum(mixed.evaluation.refused.values()) in range(147, 151)
    assert workflow.promote(label, "new patients").overrides == []


def test_a_recalibration_inherits_its_parents_patients(workflow, train):
    label = workflow.recalibrate(
        train(gfr_cohort(300), holdout=0), gfr_cohort(300, 1), holdout=0
    ).label
    for seed in (0, 1):
        with pytest.raises(InvalidRequestError, match="was fitted on them"):
            workflow.evaluate(label, gfr_cohort(300, seed))


def test_another_site_secret_cannot_vouch_for_a_version(train, own_home):
    label = train(gfr_cohort(200, 77), holdout=0)
    with pytest.raises(InvalidRequestError, match="another site_secret"):
        Workflow(Settings(home=own_home, site_secret="x" * 32)).evaluate(label, gfr_cohort(200, 77))


def test_simulated_patients_never_count(workflow, train):
    label = train(Cohort(gfr_frame(1000, 2).with_columns(simulated=True)))
    assert (
        workflow.registry.fetch(
            next(e for e in workflow.registry.entries() if e.label == label)
        ).evidence
        == "simulated"
    )
    assert "cannot be overridden" in objection(workflow, label, "few-patients", "low-accuracy")


def test_few_patients_and_low_accuracy_each_need_their_own_recorded_override(workflow, name, train):
    label = train(gfr_cohort(300, noise=0.5))
    assert objection(workflow, label).count("--override") == 2
    assert "not at least 75" in objection(workflow, label, "few-patients")
    workflow.promote(label, "a pilot", ["few-patients", "low-accuracy", "other-fields"])
    (event,) = workflow.history(name)
    assert [o.partition(":")[0] for o in event.overrides] == ["few-patients", "low-accuracy"]


def test_a_risk_needs_a_hundred_events(workflow, name):
    label = workflow.recalibrate("kfre-4", Cohort(risk_frame(1500)), name).label
    assert "100 events" in objection(workflow, label)
    workflow.evaluate(label, Cohort(risk_frame(1500, 1)))
    assert objection(workflow, label).count("--override") == 1
    workflow.promote(label, "enough events, and nobody died", ["no-deaths"])
    assert champion(workflow, name) == "1"


def test_a_worse_version_cannot_hide_behind_a_kinder_evaluation(workflow, train):
    stale = train(gfr_cohort(1000, 3, scale=95))
    workflow.promote(train(gfr_cohort(1000, 4)), "the first")
    assert "no evaluation compares it with the present champion" in objection(workflow, stale)
    workflow.evaluate(stale, gfr_cohort(1000, 5))
    workflow.evaluate(stale, gfr_cohort(1000, 6, scale=95))
    assert "below the champion's" in objection(workflow, stale)


def test_a_version_that_would_break_or_refuse_callers_needs_an_override(workflow, train):
    workflow.promote(train(gfr_cohort(1000, 7)), "the first")
    with_bmi = gfr_frame(1000, 8).with_columns(bmi_kg_m2=20 + pl.int_range(1000) % 15)
    assert "newly needs bmi" in objection(
        workflow, train(Cohort(with_bmi), settings=SPLINE | {"extra": "bmi"})
    )
    young = train(Cohort(gfr_frame(2000, 9).filter(pl.col("age") < 50)))
    workflow.evaluate(young, gfr_cohort(600, 10))
    assert "more of the patients" in objection(workflow, young)
    assert "only age 20 to 35 years" in objection(
        workflow, train(Cohort(gfr_frame(5000, 20).filter(pl.col("age") < 35)))
    )


def test_rows_of_one_patient_count_once(workflow, train):
    visits = gfr_frame(2400, 21).with_columns(patient_id=pl.int_range(2400) // 12)
    assert re.search(
        r"on \d\d patients \(--override few-patients", objection(workflow, train(Cohort(visits)))
    )
    with pytest.raises(InvalidRequestError, match="48 patients to fit on"):
        train(Cohort(visits.head(720)))


def test_a_wrong_unit_is_not_taken_for_an_improvement(workflow, train):
    workflow.promote(train(gfr_cohort(1000, 22)), "the first")
    assert "check the file's units" in objection(
        workflow, train(gfr_cohort(1000, 23, scale=80 / 1.73))
    )


def test_a_mistaken_evaluation_can_be_withdrawn_on_the_record(workflow, train):
    label, mlflow = train(gfr_cohort(1000, 24)), mlflow_of(workflow.registry)
    workflow.evaluate(label, gfr_cohort(200, 25, scale=40))
    experiment = mlflow.get_experiment_by_name("nephron").experiment_id
    (run,) = mlflow.search_runs([experiment], f"run_name = '{label}: evaluation'")
    mlflow.delete_run(run.info.run_id)
    assert re.findall("--override ([a-z-]+)", objection(workflow, label)) == ["withdrawn"]
    assert (
        "were deleted: P30" in workflow.promote(label, "the wrong file", ["withdrawn"]).overrides[0]
    )


def test_a_copy_or_a_reused_number_has_not_passed_the_gate(workflow, name, train):
    workflow.promote(train(gfr_cohort(600, 26)), "the first")
    mlflow = mlflow_of(workflow.registry)
    mlflow.copy_model_version(f"models:/{name}/1", f"{name}-copy")
    mlflow.delete_registered_model(name)
    mlflow.copy_model_version(f"models:/{name}-copy/1", name)
    mlflow.set_model_version_tag(name, "1", "nephron.digest", toy(1).digest)
    for model in (name, f"{name}-copy"):
        mlflow.set_registered_model_alias(model, "champion", "1")
        assert champion(workflow, model) is None


def test_history_outlasts_a_cut_off_promotion_and_deletions(workflow, name, train, monkeypatch):
    mlflow = mlflow_of(workflow.registry)
    for seed in (28, 29):
        workflow.promote(train(gfr_cohort(600, seed)), "early", ["worse-than-champion"])
    label = train(gfr_cohort(600, 30))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(history_module, "record", lambda *_: 1 / 0)
        workflow.promote(label, "cut off", ["worse-than-champion"])
    mlflow.delete_experiment(mlflow.get_experiment_by_name("nephron-history").experiment_id)
    mlflow.delete_model_version(name, "2")
    assert workflow.rollback(name).version == "1"
    assert [event.reason for event in workflow.history(name)] == [
        "early",
        "early",
        "cut off",
        "rolled back",
    ]


def test_history_says_what_was_live_and_rollback_walks_back(workflow, name, train):
    moments = [datetime.now()]
    for seed in (11, 12, 13):
        workflow.promote(train(gfr_cohort(1000, seed)), f"seed {seed}", ["worse-than-champion"])
        moments.append(datetime.now())
    assert [workflow.rollback(name).version for _ in range(2)] == ["2", "1"]
    with pytest.raises(InvalidRequestError, match="no earlier champion"):
        workflow.rollback(name)
    with pytest.raises(InvalidRequestError, match="give a reason"):
        workflow.promote(f"{name}@2", " ")
    history = workflow.history(name)
    assert [event.version for event in history] == ["1", "2", "3", "2", "1"]
    assert [[e.reason for e in live_during(history, at, at)] for at in moments] == [
        [],
        ["seed 11"],
        ["seed 12"],
        ["seed 13"],
    ]


def test_promotions_at_once_lose_no_record(workflow, name, train, own_home):
    labels = [train(gfr_cohort(600, seed)) for seed in (14, 15, 16)]
    flags = ["--override", "worse-than-champion", "--reason"]
    runs = [
        subprocess.Popen(
            [BIN / "nephron", "promote", label, *flags, label], env=environment(own_home)
        )
        for label in labels
    ]
    assert [run.wait() for run in runs] == [0, 0, 0]
    history = workflow.history(name)
    assert sorted(event.reason for event in history) == labels
    assert history[-1].version == champion(workflow, name)


def test_an_alias_moved_in_mlflow_is_honoured_only_past_the_gate(
    workflow, name, train, own_gateway
):
    def listed():
        return {m.version: m for m in own_gateway.client.models() if m.name == name}

    for seed in (17, 18):
        workflow.promote(train(gfr_cohort(600, seed)), "checked", ["worse-than-champion"])
    train(gfr_cohort(600, 19))
    wait_for_champion(own_gateway, name, 2)
    mlflow_of(workflow.registry).set_registered_model_alias(name, "champion", "3")
    eventually(
        lambda: "3" in listed() and "has not passed the promotion gate" in listed()["3"].held_back
    )
    assert own_gateway.client.score(name, **WOMAN).model == f"{name}@2"
    eventually(lambda: f"{name}@3 is held back" in own_gateway.log)

    mlflow_of(workflow.registry).set_registered_model_alias(name, "champion", "1")
    eventually(lambda: own_gateway.client.score(name, **WOMAN).model == f"{name}@1")
    assert [(e.action, e.version) for e in workflow.history(name)][-1] == ("moved in MLflow", "1")


def test_a_version_that_fails_conformance_is_not_promoted(workflow, name):
    workflow.registry.register(name, toy(1, leaky=True))
    assert "depends on who else is scored" in objection(workflow, f"{name}@1")
