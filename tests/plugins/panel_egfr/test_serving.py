import numpy as np
import polars as pl
import pytest

from nephron import UnusableVersionError, Version, conformance
from nephron_panel_egfr import population, recipe
from nephron_panel_egfr.markers import KNOWN
from tests.support import bundled, score

# Each marker where the simulated population has it at a GFR of 50.
AT_50 = {
    "creatinine": 1.24,
    "cystatin_c": 1.5,
    "b2m": 3.4,
    "btp": 1.8,
    "pseudouridine": 1.68,
    "acetylthreonine": 1.57,
    "phenylacetylglutamine": 2.0,
    "tryptophan": 0.87,
}


def patient(**factors):
    """With some markers multiplied, or left out for None."""
    factors = dict.fromkeys(AT_50, 1) | factors
    return {n: f"{AT_50[n] * f} {KNOWN[n].unit}" for n, f in factors.items() if f is not None}


def width(result):
    return result["egfr_high"] / result["egfr_low"]


@pytest.mark.parametrize("check", conformance.checks("panel-egfr"), ids=str)
def test_conforms(check):
    check()


def test_the_bundled_version_is_what_the_recipe_writes():
    made, stored = recipe.fit_bundled(), bundled("panel-egfr")
    np.testing.assert_allclose(made.parameters["covariance"], stored.parameters["covariance"])
    assert (stored.evidence, "3,554 simulated patients" in stored.provenance) == ("simulated", True)


def test_agreeing_markers():
    result = score("panel-egfr", **patient())
    assert (result["egfr"], result.get("discounted")) == (pytest.approx(50, rel=0.06), None)


@pytest.mark.parametrize(
    "factors",
    [{"creatinine": 8}, {"creatinine": 0.2}, {"cystatin_c": 3, "b2m": 4}, {"tryptophan": 100}],
)
def test_misleading_markers_are_named_and_do_not_move_the_estimate(factors):
    clean, spoilt = (score("panel-egfr", **patient(**each)) for each in ({}, factors))
    assert spoilt["egfr"] == pytest.approx(clean["egfr"], rel=0.06)
    assert spoilt["discounted"].split() == list(factors)
    assert width(spoilt) > width(clean)


def test_the_interval_widens_as_markers_go_missing_until_too_few_are_left():
    lost = ["cystatin_c", "pseudouridine", "b2m", "acetylthreonine", "btp"]
    *scored, refused = (score("panel-egfr", **patient(**dict.fromkeys(lost[:n]))) for n in range(6))
    assert np.all(np.diff(list(map(width, scored))) > 0)
    assert scored[2]["unmeasured"] == "cystatin_c pseudouridine"
    assert (refused.reason, "at least 4 of" in refused.message) == ("missing", True)


def only(*names, **factors):
    return {name: value for name, value in patient(**factors).items() if name in names}


def earlier_version():
    """The bundled parameters, as they were stored before small panels were scored."""
    stored = bundled("panel-egfr").parameters
    old = {key: stored[key] for key in stored if key not in ("sufficient", "doubts_pairs")}
    return Version.create("panel-egfr", old, "simulated", "a test")


def test_a_routine_labs_markers_are_scored_with_a_wider_interval():
    results = [score("panel-egfr", **only(*list(AT_50)[:size])) for size in (8, 3, 2)]
    assert [result["egfr"] for result in results] == pytest.approx([50] * 3, rel=0.1)
    assert np.all(np.diff(list(map(width, results))) > 0)


@pytest.mark.parametrize("names", [["creatinine"], ["creatinine", "b2m", "tryptophan"]])
def test_no_other_small_panel_is_scored(names):
    refused = score("panel-egfr", **only(*names))
    assert (refused.reason, "creatinine and cystatin_c, or" in refused.message) == ("missing", True)


def test_three_markers_name_a_misleading_one_and_two_only_doubt():
    pair = ("creatinine", "cystatin_c")
    three = score("panel-egfr", **only(*pair, "b2m", creatinine=0.3))
    assert (three["egfr"], three["discounted"]) == (pytest.approx(50, rel=0.1), "creatinine")
    agreeing, apart, far = (score("panel-egfr", **only(*pair, creatinine=f)) for f in (1, 0.5, 0.2))
    assert (apart.get("discounted"), apart["egfr_low"] < 50) == (None, True)
    assert width(apart) > 1.2 * width(agreeing)
    assert far.reason == "discordant_markers"


def test_an_earlier_version_keeps_its_answers_and_refusals():
    old = earlier_version()
    refused = score(old, **only("creatinine", "cystatin_c", "b2m"))
    assert refused.message.startswith("this model needs at least 4 of: creatinine")
    for size in (4, 8):
        given = only(*list(AT_50)[:size], creatinine=0.5)
        assert score(old, **given) == score("panel-egfr", **given)


@pytest.mark.parametrize("names", [["creatinine"], ["b2m", "b2m"], ["creatinine", "urea"]])
def test_sufficient_markers_are_two_or_more_of_the_panels(names):
    parameters = {**bundled("panel-egfr").parameters, "sufficient": names}
    with pytest.raises(UnusableVersionError, match="sufficient must name"):
        Version.create("panel-egfr", parameters, "simulated", "a test")


def test_an_even_split_is_refused():
    two_against_two = patient(
        btp=None, creatinine=None, tryptophan=None, phenylacetylglutamine=None
    )
    two_against_two |= {"cystatin_c": "4.5 mg/L", "b2m": "13 mg/L"}
    assert score("panel-egfr", **two_against_two).reason == "discordant_markers"


def test_the_supported_range_is_that_of_the_estimate():
    failing = score("panel-egfr", **patient(**dict.fromkeys(list(AT_50)[:7], 4)))
    assert (failing.reason, failing.field) == ("unsupported", "egfr")
    assert score("panel-egfr", **patient(creatinine=88.4)).reason == "implausible"


def test_a_concentration_is_never_taken_for_a_multiple():
    assert score("panel-egfr", **patient() | {"btp": "0.9 mg/L"}).reason == "unknown_unit"
    assert score("panel-egfr", **patient() | {"btp": 0.9}).reason == "missing_unit"
    assert score("panel-egfr", **patient() | {"btp": "1.8 MoM"}) == score("panel-egfr", **patient())


def test_a_child_is_refused():
    assert score("panel-egfr", **patient(), age=12, sex="F").field == "age"


def test_it_is_served_for_research_only_and_alike_in_both_placements(local, remote):
    frame = population.draw(300, np.random.default_rng(0)).frame()
    frame = frame.with_columns(pl.when(pl.int_range(300) % 3 > 0).then(pl.nth(1)).name.keep())
    here, there = (
        each.client.score_table("panel-egfr@research", frame) for each in (local, remote)
    )
    assert here.equals(there)
    assert (here["status"] == "ok").mean() > 0.97
    with pytest.raises(Exception, match="panel-egfr@research"):
        local.client.score("panel-egfr", **patient())
