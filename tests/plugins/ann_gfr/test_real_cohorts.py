"""The bundled version, and the method, on Lyon and ARK. P30 is worked out here, apart from ours."""

import numpy as np
import polars as pl
import pytest

from nephron.gfr import MEASURED_GFR
from nephron.validation.cohort import Cohort
from nephron.validation.training import train
from nephron_ann_gfr.trainer import inputs
from tests.support import WOMAN, bundled, score, shared_data

pytestmark = pytest.mark.slow

KIDNEY_FAILURE = WOMAN | {"creatinine": "8 mg/dL"}


def read(frame, **settings):
    units = {"mgfr": "mL/min/1.73m2"} | ({"bmi": "kg/m2"} if "extra" in settings else {})
    return Cohort(frame, units=units).read(MEASURED_GFR, inputs(settings))


@pytest.fixture(scope="module")
def lyon():
    return pl.read_csv(shared_data("cohorts/lyon_inulin.csv"))


@pytest.fixture(scope="module")
def ark():
    return pl.read_csv(shared_data("cohorts/ark_iohexol.csv")).drop("creatinine_mg_dl")


def answers(version, frame):
    """For the patients that it scores."""
    records = read(frame)
    ours = records.score(version.load()).spread()
    columns = {name: ours[name].values for name in ("egfr", "egfr_low", "egfr_high")}
    for rival in ("ckd-epi-2021-cr", "ekfc-cr"):
        columns[rival] = records.score(bundled(rival).load()).spread()["egfr"].values
    return pl.DataFrame(columns | {"mgfr": records.observed}).drop_nans()


def p30(table, column):
    return 100 * ((table[column] / table["mgfr"] - 1).abs() <= 0.3).mean()


def check_lyon_targets(table):
    assert p30(table, "egfr") >= p30(table, "ckd-epi-2021-cr") + 7
    assert p30(table, "egfr") >= p30(table, "ekfc-cr") + 2
    inside = pl.col("mgfr").is_between("egfr_low", "egfr_high").mean()
    bands = table.group_by(band=(pl.col("egfr") >= 30).cast(int) + (pl.col("egfr") > 60)).agg(
        inside
    )["mgfr"]
    assert (len(bands), bands.is_between(0.87, 0.93).all()) == (3, True)


def test_the_bundled_version_on_the_lyon_patients_held_out_from_it(lyon):
    sample = train("ann-gfr", read(lyon), {"method": "spline"}).sample  # the split, quickly
    assert (
        f"{sample.fitted.sum():,} patients (data {sample.digest[:19]}"
        in bundled("ann-gfr").provenance
    )
    check_lyon_targets(answers(bundled("ann-gfr"), lyon.filter(sample.held_out)))


def test_the_method_cross_validated_on_lyon(lyon):
    fold = np.random.default_rng(0).permutation(len(lyon)) % 5
    fits = (train("ann-gfr", read(lyon.filter(fold != k)), {}, k, holdout=0) for k in range(5))
    check_lyon_targets(
        pl.concat(answers(fit.version, lyon.filter(fold == k)) for k, fit in enumerate(fits))
    )


def test_it_refuses_few_lyon_adults(lyon):
    adults = lyon.filter(pl.col("age") >= 18)
    assert len(answers(bundled("ann-gfr"), adults)) > 0.99 * len(adults)


def test_the_bundled_version_on_ark(ark):
    table = answers(bundled("ann-gfr"), ark)
    assert p30(table, "egfr") >= p30(table, "ckd-epi-2021-cr") + 10


def test_kidney_failure_is_sent_to_an_equation():
    assert "use ckd-epi-2021-cr" in score("ann-gfr", **KIDNEY_FAILURE).message


@pytest.mark.parametrize("settings", [{}, {"extra": "bmi", "hidden": 6}, {"method": "spline"}])
def test_a_version_trained_on_ark_refuses_kidney_failure(ark, settings):
    version = train("ann-gfr", read(ark, **settings), settings).version
    refusal = score(
        version, **KIDNEY_FAILURE, **({"bmi": "24 kg/m2"} if "extra" in settings else {})
    )
    assert (refusal.reason, refusal.field) == ("unsupported", "creatinine")
    assert version.parameters["supported"]["creatinine"][1] < 1.73  # above which ARK has 1%
