"""A stranger's plugin with a recalibration of its own: GFR is a constant over creatinine."""

import numpy as np
import pytest

from nephron import (
    Estimator,
    Field,
    InvalidRequestError,
    Plugin,
    Range,
    Recalibrator,
    Spec,
    Trainer,
    UnusableVersionError,
    flag,
)
from nephron.contract.plugin import installed_plugins
from nephron.gfr import MEASURED_GFR
from nephron.quantities import CREATININE, EGFR, SEX
from nephron.runtime.settings import Settings
from nephron.validation.cohort import Cohort
from nephron_registry.workflow import Workflow
from tests.support.cohorts import MGFR, gfr_cohort, gfr_frame

pytestmark = pytest.mark.slow

BY_SEX = Field(flag("by_sex", "One constant for each sex"))
MEDIAN = Field(flag("median", "Take the median, not the mean"))


def build(parameters):
    def score(patients):
        constant = patients["sex"].pick(parameters) if "F" in parameters else parameters["all"]
        return {"egfr": constant / patients["creatinine"]}

    inputs = [Field(CREATININE), *([Field(SEX)] if "F" in parameters else [])]
    output = Field(EGFR, supported=Range(at_most=parameters.get("top", 300)), target=MEASURED_GFR)
    example = {"creatinine": "2 mg/dL", "sex": "F"}
    spec = Spec("Ratio", "Nobody", "None", inputs, [output], example, ignored=["sex"])
    return Estimator(spec, score)


def fit(patients, gfr, seed):
    products = gfr * patients["creatinine"]
    average = np.median if patients.options.get("median") == "yes" else np.mean
    if patients.options.get("by_sex") == "yes":
        return {sex: average(products[patients["sex"] == sex]) for sex in "FM"}
    return {"all": average(products)}


def sex_if_asked(options):
    return [Field(SEX)] if options.get("by_sex") == "yes" else []


@pytest.fixture(scope="module")
def workflow(fill_home, tmp_path_factory):
    trainer = Trainer(
        lambda options: [Field(CREATININE), *sex_if_asked(options)],
        lambda _: MEASURED_GFR,
        lambda *given: fit(*given) | {"top": 90},
        settings=[BY_SEX, MEDIAN],
        variants={"mean": {"median": "no"}, "median": {"median": "yes"}},
    )
    own = Recalibrator(
        lambda _, *given: fit(*given), lambda _, options: sex_if_asked(options), [BY_SEX], 25
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(
            installed_plugins(), "ratio", Plugin(build, trainer=trainer, recalibrator=own)
        )
        workflow = Workflow(Settings(home=fill_home(tmp_path_factory.mktemp("ratio"))))
        workflow.train(
            "ratio", Cohort(gfr_frame(200), values={"simulated": "yes"}), "ratio", holdout=0
        )
        yield workflow


def test_the_fewest_patients_are_all_fitted_on_and_left_out_in_turn(workflow):
    frame = gfr_frame(25, 1, scale=60)
    creatinine, gfr = frame["creatinine [mg/dL]"].to_numpy(), frame[MGFR].to_numpy()
    assert (72 / creatinine > 90).any()  # whom the parent would refuse for its own estimate
    made = workflow.recalibrate("ratio@1", Cohort(frame))

    assert made.provenance.startswith("ratio@1 (simulated), recalibrated on 25 patients")
    products = gfr * creatinine
    others = (products.sum() - products) / 24
    expected = np.sqrt(np.mean(np.log(others / products) ** 2))
    before, after = made.cross_validated.values()
    assert after["rmse_log"] == pytest.approx(expected)
    assert before["rmse_log"] > 1.2 * expected
    with pytest.raises(UnusableVersionError, match="no evaluation on real patients"):
        workflow.promote(made.label, "too soon")
    with pytest.raises(InvalidRequestError, match="24 patients to fit on; it takes 25"):
        workflow.recalibrate("ratio@1", Cohort(frame[:24]))


def test_a_version_with_more_inputs_still_knows_its_parents_patients(workflow):
    made = workflow.recalibrate("ratio@1", gfr_cohort(200, 2), settings={"by_sex": "yes"})
    assert made.held_out.evaluation.patients == 40
    with pytest.raises(InvalidRequestError, match=r"200  .* was fitted on them"):
        workflow.evaluate(made.label, gfr_cohort(200))
    assert workflow.evaluate(made.label, gfr_cohort(200, 2)).evaluation.patients == 40


def test_a_setting_that_nothing_reads_is_an_error(workflow):
    with pytest.raises(InvalidRequestError, match="unknown field 'by_sex'"):
        workflow.recalibrate("mdrd", gfr_cohort(200), settings={"by_sex": "yes"})


def test_every_compared_variant_gets_the_settings(workflow):
    def errors(**settings):
        table = workflow.compare("ratio", gfr_cohort(500, noise=0.001), settings=settings)
        return [float(row[table.headers.index("RMSE of logs")]) for row in table.rows]

    assert max(errors(by_sex="yes")) < 0.01 < 0.1 < min(errors())
