"""The gate, for models that were fitted elsewhere and for risks in patients who are lost or die."""

import json
import re
from copy import deepcopy

import polars as pl
import pytest
from click.testing import CliRunner

from nephron import InvalidRequestError, UnusableVersionError, Version
from nephron.validation.cohort import Cohort
from nephron_cli.main import main
from tests.support import bundled, mlflow_of, set_champion
from tests.support.cohorts import FOLLOWUP, followed_frame, gfr_cohort, gfr_frame, leicester

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("undrawn")]

THEIRS = followed_frame(400, 99)  # the patients that a model was fitted on elsewhere


def objections(workflow, label):
    """The text of each, by its override. None if it is promoted."""
    try:
        workflow.promote(label, "because")
    except UnusableVersionError as error:
        return {
            name: why for why, name in re.findall(r"- (.*) \(--override (.*)\)", str(error))
        } or {"final": str(error)}
    return None


def kfre(**changes):
    """KFRE-4's parameters, with other baselines under keys such as risk_5y__other."""
    parameters = deepcopy(bundled("kfre-4").parameters)
    for key, survival in changes.items():
        horizon, region = key.split("__")
        parameters["survival"][horizon][region.replace("_", "-")] = survival
    return parameters


@pytest.fixture
def folder(tmp_path, name):
    def write(parameters):
        manifest = f'name = "{name}"\nplugin = "equations"\nprovenance = "{name}"'
        (tmp_path / "model.toml").write_text(manifest)
        (tmp_path / "parameters.json").write_text(json.dumps(parameters))
        return tmp_path

    return write


@pytest.fixture
def register(workflow, folder):
    return lambda parameters, on=THEIRS: workflow.register(
        folder(parameters), None if on is None else Cohort(on)
    )


@pytest.mark.parametrize("hazard", [0.2, 0.5, 1, 2, 5])
def test_only_the_true_hazard_passes(workflow, register, hazard):
    label = register(kfre(risk_2y__other=0.9832**hazard, risk_5y__other=0.9365**hazard))
    evaluated = workflow.evaluate(label, Cohort(followed_frame(6000)))
    if hazard == 1:
        ratios = [each.figures["observed_over_expected"].value for each in evaluated.evaluations]
        assert (ratios, objections(workflow, label)) == (pytest.approx([1, 1], abs=0.05), None)
    else:
        assert "observed / expected is" in objections(workflow, label)["low-accuracy"]


def test_a_mistyped_baseline_shows_in_whichever_output_it_is(workflow, register):
    label, cohort = register(kfre(risk_5y__other=0.99365)), Cohort(followed_frame(3000))
    workflow.evaluate(label, cohort, horizon=2)
    assert objections(workflow, label) == {
        "unevaluated": "no evaluation covers kidney replacement within 5 years"
    }
    workflow.evaluate(label, cohort)
    assert "within 5 years" in objections(workflow, label)["low-accuracy"]


def test_a_mistyped_baseline_shows_in_whichever_stratum_it_is(workflow, register):
    label = register(kfre(risk_5y__north_america=0.9924))
    workflow.evaluate(label, Cohort(followed_frame(3000)))
    assert "5 years with region=north-america" in objections(workflow, label)["unevaluated"]
    few = followed_frame(200, 1).with_columns(region=pl.lit("north-america"))
    pooled = workflow.evaluate(label, Cohort(pl.concat([followed_frame(3000), few])))
    assert pooled.evaluations[1].figures["observed_over_expected"].value < 1.15
    assert "patients of region=north-america" in objections(workflow, label)["low-accuracy"]


def test_a_stratum_with_new_answers_needs_enough_events_of_its_own(workflow, register):
    label, hazard = register(kfre(risk_5y__uk=0.96)), 0.67
    uk = followed_frame(150, 1, hazard).with_columns(region=pl.lit("uk"))
    workflow.evaluate(label, Cohort(pl.concat([followed_frame(3000), uk])))
    assert "5 years with region=uk too" in objections(workflow, label)["few-patients"]


def test_a_horizon_that_nobody_reaches_is_skipped_and_named(workflow, register):
    label = register(kfre(risk_5y__other=0.94))
    evaluated = workflow.evaluate(label, Cohort(followed_frame(3000, last_contact=(0, 4))))
    assert [each.target.years for each in evaluated.evaluations] == [2]
    assert (
        "0 patients followed for 5 years" in evaluated.skipped["kidney replacement within 5 years"]
    )
    assert ("Not evaluated" in evaluated.report, *objections(workflow, label)) == (
        True,
        "unevaluated",
    )


def test_the_uk_baseline_beats_the_champion_on_leicester(workflow, register, name):
    set_champion(
        workflow.registry, name, Version.create("equations", kfre(), "imported", "as published")
    )
    label = register(kfre(risk_2y__other=0.9878, risk_5y__other=0.957))
    evaluated = workflow.evaluate(label, Cohort(leicester(), values={"region": "other"}))
    assert evaluated.evaluations[1].comparisons[0].difference["brier"].high < 0
    assert objections(workflow, label) is None


def test_unknown_training_patients_never_count_as_unseen(workflow, register):
    parameters, fitted, others = (
        kfre(risk_5y__other=0.94),
        *map(followed_frame, (2000, 2001), (1, 2)),
    )
    label = register(parameters, on=None)
    assert "figures flatter it" in workflow.evaluate(label, Cohort(fitted)).report
    assert objections(workflow, label).keys() == {"unknown-training"}
    child = workflow.recalibrate(label, Cohort(followed_frame(6000, 3))).label
    assert objections(workflow, child).keys() == {"unknown-training"}

    assert register(parameters, on=fitted) == label
    assert objections(workflow, label).keys() == {"unknown-training"}  # that evaluation had them
    with pytest.raises(InvalidRequestError, match="has other patients already"):
        register(parameters, on=others)
    assert workflow.evaluate(label, Cohort(pl.concat([fitted, others]))).evaluation.patients == 2001
    assert objections(workflow, label) is None


def test_a_version_cannot_call_itself_refit_to_hide_its_patients(workflow, name):
    version = Version.create("equations", kfre(risk_5y__other=0.94), "refit", name)
    label = f"{name}@{workflow.registry.register(name, version)}"
    workflow.evaluate(label, Cohort(followed_frame(2000)))
    assert objections(workflow, label).keys() == {"unknown-training"}
    (overridden,) = workflow.promote(label, "fitted abroad", ["unknown-training"]).overrides
    assert overridden.startswith("unknown-training")


def test_training_patients_that_cannot_be_read_are_not_taken_as_known(register):
    with pytest.raises(InvalidRequestError, match="rows are invalid"):
        register(kfre(), on=THEIRS.rename({"acr [mg/g]": "acr"}))


def test_the_rest_of_a_file_whose_early_leavers_were_not_fitted_on_is_no_sample(workflow, register):
    frame = followed_frame(4000, 4)
    label = register(kfre(), on=frame[:3000].filter(pl.col("krt") | (pl.col(FOLLOWUP) > 2)))
    with pytest.raises(InvalidRequestError, match="would understate the risk"):
        workflow.evaluate(label, Cohort(frame))


@pytest.mark.parametrize("scale", [80 / 2.5, 80 * 2])
def test_a_new_name_does_not_escape_the_published_comparator(workflow, name, scale):
    def train(seed):
        cohort = Cohort(gfr_frame(1500, seed, scale).filter(pl.col("creatinine [mg/dL]") > 0.8))
        return workflow.train("ann-gfr", cohort, name, {"method": "spline"})

    (compared,) = (trained := train(0)).held_out.evaluation.comparisons
    assert (compared.label, compared.published) == ("ckd-epi-2021-cr@1", True)
    assert objections(workflow, trained.label).keys() == {"suspect-cohort"}
    workflow.promote(trained.label, "in haste", ["suspect-cohort"])
    assert "suspect-cohort" in objections(workflow, train(1).label)  # though the champion agrees


def test_a_first_champion_is_held_to_the_published_comparator(workflow, register):
    """KFRE-4 is the truth, so a hazard 1.3 times as high is worse, though within the limits."""
    label = register(kfre(risk_2y__other=0.9832**1.3, risk_5y__other=0.9365**1.3))
    workflow.evaluate(label, Cohort(followed_frame(6000)))
    found = objections(workflow, label)
    assert found.keys() == {"worse-than-published"}
    assert "above a published model's" in found["worse-than-published"]


def test_a_cohort_without_deaths_cannot_vouch_for_a_risk(workflow, register):
    label, frame = register(kfre()), followed_frame(6000)
    workflow.evaluate(label, Cohort(frame.drop("death")))
    assert "no-deaths" in objections(workflow, label)
    assert all("records no deaths" in each.standing for each in workflow.evaluations(label))
    workflow.evaluate(label, Cohort(frame))
    assert "no-deaths" not in (objections(workflow, label) or {})


def test_the_comparator_is_one_that_can_score_the_patients(workflow):
    def compared(model, frame, **values):
        (found,) = workflow.evaluate(model, Cohort(frame, values=values)).evaluation.comparisons
        return found

    children = gfr_frame(200).with_columns(age=5 + pl.col("age") / 10)
    assert compared("ckid-u25-cr", children, height="130 cm").label == "ekfc-cr@1"
    clinic = followed_frame(1500).drop("region").filter(pl.col("egfr [mL/min/1.73m2]") < 29)
    kfre = compared("progres-ckd-6@research", clinic, setting="kidney-clinic")
    assert (kfre.label, *kfre.theirs) == ("kfre-4@1 (region=other)", "auc")


def test_a_cohort_that_no_published_model_can_score_needs_an_override(workflow, name):
    frame = followed_frame(6000).drop("acr [mg/g]", "region")
    trained = workflow.train("progres-ckd", Cohort(frame), name)
    assert "kfre-4 takes age, sex, egfr, acr" in trained.report
    assert objections(workflow, trained.label).keys() == {"no-comparator"}


def test_evaluate_gives_json_and_a_report_that_say_who_and_when(
    workflow, own_home, tmp_path, register
):
    label, origin = register(kfre(risk_5y__other=0.941)), "Ward <b>7</b>, 2015 to 2020"
    frame = followed_frame(2000).with_columns(
        index_date=pl.format("03/04/{}", 2015 + pl.int_range(2000) % 3)
    )
    frame.write_csv(file := tmp_path / "cohort.csv")
    runner, page = CliRunner(env={"NEPHRON_HOME": str(own_home)}), tmp_path / "report.html"
    arguments = [label, str(file), "--origin", origin, "--format", "json", "--report", str(page)]
    found = json.loads(runner.invoke(main, ["evaluate", *arguments]).stdout)

    two, five = found["evaluations"]
    assert (found["origin"], five["entered"], five["target"]["years"]) == (
        origin,
        "2015 to 2017",
        5,
    )
    assert five["events"] == len(frame.filter("krt", pl.col(FOLLOWUP) <= 5))
    thresholds = [
        [t["title"] for t in each["tables"] if "Acting" in t["title"]] for each in (two, five)
    ]
    assert re.findall(r"\d+%", str(thresholds)) == ["10%", "40%", "5%"]
    flagged = five["tables"][0]["figures"]["kfre-4@1"]["flagged"]["value"]
    assert flagged == pytest.approx((frame["true_5y"] >= 0.05).mean())
    assert five["baseline"]["rows"][1][:2] == [
        "age, years",
        "{:.3g} ({:.3g} to {:.3g})".format(
            *(frame["age"].quantile(q, "linear") for q in (0.5, 0.25, 0.75))
        ),
    ]
    for text in ("Ward &lt;b&gt;7", "Baseline", "Follow-up at 5 years", "Age 80 and over"):
        assert text in page.read_text()

    assert runner.invoke(main, ["evaluations", label]).stdout.count(origin) == 2
    mlflow = mlflow_of(workflow.registry)
    experiment = mlflow.get_experiment_by_name("nephron").experiment_id
    (run,) = mlflow.search_runs([experiment], f"run_name = '{label}: evaluation'")
    assert run.data.metrics["auc"] == two["figures"]["auc"]["value"]
    assert run.data.metrics["krt-5.auc"] == five["figures"]["auc"]["value"]


def test_register_takes_the_fitted_patients_from_the_command_line(
    workflow, own_home, folder, tmp_path
):
    gfr_frame(300).rename({"sex": "gender"}).write_csv(file := tmp_path / "fitted.csv")
    arguments = [
        str(folder(bundled("mdrd").parameters)),
        "--fitted-on",
        str(file),
        "--column",
        "sex=gender",
    ]
    done = CliRunner(env={"NEPHRON_HOME": str(own_home)}).invoke(main, ["register", *arguments])
    with pytest.raises(InvalidRequestError, match=r"300  .* was fitted on them"):
        workflow.evaluate(done.stdout.split()[-1], gfr_cohort(300))
