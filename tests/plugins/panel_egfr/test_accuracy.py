"""What the docs claim of simulated patients, on other draws than those that they report."""

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from nephron_panel_egfr import population
from nephron_panel_egfr.__main__ import main
from nephron_panel_egfr.panel import LogMarkers
from nephron_panel_egfr.research import experiments, small_panels
from nephron_panel_egfr.research.experiments import NO_SHIFT, contaminated, errors, rmse

CYSTATIN_AND_PSEUDOURIDINE = [1, 4]


def test_the_population_matches_the_published_figures():
    cohort = population.draw(90_000, np.random.default_rng(0))
    studies = [cohort.study == study for study in range(9)]
    found = np.mean([np.corrcoef(cohort.gfr[s], cohort.markers[s].T)[0, 1:] for s in studies], 0)
    published = [-0.58, -0.73, -0.72, -0.61, -0.74, -0.71, -0.41, 0.30]
    np.testing.assert_allclose(found, published, atol=0.01)
    for study, moments in ((studies[0], (33.0, 11.6)), (studies[-1], (96.1, 14.6))):
        gfr = np.exp(cohort.gfr[study])
        assert (gfr.mean(), gfr.std()) == pytest.approx(moments, rel=0.03)


def test_the_papers_ordering_with_two_strong_markers_contaminated(panels, fresh):
    sizes = np.random.default_rng(1).normal(2, 2, (len(fresh.gfr), 2))
    spoilt = contaminated(fresh, CYSTATIN_AND_PSEUDOURIDINE, sizes)
    clean = rmse(errors(panels["least-squares"], fresh))
    assert rmse(errors(panels["least-squares"], spoilt)) >= 1.8 * clean
    assert rmse(errors(panels["consistent+screened"], spoilt)) <= 1.25 * clean


def test_the_mixture_loses_nothing_on_clean_patients(panels, fresh):
    mixture = panels["mixture"]
    assert rmse(errors(mixture, fresh)) <= 1.02 * rmse(errors(panels["least-squares"], fresh))


def test_every_methods_interval_covers_clean_patients(panels, fresh):
    for method, panel in panels.items():
        estimates, (low, high) = (
            panel.estimate(LogMarkers.of(fresh.markers)),
            panel.fitted.interval,
        )
        scores = (fresh.gfr - estimates.gfr) / estimates.sd
        assert 0.87 <= np.mean((low < scores) & (scores < high)) <= 0.93, method


def test_what_the_interval_of_two_or_three_markers_covers_and_what_it_does_not():
    table = small_panels.coverage(2000, seed=2)
    inside = {
        (case, size): share for case, size, share in table["case", "markers", "inside"].rows()
    }
    for case in ("none", "creatinine halved"):
        assert all(88 < inside[case, size] < 96 for size in (2, 3)), case
    assert inside["cystatin C doubled", 2] < 55 < 85 < inside["cystatin C doubled", 3]
    assert inside["cystatin C and B2M up by half", 3] < 55


@pytest.mark.slow
def test_the_mixture_against_the_best_of_the_nine(panels, fresh):
    table = experiments.by_size(panels, fresh, np.random.default_rng(2), sizes=(0.5, 1, 2))
    ratios = experiments.against_the_nine(table.filter(pl.col("markers") > 0))
    assert ratios.filter(pl.col("size") >= 1)["ratio"].max() < 1
    assert ratios.filter(pl.col("size") < 1)["ratio"].max() < 1.02


@pytest.mark.slow
def test_transfer_with_25_patients():
    curves = experiments.learning_curves(np.random.default_rng(3), 12, 600, [25])
    for case in curves.pivot("fit", values="rmse").partition_by("contaminated"):
        shifted = case.filter(pl.col("site") != NO_SHIFT).mean().row(0, named=True)
        assert shifted["transfer"] < min(shifted["external"], shifted["local"])
        same = case.row(by_predicate=pl.col("site") == NO_SHIFT, named=True)
        assert same["transfer"] < 1.03 * same["external"]


@pytest.mark.slow
def test_one_command_runs_the_experiments(tmp_path):
    done = CliRunner().invoke(main, [str(tmp_path), "--patients", "200", "--repeats", "1"])
    assert done.exit_code == 0, done.output
    for name in ("subsets", "markers", "sizes", "learning"):
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    by_count = (
        pl.read_csv(tmp_path / "subsets.csv").group_by("count").agg(pl.len(), pl.mean("rmse"))
    )
    assert by_count.sort("rmse")["len"].to_list() == [1, 8, 28, 56, 70, 56, 28, 8]
