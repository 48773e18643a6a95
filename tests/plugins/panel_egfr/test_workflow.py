"""Training and adapting, as a data scientist does them."""

import json

import numpy as np
import polars as pl
import pytest

from benchmarks.panel_peer import invent_panel
from nephron import InvalidRequestError, conformance
from nephron.engine.version import Model
from nephron.gfr import MEASURED_GFR
from nephron.runtime.settings import Settings
from nephron.validation.cohort import Cohort
from nephron.validation.recalibrating import recalibrate
from nephron.validation.training import train
from nephron_panel_egfr import population, real_people, recipe
from nephron_panel_egfr.trainer import inputs
from nephron_registry.workflow import Workflow
from tests.plugins.panel_egfr.test_serving import AT_50, patient
from tests.support import bundled, score, shared_data

ARK_SETTINGS = {"markers": "creatinine, cystatin_c", "age_and_sex": "yes"}


def fit(frame, **settings):
    records = Cohort(frame).read(MEASURED_GFR, inputs(settings))
    return train("panel-egfr", records, settings).version


def adapted(version, frame):
    parent = Model("parent", "1", version, version.load())
    records = Cohort(frame).read(MEASURED_GFR, parent.scorer.spec.inputs)
    return recalibrate(parent, records)[0].version


def answers(version, frame):
    scorer = version.load()
    records = Cohort(frame).read(MEASURED_GFR, scorer.spec.inputs)
    outputs = records.score(scorer).spread()
    columns = {name: outputs[name].values for name in ("egfr", "egfr_low", "egfr_high")}
    discounted = outputs["discounted"].values.tolist()
    return pl.DataFrame(columns | {"mgfr": records.observed, "discounted": discounted}).drop_nans()


def simulated(size, seed=0, studies=range(9)):
    return population.draw(size, np.random.default_rng(seed), studies).frame()


@pytest.mark.slow
@pytest.mark.parametrize("size", [2, 17, 20])
def test_any_panel_of_a_labs_own_markers(size):
    frame, markers = invent_panel(size, 1500)
    version = fit(frame.head(1000), markers=markers)
    table = answers(version, frame.tail(500))
    assert 0.85 < table["mgfr"].is_between(table["egfr_low"], table["egfr_high"]).mean() < 0.95
    assert conformance.failures("own", version) == []


def test_two_markers_that_disagree_widen_the_interval_and_then_are_refused():
    version = fit(simulated(2000), markers="Cystatin C, creatinine [umol/L]")
    results = [
        score(version, creatinine=f"{1.24 * fold} mg/dL", cystatin_c=f"{1.5 / fold} mg/L")
        for fold in (1, 1.15, 1.3, 3)
    ]
    assert np.all(np.diff([r["egfr_high"] / r["egfr_low"] for r in results[:3]]) > 0)
    assert results[3].reason == "discordant_markers"


@pytest.mark.slow
def test_only_a_knn_version_holds_patients_and_only_by_choice():
    with pytest.raises(InvalidRequestError, match="keep_patients=yes"):
        fit(simulated(500), method="consistent+knn")
    version = fit(simulated(500), method="consistent+knn", keep_patients="yes")
    assert len(version.parameters["neighbours"]) == 400
    assert "holds the markers" in " ".join(version.load().spec.notes)
    assert conformance.failures("knn", version) == []
    assert fit(simulated(500), keep_patients="yes").parameters["neighbours"] == []


@pytest.mark.slow
def test_winsorising_cannot_pull_kidney_failure_into_the_supported_range():
    version = fit(simulated(2000), method="multivariate+trimmed")
    failing = patient(**dict.fromkeys(list(AT_50)[:7], 4))
    assert score(version, **failing).reason == "unsupported"


@pytest.mark.parametrize(
    ("markers", "cause"),
    [
        ("creatinine", "2 to 20"),
        (",".join(f"m{n} [1]" for n in range(21)), "2 to 20"),
        ("creatinine, Creatinine", "twice"),
        ("creatinine, urea", "unit of urea"),
        ("creatinine [kg], b2m", "mg/dL"),
        ("creatinine, mgfr [mL/min]", "cannot name"),
    ],
)
def test_a_bad_list_of_markers(markers, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        inputs({"markers": markers})


def test_a_computed_column_is_no_marker():
    frame = simulated(500).with_columns((pl.nth(0) / pl.nth(1)).round(4).alias("ratio"))
    with pytest.raises(InvalidRequestError, match="ratio follow from other columns"):
        fit(frame, markers="creatinine, cystatin_c, ratio [1]")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mixture", "consistent+screened", "univariate+knn"])
def test_adapting_learns_a_sites_assays_despite_misleading_and_missing_values(method):
    def at_the_site(frame):  # two assays read high, and tryptophan is not measured
        return frame.with_columns(pl.nth(1, 4) * 1.8).drop(pl.nth(7))

    row = pl.int_range(pl.len())
    local = at_the_site(simulated(40, 1)).with_columns(
        pl.nth(0) * pl.when(row % 10 == 0).then(5).otherwise(1),
        pl.when(row % 8 > 0).then(pl.nth(2)).name.keep(),
    )
    parent = fit(simulated(2000), method=method, keep_patients="yes")
    child, others = adapted(parent, local), at_the_site(simulated(1000, 2))
    before, after = (
        answers(v, others).select((pl.col("egfr") / pl.col("mgfr")).log()).to_series()
        for v in (parent, child)
    )
    assert abs(after.mean()) < 0.06 < abs(before.mean())
    assert after.std() < 0.22
    assert "tryptophan" not in [marker["name"] for marker in child.parameters["markers"]]
    assert child.parameters["notes"][0].endswith(": tryptophan.")


@pytest.mark.slow
def test_a_patients_further_rows_and_a_patient_with_few_markers_add_nothing():
    local = simulated(30, 4, [0]).with_row_index("patient_id")
    sparse = (
        simulated(1, 5).with_row_index("patient_id", 99).with_columns(pl.nth(1, 2, 3, 4, 5) * None)
    )
    once, repeated = (
        adapted(bundled("panel-egfr"), f) for f in (local, pl.concat([local] * 4 + [sparse]))
    )
    np.testing.assert_allclose(once.parameters["covariance"], repeated.parameters["covariance"])


@pytest.mark.slow
@pytest.mark.parametrize("fold", [20, 1000, 1 / 88])
def test_a_value_in_a_wrong_unit_is_left_out_of_training(fold):
    frame, markers = invent_panel(2, 300)
    slipped = frame.with_columns(pl.nth(1) * pl.when(pl.int_range(300) < 2).then(fold).otherwise(1))
    found, expected = (fit(each, markers=markers) for each in (slipped, frame.slice(2)))
    assert found.parameters == expected.parameters


@pytest.mark.slow
def test_a_version_adapted_to_donors_refuses_kidney_disease():
    version = adapted(bundled("panel-egfr"), simulated(25, studies=[8]))
    assert len(answers(version, simulated(500, 1, [8]))) > 400
    ill = answers(version, simulated(500, 1, [0]))  # all but the best of them are refused
    assert len(ill) < 25
    assert (ill["egfr"] > 2 * ill["mgfr"]).sum() == 0
    assert score(version, **patient()).reason == "unsupported"


def test_adapting_to_outcomes_of_other_patients_is_refused():
    frame = simulated(60)
    reversed_gfr = frame.sort(frame.columns[-2]).with_columns(pl.nth(-2).reverse())
    with pytest.raises(InvalidRequestError, match="do not follow"):
        adapted(bundled("panel-egfr"), reversed_gfr)


@pytest.mark.slow
def test_25_patients_adapt_the_bundled_version_in_the_registry(own_home):
    workflow = Workflow(Settings(home=own_home))
    made = workflow.recalibrate("panel-egfr@research", Cohort(simulated(25, 3, [0])), "our-panel")
    before, after = (figures["rmse_log"] for figures in made.cross_validated.values())
    assert (made.label, after < before) == ("our-panel@1", True)


@pytest.mark.slow
def test_ark_beside_the_published_equation(own_home):
    layout = {"creatinine": "creatinine_umol_l"}, {"mgfr": "mL/min/1.73m2"}
    ark, workflow = (
        Cohort(shared_data("cohorts/ark_iohexol.csv"), *layout),
        Workflow(Settings(home=own_home)),
    )
    label = workflow.train("panel-egfr", ark, "ark-panel", ARK_SETTINGS).label
    evaluation = workflow.evaluate(label, ark, ["ckd-epi-2021-cr-cys"]).evaluation
    (equation,) = evaluation.comparisons
    assert 450 < equation.patients < 500  # the held-out fifth of 2,433
    assert equation.ours["p30"].value > equation.theirs["p30"].value
    assert 86 < evaluation.figures["coverage"].value < 94

    version = fit(
        pl.read_csv(ark.source).drop("creatinine_mg_dl").rename({"mgfr": "mgfr [mL/min/1.73m2]"}),
        **ARK_SETTINGS,
    )
    for creatinine, cystatin in ((8, 5), (8, 1), (1, 5), (3, 2.5)):  # ARK holds no such patients
        values = {"creatinine": f"{creatinine} mg/dL", "cystatin_c": f"{cystatin} mg/L"}
        assert score(version, age=50, sex="M", **values).field == "egfr"


@pytest.mark.parametrize("size", [2, 3])
def test_a_site_with_two_or_three_markers_trains_or_adapts(size):
    site = simulated(2500, 6).drop(pl.nth(range(size, 8)))
    trained = fit(site.head(1000), markers=", ".join(list(AT_50)[:size]))
    for version in trained, adapted(bundled("panel-egfr"), site.head(60)):
        table = answers(version, site.tail(1500))
        assert len(table) > 1300
        assert 0.86 < table["mgfr"].is_between(table["egfr_low"], table["egfr_high"]).mean() < 0.96


def test_the_bundled_interval_on_ark_is_as_the_docs_say():
    ark = pl.read_csv(shared_data("cohorts/ark_iohexol.csv")).drop("creatinine_mg_dl")
    ark = ark.rename({"mgfr": "mgfr [mL/min/1.73m2]"})
    for patients, expected in ((ark, 0.811), (ark.filter(qc_r_ok=1, qc_vd_ok=1), 0.914)):
        table = answers(bundled("panel-egfr"), patients)
        inside = table["mgfr"].is_between(table["egfr_low"], table["egfr_high"]).mean()
        assert inside == pytest.approx(expected, abs=0.001)


def test_the_scales_are_those_of_the_real_cohorts():
    names = ("lyon_inulin", "ark_iohexol", "nhanes_markers")
    found = recipe.scales(*(shared_data(f"cohorts/{name}.csv") for name in names))
    assert found == json.loads(population.SCALES.read_text())


def test_the_mixture_flags_few_real_people():
    rates = dict(
        real_people.flag_rates(shared_data("cohorts/nhanes_markers.csv"))["detector", "real"].rows()
    )
    assert rates["mixture"] < 5 < rates["multivariate"] < rates["consistent"] == 100
