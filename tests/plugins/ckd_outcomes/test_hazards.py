"""The fit and the risks against independent implementations, and what every version guarantees."""

import numpy as np
import pytest
import statsmodels.api as sm
from pydantic import ValidationError
from scipy.integrate import solve_ivp

from nephron_ckd_outcomes.fitting import fit_hazards
from nephron_ckd_outcomes.hazards import WORSE, CompetingHazards, Hazard, Knots, rise
from tests.plugins.ckd_outcomes.cohorts import followup_of, invent, model_of, terms_of
from tests.support import bundled

NO_PRIOR = np.zeros((7, 7))
GRID = np.meshgrid(
    [False, True],
    [18, 50, 70, 85, 120],
    np.geomspace(60, 0.5, 60),
    np.geomspace(0.05, 30_000, 60),
    indexing="ij",
)


def assert_coherent(model):
    """Over every patient whom any version could support."""
    risks = model.risks(Knots().terms(*(axis.ravel() for axis in GRID)))
    assert (risks >= 0).all()
    assert (risks.sum(axis=0) <= 1).all()
    assert (risks[:, 0] <= risks[:, 1]).all()
    kidney = risks[0].reshape(2, *GRID[0].shape)
    assert min(np.diff(kidney, axis=-2).min(), np.diff(kidney, axis=-1).min()) >= -1e-15


@pytest.mark.parametrize("cause", ["krt", "death"])
def test_the_fit_is_statsmodels_poisson_regression_on_split_followup(cause):
    frame = invent(8000, shapes=(1.1, 1.2))
    terms, time = terms_of(frame), frame["followup_years"].to_numpy()
    ours = fit_hazards(terms, followup_of(frame), precision=NO_PRIOR)[cause == "death"]
    design, events, years = [], [], []
    for start, end, interval in ((0, 2, [1, 0]), (2, 5, [0, 1])):
        rows = time > start
        design.append(np.column_stack([np.tile(interval, (rows.sum(), 1)), terms.T[rows]]))
        events.append((frame[cause].to_numpy() & (time <= end))[rows])
        years.append(np.minimum(time, end)[rows] - start)
    events, design, years = map(np.concatenate, (events, design, years))
    theirs = sm.GLM(events.astype(float), design, sm.families.Poisson(), exposure=years).fit()
    assert [*np.log(ours.baseline), *ours.beta] == pytest.approx(theirs.params, abs=1e-4)


def test_the_slopes_are_within_half_a_standard_error_of_cox_regression():
    frame = invent(3000, shapes=(1.2, 1.2))
    terms, time = terms_of(frame), frame["followup_years"].to_numpy()
    event = frame["krt"].to_numpy() & (time <= 5)
    cox = sm.PHReg(np.minimum(time, 5), terms.T, event).fit()
    assert (abs(fit_hazards(terms, followup_of(frame))[0].beta - cox.params) < cox.bse / 2).all()


def test_the_risks_solve_the_three_state_equations():
    krt = Hazard(baseline=(0.05, 0.09), male=0.3, age=(-0.1, -0.6), egfr=(-1, -3), acr=(0.3, 0.6))
    death = Hazard(baseline=(0.04, 0.05), male=0.2, age=(0.5, 0.8), egfr=(0, -0.5), acr=(0.1, 0.2))
    # A man of 80, with an eGFR of 15 and an ACR of 900 mg/g.
    ratios = np.array([np.exp(0.3 - 0.6) * 2 * 3**0.6, np.exp(0.2 + 0.8) * 3**0.2])

    def change(time, risks):
        return (1 - risks.sum()) * ratios * ([0.05, 0.04] if time < 2 else [0.09, 0.05])

    solved = solve_ivp(change, (0, 5), [0, 0], t_eval=[2, 5], rtol=1e-10, atol=1e-12).y
    terms = Knots().terms(*np.array([[1], [80], [15], [900]]))
    assert model_of(krt, death).risks(terms)[..., 0] == pytest.approx(solved, abs=1e-7)


@pytest.mark.parametrize("setting", ["primary-care", "kidney-clinic"])
def test_the_bundled_risks_are_coherent(setting):
    assert_coherent(CompetingHazards(**bundled("ckd-outcomes").parameters["settings"][setting]))


@pytest.mark.parametrize("seed", range(10))
def test_risks_are_coherent_at_the_very_edge_of_what_parameters_may_be(seed):
    draws = np.random.default_rng(seed)
    baselines, death = draws.lognormal(-3, 1.5, (2, 2)), draws.normal(0.3 * WORSE, 0.5)
    least = np.maximum(rise(*baselines) * WORSE * death, 0)
    krt = np.where(WORSE != 0, WORSE * least, draws.normal(size=7))
    shrink = min(1, 3 / abs(krt).max())
    krt, death = krt * shrink * (1 + 1e-12), death * shrink
    assert_coherent(model_of(Hazard.of(baselines[0], krt), Hazard.of(baselines[1], death)))


@pytest.mark.parametrize(
    "truth",
    [
        {"krt": (0, 0, 0.5, -0.2, 0.05)},  # the kidneys' hazard falls with worse disease
        {"krt": (0, 0, -0.3, 0.1, 0.05), "death": (0, 0.5, -2, 0.6, 0.1)},  # death's rises faster
        {"krt": (0, 0, -1, 0.3, 0.01), "death": (0, 0, -1, 0.3, 0.2), "shapes": (2.5, 0.7)},
    ],
)
def test_a_fit_is_coherent_even_where_the_truth_is_not(truth):
    frame = invent(3000, **truth)
    assert_coherent(model_of(*fit_hazards(terms_of(frame), followup_of(frame))))


@pytest.mark.parametrize(
    "change",
    [{"egfr": (-1, 0.1)}, {"acr": (0.05, 0.5)}, {"egfr": (-0.4, -2)}, {"baseline": (0.01, 0.09)}],
)
def test_parameters_with_which_risk_could_fall_are_refused(change):
    krt = {"baseline": (0.1, 0.1), "male": 0, "age": (0, 0), "egfr": (-2, -2), "acr": (0.5, 0.5)}
    death = krt | {"egfr": (-0.5, -0.5), "acr": (0.1, 0.1)}
    assert_coherent(model_of(krt, death))
    with pytest.raises(ValidationError, match="could fall as egfr falls or acr rises"):
        model_of(krt | change, death)
