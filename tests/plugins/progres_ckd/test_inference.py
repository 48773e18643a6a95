import httpx
import numpy as np
import polars as pl
import pytest
from pgmpy.inference import VariableElimination
from scipy.stats import entropy

from benchmarks.progres import read
from benchmarks.progres_peer import (
    TABLE_1,
    evidence_of,
    header,
    invent_cohort,
    pgmpy_model,
    uncalibrated,
)
from nephron import InvalidRequestError, Version
from nephron.rows import plain, row_of
from nephron.runtime.settings import Settings
from nephron.statistics.risk import referral
from nephron.validation.cohort import Cohort
from nephron.validation.training import train
from nephron_progres_ckd.variables import CUTS, DIABETES_KINDS
from nephron_registry.workflow import Workflow
from tests.support import bundled, eventually, score

EGFR = {"egfr": "22 mL/min/1.73m2"}
CLINIC = {"setting": "kidney-clinic", **EGFR}


def answers(version, frame, **options):
    scorer = version.load()
    batch = scorer.score(read(frame).columns, len(frame), scorer.read_options(row_of(options)))
    return [plain(row) for row in batch.outcomes()]


@pytest.mark.slow
@pytest.mark.parametrize("missing", [0, 0.3, 0.9])
def test_posteriors_impacts_and_information_against_pgmpy(trained, missing):
    parameters = uncalibrated(trained.parameters)
    network, patients = parameters["networks"]["any"], invent_cohort(25, 1, missing)
    oracle = VariableElimination(pgmpy_model(network))

    def query(name, evidence):
        return oracle.query([name], evidence, show_progress=False).values

    found = answers(
        Version.create("progres-ckd", parameters, "imported", ""), patients, explain=True
    )
    for number, (patient, ours) in enumerate(
        zip(patients.iter_rows(named=True), found, strict=True)
    ):
        known = evidence_of(patient, network)
        assert ours["risk"] == pytest.approx(query("event", known)[0], abs=1e-9)
        if number < 3:
            impacts = {
                n: query("event", {n: state})[0] / network["prior"] for n, state in known.items()
            }
            assert {f["variable"]: f["impact"] for f in ours["findings"]} == pytest.approx(impacts)
            gains = {
                name: entropy(query("event", known))
                - sum(
                    p * entropy(query("event", known | {name: s}))
                    for s, p in enumerate(query(name, known))
                )
                for name in network["nodes"].keys() - known
            }
            assert {t["variable"]: t["information"] for t in ours["next_tests"]} == pytest.approx(
                gains, abs=1e-9
            )
            assert [t["variable"] for t in ours["next_tests"]] == sorted(
                gains, key=gains.get, reverse=True
            )


@pytest.mark.slow
def test_each_horizon_has_the_papers_variables(trained):
    short = train("progres-ckd", read(invent_cohort(4000)), {"months": 6}).version
    sizes = [len(version.parameters["networks"]["any"]["nodes"]) for version in (trained, short)]
    assert (sizes, score(short, egfr="30 mL/min/1.73m2").reason) == ([34, 28], "unsupported")


@pytest.mark.parametrize("missing", [0, 0.5, 0.9, 1])
def test_calibration_holds_whatever_is_missing(trained, missing):
    patients = invent_cohort(20_000, 2, missing)
    risks = read(patients).score(trained.load()).spread()["risk"].values
    assert 0.8 <= patients["krt"].mean() / np.nanmean(risks) <= 1.25


def test_supplying_the_missing_values_keeps_the_risk_in_its_range(trained):
    has_diabetes = pl.any_horizontal(pl.col(DIABETES_KINDS) == "yes")
    complete = invent_cohort(300, 3, missing=0).with_columns(diabetes=has_diabetes)
    partial = complete.drop(map(header, ["acr", "age", "dementia"]))
    for before, after in zip(answers(trained, partial), answers(trained, complete), strict=True):
        assert before["risk_low"] - 1e-12 <= after["risk"] <= before["risk_high"] + 1e-12
        assert after["risk_high"] - after["risk_low"] < 1e-12


@pytest.mark.parametrize("model", ["progres-ckd-24", "progres-ckd-6", "trained"])
def test_risk_never_falls_as_egfr_falls_or_acr_rises(trained, model):
    version = trained if model == "trained" else bundled(model)
    scorer, others = (
        version.load(),
        [{}, {"age": 45, "sex": "M", "diabetes": True, "albumin": "3 g/dL"}],
    )
    for setting, network in version.parameters["networks"].items():
        egfrs, acrs = np.arange(*network["egfr"])[::-1], [None, 1, *CUTS["acr"], 9000]
        for rest in others:
            rest = rest | ({} if setting == "any" else {"setting": setting})
            rows = [
                row_of(rest | {"egfr": f"{e} mL/min/1.73m2", "acr": a and f"{a} mg/g"})
                for e in egfrs
                for a in acrs
            ]
            risks = np.reshape(
                [plain(row)["risk"] for row in scorer.score_rows(rows, {})], (len(egfrs), -1)
            )
            assert (np.diff(risks, axis=0) >= 0).all()
            assert (np.diff(risks[:, 1:], axis=1) >= 0).all()


def test_absent_is_not_no_and_invalid_is_not_absent():
    risks = {
        score("progres-ckd-24", **CLINIC, diabetes=value)["risk"] for value in (None, "no", "yes")
    }
    assert len(risks) == 3
    assert score("progres-ckd-24", **CLINIC, albumin="<2 g/dL").reason == "censored"


@pytest.mark.parametrize(
    ("change", "reason", "field"),
    [
        ({"egfr": None}, "missing", "egfr"),
        ({"setting": None}, "missing", "setting"),
        ({"age": 17}, "unsupported", "age"),
        ({"egfr": "30 mL/min/1.73m2"}, "unsupported", "egfr"),
        ({"egfr": "60 mL/min/1.73m2", "setting": "primary-care"}, "unsupported", "egfr"),
        ({"diabetes": "no", "diabetic_kidney_disease": "yes"}, "conflicting_values", "diabetes"),
    ],
)
def test_who_is_refused(change, reason, field):
    refusal = score("progres-ckd-24", **CLINIC | change)
    assert (refusal.reason, refusal.field) == (reason, field)


def test_the_answer_says_what_it_converted_and_what_it_did_not_use():
    found = score("progres-ckd-24", **CLINIC, pcr="500 mg/g", ferritin="90 ug/L", smoking="never")
    assert (found["acr_source"], found["unused"]) == ("pcr", "ferritin, smoking")
    assert found["risk"] == score("progres-ckd-24", **CLINIC, acr="219.6 mg/g")["risk"]
    assert "findings" not in found


def test_diabetes_of_no_stated_kind_is_listed_as_unused(trained):
    assert score(trained, **EGFR, diabetes="yes")["unused"] == "diabetes"
    assert "unused" not in score(trained, **EGFR, diabetes="no")


def test_too_few_events_in_one_setting_are_counted():
    frame = invent_cohort(1000).with_columns(
        setting=pl.when(pl.int_range(1000) < 15)
        .then(pl.lit("primary-care"))
        .otherwise(pl.lit("kidney-clinic"))
    )
    with pytest.raises(InvalidRequestError, match=r"primary-care has \d events in \d+ patients"):
        train("progres-ckd", read(frame), {})


def test_a_generated_cohort_trains_registers_and_serves_with_explanations(home, remote, local):
    cohort = Cohort(invent_cohort(3000, 4).with_columns(simulated=True))
    developed = Workflow(Settings(home=home)).train("progres-ckd", cohort, "generated")
    assert "Number needed to treat" in developed.held_out.report
    patient, results = EGFR | {"smoking": "current", "pth": "20 pmol/L"}, []
    for gateway in (local, remote):
        eventually(lambda g=gateway: any(model.name == "generated" for model in g.client.models()))
        results.append(gateway.client.score("generated@1", **patient, options={"explain": True}))
    body = {"model": "generated@1", "inputs": patient, "options": {"explain": True}}
    json = httpx.post(
        f"{remote.printed('progres-ckd on')}/score", json=body, trust_env=False
    ).json()
    assert results[0].outputs == results[1].outputs == json["outputs"]
    findings = {f["variable"]: f["finding"] for f in results[0]["findings"]}
    assert (findings["smoking"], findings["pth"]) == ("current", "at least 150 and below 300 pg/mL")
    assert {t["variable"] for t in results[0]["next_tests"]} == set(TABLE_1) - findings.keys()
    assert results[0].evidence == "simulated"


def test_the_short_horizon_starts_as_research_only(local):
    listed = {model.name: model.aliases for model in local.client.models()}
    assert (listed["progres-ckd-24"], listed["progres-ckd-6"]) == (["champion"], ["research"])


@pytest.mark.parametrize(
    ("sensitivity", "specificity", "published"),
    [(0.64, 0.85, (1725, 98, 18)), (0.76, 0.96, (732, 117, 6)), (1, 0, (10_000, 153, 65))],
)
def test_the_papers_referral_figures_follow_from_its_inputs(sensitivity, specificity, published):
    referred, *rest = referral(sensitivity, specificity, prevalence=0.046)
    assert (referred, *map(round, rest)) == (pytest.approx(published[0], abs=1), *published[1:])
