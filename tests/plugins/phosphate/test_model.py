"""The model as a caller sees it, in this process."""

import json
import subprocess
import sys
import tempfile

import numpy as np
import pytest

from nephron import Refusal, UnusableVersionError, conformance
from nephron.rows import plain, row_of
from nephron.simulation import simulate
from nephron_phosphate import nuts
from nephron_phosphate.recipe import PUBLISHED
from tests.plugins.phosphate.patients import (
    FALLING,
    MISFIT,
    MODEL,
    MULTIPLE,
    SINGLE,
    session,
    solve,
)
from tests.support import bundled, environment

LATER = {48 + time: level for time, level in FALLING.items()}
TRUTH = {"cs": 1.8, "ks": 7.0, "kb": 9.0, "vb": 18}


@pytest.fixture(scope="module")
def scorer():
    return bundled(MODEL).load()


@pytest.fixture
def fit(scorer):
    def run(samples, **options):
        (outcome,) = scorer.score_rows([row_of({"samples": samples})], row_of(options))
        return outcome if isinstance(outcome, Refusal) else plain(outcome)

    return run


def exact_patient():
    """Three single passes and a multiple pass, at irregular times and without noise."""
    times, samples = [0, 0.4, 1.1, 2.5, 4, 4.75, 6.2], []
    for day in (0, 2, 4):
        blood, *_ = solve(times, 1.8, **TRUTH, duration=4, cd=0.1)
        about = {"session": f"day {day}", "session_start": f"{day} d"}
        samples += session(dict(zip(times, blood, strict=True)), **about)
    blood, bath = (
        dict(zip(times, levels, strict=True))
        for levels in solve(times, 1.8, **TRUTH, duration=8, vd=24)[:2]
    )
    return samples + session(blood, MULTIPLE, bath, session="last", session_start="7 d")


@pytest.mark.parametrize("check", conformance.checks("phosphate"), ids=str)
def test_conforms(check):
    check()


def test_the_bundled_version_is_the_recipes_and_its_golden_cases_need_no_stan():
    version = bundled(MODEL)
    assert version.parameters == json.loads(PUBLISHED.model_dump_json())
    assert any("curve" in case["outputs"] for case in version.golden)
    assert not any("engine" in case["options"] for case in version.golden)


def test_it_loads_without_stan_and_with_other_rounding(tmp_path):
    code = (
        "import sys, nephron_phosphate as p, nephron; assert 'scipy' not in sys.modules;"
        f"nephron.Version.read(p.plugin.bundled / '{MODEL}.json').load();"
        "assert not {'scipy.stats', 'cmdstanpy'} & sys.modules.keys()"
    )
    # Without its vector instructions, numpy rounds exp and log as another processor would.
    found = np.show_config("dicts")["SIMD Extensions"].get("found", [])
    env = environment(tmp_path, stan_dir=tmp_path) | {"NPY_DISABLE_CPU_FEATURES": " ".join(found)}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_exact_samples_give_back_the_parameters_and_the_curve(fit):
    found = fit(exact_patient(), curve=True)
    for name in ("cs", "ks", "kb"):
        assert found[name] == pytest.approx(TRUTH[name], rel=0.005)
    assert (found["rmse"] < 0.001, found["last_session"]) == (True, "last")
    assert found["measurements"] == 4 * 7 + 6
    assert found["ks_narrowing"] == pytest.approx(1 - found["ks_sd"] / 2, abs=1e-4)

    last = [point for point in found["curve"] if point["session"] == "last"]
    times = [point["time"] - 7 * 24 for point in last]
    assert max(times) == 8 + 6
    blood, bath, _ = solve(times, 1.8, **TRUTH, duration=8, vd=24)
    for point, *levels in zip(last, blood, bath, strict=True):
        assert point["phosphate_low"] <= levels[point["site"] == "bath"] <= point["phosphate_high"]


def test_residuals_show_a_bad_sample(fit):
    found = fit(session(FALLING | {2: 1.42}), curve=True)
    residuals = np.array([point["residual"] for point in found["residuals"]])
    assert residuals.argmax() == 2
    assert found["rmse"] == pytest.approx(np.sqrt(np.mean(residuals**2)))


@pytest.mark.parametrize(
    ("options", "treatment"),
    [
        ({}, {"duration": 8, "vd": 24}),
        ({"what_if_duration": "300 min"}, {"duration": 5, "vd": 24}),
        ({"what_if_dialysate_volume": "60 L"}, {"duration": 8, "vd": 60}),
        ({"what_if_clearance": "200 mL/min"}, {"duration": 8, "vd": 24, "kb": 12}),
        ({"what_if_mode": "single-pass"}, {"duration": 8, "cd": 0.1}),
        ({"what_if_mode": "SP", "what_if_dialysate_phosphate": "0 mg/dL"}, {"duration": 8}),
    ],
)
def test_what_if(fit, options, treatment):
    found, end = fit(exact_patient(), **options), treatment["duration"]
    blood, _, removed = solve([*np.linspace(0, end, 200), end + 1], 1.8, **TRUTH | treatment)
    for name, true in {"removed": removed[-1], "lowest": blood.min(), "rebound": blood[-1]}.items():
        assert found[name] == pytest.approx(true, rel=0.005)
        assert found[f"{name}_low"] < true < found[f"{name}_high"]
    assert {name for name in found if name.startswith("what_if")} == options.keys()


def test_a_what_if_never_assumes_a_dialysate_or_ignores_one(fit):
    assert fit(session(), what_if_mode="multiple-pass").field == "what_if_dialysate_volume"
    assert fit(session(), what_if_dialysate_volume="30 L").reason == "conflicting_values"


def test_other_ways_to_write_a_session_give_the_same(fit):
    terse = [
        {"time": f"{time * 60} min", "phosphate": f"{level * 3.097} mg/dL"}
        for time, level in FALLING.items()
    ]
    terse[0] |= SINGLE | {"mode": "Single pass", "distribution_volume": "18000 mL"}
    terse.append({"time": "5 h", "phosphate": "NA", "dialysate_phosphate": "0 mmol/L"})
    assert fit(terse) == pytest.approx(fit(session()), rel=1e-8)


def test_consecutive_sessions_may_come_in_any_order(fit):
    samples = exact_patient()
    assert fit(samples[14:] + samples[:14]) == fit(samples)


def two(first, second):
    return session(session="a", **first) + session(session="b", **second)


REFUSED = [
    (session(dict.fromkeys(range(5), 1.5)), "misfit", "samples"),
    (session(dict(enumerate([1.4, 1.39, 1.45, 1.5, 1.55]))), "misfit", "samples"),
    (session(FALLING | LATER), "out_of_order", "time"),
    (
        session(session="a", session_start="0 h")
        + session(LATER, session="b", session_start="2 d"),
        "out_of_order",
        "time",
    ),
    (session(MISFIT), "misfit", "samples"),
    ([s | {"phosphate": 1.2} for s in session()], "missing_unit", "phosphate"),
    ([s | {"time": i} for i, s in enumerate(session())], "missing_unit", "time"),
    (session()[::-1], "out_of_order", "time"),
    (session() + session(), "out_of_order", "time"),
    (session()[:3], "too_few_samples", "samples"),
    (session({0: 1.8, 5: 1.3, 6: 1.5, 7: 1.6}), "too_few_samples", "samples"),
    (session(dict.fromkeys(np.arange(201) / 50, 1.5)), "too_many_samples", "samples"),
    (session()[1:], "missing", "phosphate"),
    (session({t: 3.097 * v for t, v in FALLING.items()}), "unsupported", "phosphate"),
    (session({t: v / 3.097 for t, v in FALLING.items()}), "unsupported", "phosphate"),
    (session(distribution_volume="0 L"), "implausible", "distribution_volume"),
    (session(distribution_volume="18000 L"), "implausible", "distribution_volume"),
    (session(distribution_volume="38 L"), "implausible", "distribution_volume"),
    (session(distribution_volume="27 L", weight="55 kg"), "implausible", "distribution_volume"),
    (session(about=MULTIPLE, dialysate_volume="-5 L"), "implausible", "dialysate_volume"),
    (session(duration="240 h"), "implausible", "duration"),
    (session(mode=None), "missing", "mode"),
    (session(mode="multiple-pass"), "missing", "dialysate_volume"),
    (session(dialysate_phosphate=None), "missing", "dialysate_phosphate"),
    (session(dialysate_phosphate="0.98 mmol/L"), "implausible", "dialysate_phosphate"),
    (session(bath={1: 0.4, 2: 0.6}), "conflicting_values", "dialysate_phosphate"),
    (session(about=SINGLE | MULTIPLE), "implausible", "dialysate_phosphate"),
    (session(about=MULTIPLE, bath={0: 0.5}), "unsupported", "dialysate_phosphate"),
    (session()[:3] + session(duration="5 h")[3:], "conflicting_values", "duration"),
    (session(session="a") + session(), "missing", "session"),
    (two({"session_start": "0 h"}, {}), "missing", "session_start"),
    (two({"session_start": "0 h"}, {"session_start": "2 h"}), "out_of_order", "session_start"),
]


def test_each_bad_patient_is_refused_with_the_cause_and_the_others_are_scored(scorer, fit):
    rows = [row_of({"samples": samples}) for samples in (*(r[0] for r in REFUSED), session())]
    *refusals, good = scorer.score_rows(rows, {})
    assert [(r.reason, r.field) for r in refusals] == [r[1:] for r in REFUSED]
    assert plain(good) == fit(session())


def test_a_weight_admits_a_large_patient_and_changes_no_answer(fit):
    assert "cs" in fit(session(distribution_volume="32 L", weight="150 kg"))
    assert fit(session(weight="75 kg")) == fit(session())


@pytest.mark.slow
def test_stan_gives_its_diagnostics_and_leaves_nothing_behind(fit, tmp_path, monkeypatch, capfd):
    import cmdstanpy

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    found, default = fit(session(), engine="stan"), fit(session())
    assert found["kb"] != default["kb"]
    assert found["kb"] == pytest.approx(default["kb"], abs=0.12 * default["kb_sd"])
    assert found["r_hat"] == pytest.approx(1, abs=0.01)
    assert 400 < found["ess"] < 4000
    assert "divergences" in found
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())
    assert not list(type(tmp_path)(cmdstanpy._TMPDIR).iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"timeout": 0.05, "iter_warmup": 10**7}, "not_finished"),
        ({"iter_sampling": 30}, "not_converged"),
    ],
)
def test_a_patient_whom_stan_fails_is_refused(fit, monkeypatch, settings, reason):
    monkeypatch.setattr(nuts, "_SETTINGS", nuts._SETTINGS | settings)
    assert fit(session(), engine="stan").reason == reason


@pytest.mark.parametrize("cmdstan", ["", "/nowhere"])
def test_without_cmdstan_the_error_gives_the_command(fit, tmp_path, monkeypatch, cmdstan):
    monkeypatch.setenv("NEPHRON_STAN_DIR", str(tmp_path))
    monkeypatch.setenv("CMDSTAN", cmdstan)
    with pytest.raises(UnusableVersionError, match="`nephron install-stan`"):
        fit(session(), engine="stan")


def test_the_simulator_matches_solve_ivp():
    modes = {"mode": {"shares": {"single-pass": 0.5, "multiple-pass": 0.5}}}
    cohort = simulate("phosphate", 6, seed=1, population=modes, options={"curve": True})
    cohort = cohort.rename(lambda header: header.split()[0])
    assert cohort["mode"].n_unique() == 2
    for p in cohort.iter_rows(named=True):
        known = {name: p[name] for name in ("cs", "ks", "kb", "duration")}
        known |= {"cd": 0.15} if p["mode"] == "single-pass" else {"vd": 23}
        times, levels = zip(*(point.values() for point in p["curve"]), strict=True)
        times = [*times, p["duration"]]
        blood, _, removed = solve(times, p["cs"], vb=p["distribution_volume"], **known)
        assert levels == pytest.approx(blood[:-1])
        assert p["removed"] == pytest.approx(removed[-1])
        assert p["post_phosphate"] == pytest.approx(blood[-1] + p["post_noise"])


def test_a_child_is_refused(scorer):
    patients = [row_of({**scorer.spec.example, "age": age}) for age in (12, 60)]
    child, adult = scorer.score_rows(patients, {})
    assert (child.reason, child.field, "cs" in adult) == ("unsupported", "age", True)
