import itertools

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.optimize import approx_fprime

from nephron import InvalidRequestError
from nephron.gfr import MEASURED_GFR
from nephron.rows import row_of
from nephron.validation.cohort import Cohort
from nephron.validation.training import train
from nephron.validation.variants import compare_variants
from nephron_ann_gfr import network_fit
from nephron_ann_gfr.network_fit import Data, Layers, evolve
from nephron_ann_gfr.trainer import inputs
from tests.support import bundled, score
from tests.support.cohorts import MGFR, gfr_frame

CREATININE = "creatinine [mg/dL]"


def fit(frame, seed=0, holdout=0.2, **settings):
    return train(
        "ann-gfr", Cohort(frame).read(MEASURED_GFR, inputs(settings)), settings, seed, holdout
    )


def with_everything(frame):
    draws, size = np.random.default_rng(5), len(frame)
    extra = {"bmi_kg_m2": draws.uniform(18, 40, size), "hba1c_%": draws.uniform(5, 12, size)}
    return frame.with_columns(**extra, acr_mg_g=draws.lognormal(4, 1.3, size))


@pytest.mark.slow
def test_a_network_learns_a_known_law(monkeypatch):
    monkeypatch.setattr(network_fit, "_MOST_SEARCHED", 900)  # as a large cohort is treated
    version = fit(gfr_frame(3000)).version
    for sex, creatinine in itertools.product("FM", (0.7, 1.2, 2.5)):
        found = score(version, age=50, sex=sex, creatinine=f"{creatinine} mg/dL")
        assert found["egfr"] == pytest.approx((64 if sex == "F" else 80) / creatinine, rel=0.04)
        assert found["egfr_high"] / found["egfr"] == pytest.approx(np.exp(1.645 * 0.12), rel=0.04)


@pytest.mark.slow
def test_the_same_patients_and_seed_give_the_same_version_in_any_order():
    frame = gfr_frame(400)
    assert fit(frame).version == fit(frame.reverse()).version != fit(frame, seed=1).version


def test_one_patients_rows_stay_on_one_side():
    frame = gfr_frame(900).with_columns(patient_id=pl.int_range(900) // 3)
    held_out = fit(frame, method="spline").sample.held_out.reshape(-1, 3)
    assert (held_out.all(axis=1) == held_out.any(axis=1)).all()
    assert held_out.mean() == pytest.approx(0.2, abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["bundled", "network", "spline"])
def test_gfr_never_rises_with_creatinine_even_where_the_data_say_so(method):
    frame = gfr_frame(1000)
    dipped = (
        pl.when(pl.col(CREATININE) < 0.8)
        .then(0.3)
        .when(pl.col(CREATININE) > 2)
        .then(2.5)
        .otherwise(1)
    )
    version = (
        bundled("ann-gfr")
        if method == "bundled"
        else fit(frame.with_columns(pl.col(MGFR) * dipped), method=method).version
    )
    scorer, levels = (
        version.load(),
        np.linspace(*version.parameters["supported"]["creatinine"], 200),
    )
    for age, sex in itertools.product((25, 50, 80), "FM"):
        patients = [row_of({"age": age, "sex": sex, "creatinine": f"{c} mg/dL"}) for c in levels]
        assert (np.diff([row["egfr"][0] for row in scorer.score_rows(patients, {})]) <= 1e-12).all()


def test_the_spline_is_least_squares_with_the_papers_knots():
    frame = with_everything(gfr_frame(600))
    spline = fit(frame, holdout=0, method="spline", extra="hba1c+bmi+acr").version.parameters[
        "spline"
    ]
    female = (frame["sex"] == "F").to_numpy()
    ratio = np.log(frame[CREATININE].to_numpy() / np.where(female, 0.7, 0.8))
    others = frame["age", "hba1c_%", "bmi_kg_m2", "acr_mg_g"].to_numpy()
    design = sm.add_constant(
        np.column_stack([np.minimum(ratio, 0), np.maximum(ratio, 0), female, others])
    )
    ours = [spline[name] for name in ("intercept", "below", "above")]
    ours += [spline["linear"][name] for name in ("sex", "age", "hba1c", "bmi", "acr")]
    assert ours == pytest.approx(
        sm.OLS(np.log(frame[MGFR].to_numpy()), design).fit().params, rel=1e-6
    )


def test_back_propagation_and_the_genetic_algorithm():
    draws, layers = np.random.default_rng(0), Layers(units=3, variables=2, creatinine=0)
    points = np.vstack([draws.normal(size=(2, 300)), np.ones(300)])
    data = Data(points, np.tanh(-2 * points[0]) + np.abs(points[1]))
    start = draws.normal(size=13)
    numeric = approx_fprime(start, lambda genes: layers.loss_and_gradient(genes, data)[0])
    assert layers.loss_and_gradient(start, data)[1] == pytest.approx(numeric, abs=1e-5)

    def after_a_few_steps(genes):
        return layers.error(layers.descend(genes, data, 8), data)

    chance = [after_a_few_steps(draws.normal(size=13)) for _ in range(20)]
    assert after_a_few_steps(evolve(layers, data, data, draws)) < min(chance)


@pytest.mark.slow
def test_all_sixteen_variants_are_compared():
    table = compare_variants("ann-gfr", Cohort(with_everything(gfr_frame(250))), [], None, 0)
    assert len(table.rows) == 16
    assert all(float(row[table.headers.index("P30, %")]) > 85 for row in table.rows)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (gfr_frame(300).drop("sex"), "no column for sex"),
        (
            gfr_frame(300).rename({MGFR: "mgfr"}),
            r"300 of 300 rows are invalid(.|\n)*300  missing_unit: mgfr",
        ),
        (gfr_frame(110), "110 rows give 88 patients to fit on; it takes 100"),
        (gfr_frame(300).with_columns(pl.lit(60).alias(MGFR)), "mgfr is the same in every row"),
        (gfr_frame(300).with_columns(pl.col("sex").replace({"F": "M", "M": "F"})), "wrong way"),
        (gfr_frame(300).with_columns(simulated=pl.lit("synthetic")), "simulated must be no or yes"),
        (gfr_frame(0), "0 rows give 0 patients"),
        (gfr_frame(300).with_columns(age=12), r"0 patients to fit on(.|\n)*300  unsupported"),
        (gfr_frame(300).with_columns(sex=pl.lit("M")), "0 women and 240 men"),
        (gfr_frame(300).with_columns(age=50), "age is the same in every row"),
        (
            gfr_frame(300).with_columns(pl.col(CREATININE) * np.where(np.arange(300) < 30, 100, 1)),
            r"30 of 300 rows are invalid(.|\n)*30  implausible: creatinine",
        ),
    ],
)
def test_a_bad_training_file_gets_counts_and_causes(frame, message):
    with pytest.raises(InvalidRequestError, match=message):
        fit(frame)


@pytest.mark.slow
def test_an_external_cohort_that_is_the_training_one_is_no_test():
    cohort = Cohort(gfr_frame(150))
    with pytest.raises(InvalidRequestError, match="0 patients that every model scores"):
        compare_variants("ann-gfr", cohort, [], cohort, 0)


def test_a_few_bad_rows_are_counted_and_left_out():
    frame = gfr_frame(300).with_columns(pl.col(CREATININE) * np.where(np.arange(300) < 3, 100, 1))
    sample = fit(frame, method="spline").sample
    assert (list(sample.left_out.values()), (sample.fitted | sample.held_out).sum()) == ([3], 297)
