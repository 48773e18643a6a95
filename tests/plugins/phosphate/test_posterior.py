"""The closed forms against solve_ivp, and the default engine against Stan and the truth."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import truncnorm

from nephron import Range
from nephron.contract.columns import Labels
from nephron.engine.version import Model
from nephron.protocol.description import describe
from nephron.tables.layout import Layout
from nephron.tables.parts import read_parts
from nephron_phosphate import nuts, prediction
from nephron_phosphate.estimator import summarise
from nephron_phosphate.kinetics import MultiplePass, SinglePass
from nephron_phosphate.parameters import sd_above_zero
from nephron_phosphate.recipe import PUBLISHED
from nephron_phosphate.record import read_timelines
from nephron_phosphate.research import experiments
from nephron_phosphate.research.experiments import hourly
from nephron_phosphate.sessions import expected
from tests.plugins.phosphate.patients import MODEL, solve
from tests.support import bundled, shared_data

ENDS = ("", "_sd", "_low", "_high")


@pytest.mark.parametrize("seed", range(8))
def test_closed_forms_match_solve_ivp(seed):
    random = np.random.default_rng(seed)
    cs, start, ks, kb, vb, duration = random.uniform([1, 0.5, 0.5, 1, 8, 1], [3, 3, 20, 20, 30, 10])
    dialysate = {"vd": random.uniform(5, 60)} if seed % 2 else {"cd": random.uniform(0, 0.3)}
    treatment = (MultiplePass if seed % 2 else SinglePass)(duration, vb, **dialysate)
    known = {"cs": cs, "ks": ks, "kb": kb, "vb": vb, "duration": duration, **dialysate}

    timeline = [hourly(treatment, 1.3, 3), hourly(treatment, 1.7, start=duration + 4)]
    wanted, level = [], start
    for each in timeline:
        wanted += [*solve(each.blood.times, level, **known)[0]]
        wanted += [*solve(each.bath.times, level, **known)[1]] if seed % 2 else []
        level = solve([duration + 4], level, **known)[0, 0]
    found = expected(timeline, np.array([ks]), np.array([kb])).at(cs, start)
    np.testing.assert_allclose(found[:, 0], wanted, atol=1e-8)

    blood, _, removed = solve([*np.linspace(0, duration, 2000), duration + 1], start, **known)
    assert prediction.outcomes(treatment, ks, kb, cs, start) == pytest.approx(
        {"removed": removed[-1], "lowest": blood[:-1].min(), "rebound": blood[-1]}, abs=1e-5
    )


def assert_agrees(found, reference, names=experiments.KINETIC):
    for name in names:
        sd = reference[f"{name}_sd"]
        for end, allowed in zip(ENDS, (0.05, 0.05, 0.15, 0.15), strict=True):
            assert found[name + end] == pytest.approx(reference[name + end], abs=allowed * sd), name


def test_the_engine_matches_60000_stan_draws_on_every_case_misfits_included():
    frame = pl.read_csv(shared_data("phosphate/cases.csv"))
    references = pl.read_csv(shared_data("phosphate/expected.csv"))
    model = Model(MODEL, "1", version := bundled(MODEL), version.load())
    (part,) = read_parts(describe(model), [frame], Layout())
    table = model.scorer.validate(part.read()[0], len(part), {}).columns["samples"].table
    assert len(table) == 6
    for patient, own in zip(part.patients["patient_id"], table.slices(), strict=True):
        lines = {
            name: (np.array(v.tolist(), object) if isinstance(v := table[name], Labels) else v)[own]
            for name in table.columns
        }
        reference = {
            name + end: value
            for _, name, *values in references.filter(patient_id=patient).rows()
            for end, value in zip(ENDS, values, strict=True)
        }
        assert_agrees(
            experiments.fit(read_timelines(lines, Range())),
            reference,
            [*experiments.KINETIC, "sigma"],
        )


_SINGLE, _MULTIPLE = SinglePass(4, 18, 0.1), MultiplePass(3, 16, 22)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("design", "sigma"),
    [
        pytest.param([[hourly(_SINGLE, 0.75, 2.2)]], 0.05, id="rebound"),
        pytest.param(experiments.DESIGNS["three sessions"], 0.05, id="three sessions"),
        pytest.param(
            [[hourly(_MULTIPLE, 0.5), hourly(_SINGLE, start=5)], [hourly(_SINGLE)]],
            0.45,
            id="both modes, close together, and so noisy that the cuts at 0 matter",
        ),
    ],
)
def test_the_engine_matches_stan(design, sigma):
    truth = {"cs": 1.7, "ks": 6, "kb": 9, "sigma": sigma}
    timelines = experiments.observe(design, truth, np.random.default_rng(1), steady=True)
    sampled = nuts.infer(timelines, PUBLISHED, iter_sampling=5000, timeout=250, yielding=False)
    found, reference = experiments.fit(timelines), summarise(timelines, sampled, PUBLISHED)
    assert reference["r_hat"] < 1.01
    assert_agrees(found, reference)
    for name in (name for name in found if name.endswith("correlation")):
        assert found[name] == pytest.approx(reference[name], abs=0.04)


@pytest.mark.slow
def test_intervals_cover_the_truth():
    found = experiments.coverage(300)
    assert found.pop("misfits") > 0
    # Three standard errors of 300 patients about 95%.
    assert found == pytest.approx(dict.fromkeys(("cs", "ks", "kb", "sigma"), 0.95), abs=0.038)


def test_the_papers_findings_on_study_design():
    widths = experiments.widths(20)
    single = widths["single pass"]
    assert widths["multiple pass"]["kb"] < 0.6 * single["kb"]
    assert all(widths["rebound at 45 min"][name] > 0.8 * single[name] for name in single)
    assert widths["three sessions"]["ks"] < 0.65 * single["ks"]


def test_a_priors_sd_allows_for_its_cut():
    assert sd_above_zero(3, 4) == pytest.approx(truncnorm.std(-3 / 4, np.inf, 3, 4))
