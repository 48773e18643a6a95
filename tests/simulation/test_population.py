"""Expected distributions come from scipy.stats, and from the definitions of their moments."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import stats
from toy_plugin import TIME, washout

from nephron import Field, InvalidRequestError, Series, TooLargeError
from nephron.quantities import ACR, HBA1C, PCR, WEIGHT
from nephron.simulation import simulate
from nephron.simulation.cohorts import Simulation
from nephron.simulation.local import LocalSimulations
from nephron.simulation.population import Population

NORMAL = {"distribution": "normal", "unit": "kg", "mean": 70, "sd": 10}
SIGMA = np.sqrt(np.log(1 + (16 / 72) ** 2))


@pytest.fixture(scope="module")
def cohort():
    return simulate("washout", 50_000, 1)


@pytest.mark.parametrize(
    ("header", "among", "expected"),
    [
        ("weight [kg]", True, stats.lognorm(SIGMA, scale=72 * np.exp(-(SIGMA**2) / 2))),
        ("start [mg/dL]", True, stats.truncnorm(-0.5, 3, 6, 2)),
        ("residual [mg/dL]", pl.col("residual [mg/dL]") > 0, stats.gamma(2, scale=0.25)),
        ("rate [/h]", pl.col("modality") == "HD", stats.uniform(0.1, 0.1)),
        ("rate [/h]", pl.col("modality") == "HDF", stats.uniform(0.3, 0.1)),
    ],
)
def test_draws_follow_their_distribution(cohort, header, among, expected):
    assert stats.kstest(cohort.filter(among)[header], expected.cdf).pvalue > 0.001


def test_shares_and_moments_are_those_asked_for(cohort):
    assert (cohort["modality"] == "HD").mean() == pytest.approx(0.7, abs=0.01)
    assert (cohort["residual [mg/dL]"] == 0).mean() == pytest.approx(0.36, abs=0.01)
    assert cohort["visits"].unique().to_list() == [3]
    gamma = simulate("washout", 50_000, 1, {"weight": NORMAL | {"distribution": "gamma"}})
    for frame, moments in ((cohort, (72, 16)), (gamma, (70, 10))):
        weight = frame["weight [kg]"]
        assert (weight.mean(), weight.std()) == pytest.approx(moments, abs=0.25)


def test_inputs_are_independent(cohort):
    drawn = cohort["weight [kg]", "start [mg/dL]", "rate [/h]", "residual [mg/dL]"].to_numpy()
    assert abs(stats.spearmanr(drawn).statistic - np.eye(4)).max() < 0.02


def test_each_row_has_its_own_result_and_says_it_is_simulated(cohort):
    start, rate, rest = cohort["start [mg/dL]", "rate [/h]", "residual [mg/dL]"].to_numpy().T
    np.testing.assert_allclose(cohort["level [mg/dL]"], rest + (start - rest) / np.exp(4 * rate))
    assert cohort["patient"].to_list() == list(range(1, 50_001))
    assert cohort["simulator", "simulated"].unique().rows() == [("washout", "yes")]


@pytest.mark.parametrize(("threads", "chunk_size"), [(1, 7), (3, 100), (8, 5_000)])
def test_a_seed_gives_the_same_patients_however_they_are_cut(cohort, threads, chunk_size):
    where = LocalSimulations(threads=threads, chunk_size=chunk_size)
    assert Simulation(where, "washout", {}).frame(500, 1, None).equals(cohort.head(500))


def test_another_seed_shares_no_patient(cohort):
    assert not set(simulate(washout, 1000, 2)["weight [kg]"]) & set(cohort["weight [kg]"])


def test_an_override_leaves_the_other_inputs_alone(cohort):
    changed = simulate("washout", 500, 1, {"weight": "154.3235835 lb"})
    assert changed["weight [kg]"].to_list() == pytest.approx([70] * 500)
    assert changed.drop("weight [kg]").equals(cohort.head(500).drop("weight [kg]"))


def test_spelling_and_order_do_not_change_the_draws(cohort):
    start = {"distribution": "Normal", "unit": "mmol/l", "mean": "6 mg/dL"}
    with pytest.raises(InvalidRequestError, match="two different units"):
        simulate("washout", 1, 1, {"start": start | {"sd": 1}})
    start |= {k: v / 3.097 for k, v in {"mean": 6, "sd": 2, "min": 5, "max": 12}.items()}
    modality = {"shares": {"hdf": "30%", "hd": "0,7"}}
    respelt = simulate("washout", 500, 1, {"start": start, "modality": modality})
    np.testing.assert_allclose(respelt["level [mg/dL]"], cohort["level [mg/dL]"][:500])


def test_groups_may_follow_a_number():
    weight = {"by": "visits", "unit": "kg", 2: {"value": 50}, 3: {"value": 60}}
    visits = {"shares": {2: 0.5, np.int64(3): np.float32(0.5)}}
    drawn = simulate("washout", 99, 1, {"weight": weight, "visits": visits})
    assert set(drawn["visits", "weight [kg]"].rows()) == {(2, 50), (3, 60)}


def test_a_width_is_converted_without_the_units_offset():
    entry = {"distribution": "normal", "unit": "mmol/mol", "mean": 53, "sd": 5}
    drawn = Population([Field(HBA1C)], {"hba1c": entry}, {}).draw(1, 0, 20_000)["hba1c"].numbers
    assert (drawn.mean(), drawn.std()) == pytest.approx((7.0, 0.457), abs=0.01)


def test_a_stand_in_replaces_the_default_that_would_hide_it():
    fields = [Field(ACR), Field(PCR, required=False, instead_of="acr")]
    drawn = Population(fields, {"acr": "30 mg/g"}, {"pcr": "90 mg/g"}).draw(1, 0, 1)
    assert {name: column.numbers[0] for name, column in drawn.items()} == {"pcr": 90}


def test_a_series_is_the_same_for_everyone():
    fields = [Field(Series("samples", "", [Field(TIME)]))]
    samples = [{"time": "0 h"}, {"time": "90 min"}]
    table = Population(fields, {"samples": samples}, {}).draw(1, 0, 2)["samples"].table
    assert (table.lengths.tolist(), table["time"].tolist()) == ([2, 2], [0, 1.5, 0, 1.5])


def test_a_thin_tail_is_cut_off_at_the_inputs_range():
    fields = [Field(replace(WEIGHT, plausible=replace(WEIGHT.plausible, at_most=102)))]
    drawn = Population(fields, {"weight": NORMAL}, {}).draw(1, 0, 100_000)["weight"].numbers
    assert 101 < drawn.max() < 102


@pytest.mark.parametrize(
    ("population", "message"),
    [
        ({"wieght": "70 kg"}, "did you mean weight"),
        ({"weight": 70}, "weight needs a unit"),
        ({"weight": "7000 kg"}, "weight must be 0.5 to 400 kg"),
        ({"weight": ""}, "empty value"),
        ({"weight": [60, 70]}, "weight must be a number"),
        ({"weight": {"mean": 70}}, "needs a value, a distribution"),
        ({"weight": NORMAL | {"unit": "L"}}, "one of these units"),
        ({"weight": NORMAL | {"sd": 0}}, "sd above 0"),
        ({"weight": NORMAL | {"sd": float("nan")}}, "finite"),
        ({"weight": NORMAL | {"sd": True}}, "must be a number"),
        ({"weight": NORMAL | {"sd": 60}}, r"12\.3% of its distribution is not"),
        ({"weight": NORMAL | {"min": 80, "max": 60}}, "min below its max"),
        ({"weight": NORMAL | {"min": 200}}, "almost none"),
        ({"weight": NORMAL | {"zero_share": 0.1}}, "cannot have a zero_share"),
        ({"weight": NORMAL | {"visits": 2}}, "has the key 'visits'"),
        ({"weight": NORMAL | {"distribution": "cauchy"}}, "one of these distributions"),
        ({"weight": NORMAL | {"distribution": "lognormal", "mean": -1}}, "mean above 0"),
        ({"weight": NORMAL | {"distribution": "gamma", "sd": 1e-200}}, "too narrow"),
        ({"weight": {"distribution": "uniform", "min": "60 kg"}}, "needs min and max"),
        ({"weight": {"by": "weight"}}, "depends on itself"),
        ({"weight": {"by": "start"}}, "only by an input that has a value or shares"),
        ({"weight": {"by": "modality", "HD": NORMAL}}, "no table for HDF"),
        ({"visits": NORMAL}, "not a distribution"),
        ({"visits": 2.5}, "whole number"),
        ({"modality": "PD"}, "HD or HDF"),
        ({"modality": {"shares": {"HD": 0.5, "HDF": 0.4}}}, "add up to 1"),
        ({"modality": {"shares": {"HD": 70, "HDF": 30}}}, "0 to 1"),
        ({"modality": {"shares": {"HD": 0.5, "hd": 0.5}}}, "two shares for one value"),
        ({"residual": "20 mg/dL"}, "all refused: residual must be below start"),
    ],
)
def test_an_impossible_population_is_refused(population, message):
    with pytest.raises(InvalidRequestError, match=message):
        simulate("washout", 100_000_000, 1, population)


@pytest.mark.parametrize(
    ("patients", "seed", "reason"),
    [
        (0, 1, "bad_size"),
        (1.5, 1, "bad_size"),
        (100_000_001, 1, "too_large"),
        (1, None, "bad_seed"),
        (1, -1, "bad_seed"),
        (1, 2**64, "bad_seed"),
    ],
)
def test_an_impossible_size_or_seed_is_refused(patients, seed, reason):
    with pytest.raises((InvalidRequestError, TooLargeError)) as raised:
        simulate("washout", patients, seed)
    assert raised.value.reason == reason
