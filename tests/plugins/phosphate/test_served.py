"""The model through the command, gRPC and BentoML, and a site's own priors."""

import io
import json

import httpx
import polars as pl
import pytest
from click.testing import CliRunner

from nephron import InvalidRequestError, UnusableVersionError
from nephron_cli.main import main
from nephron_registry.importing import read_model
from tests.plugins.phosphate.patients import FALLING, MISFIT, MODEL, SINGLE, session
from tests.support import blocks, score, shared_data


def lines(*patients):
    return pl.concat(pl.DataFrame(p).with_columns(patient_id=i) for i, p in enumerate(patients))


def test_the_reference_cases_score_alike_everywhere(home, local, remote):
    def run(*flags):
        arguments = ["score", MODEL, str(shared_data("phosphate/cases.csv")), *flags]
        done = CliRunner().invoke(main, arguments, env={"NEPHRON_HOME": str(home)})
        assert done.exit_code == 1, done.stderr
        return done.stdout

    here = run()
    assert here == run("--server", local.address) == run("--server", remote.address)
    found = pl.read_csv(io.StringIO(here))
    assert found["reason"].str.head(6).to_list() == [None] * 4 + ["misfit"] * 2
    reference = pl.read_csv(shared_data("phosphate/expected.csv")).filter(parameter="kb").head(4)
    assert ((found["kb [L/h]"].head(4) - reference["mean"]).abs() < 0.05 * reference["sd"]).all()


def test_a_posterior_is_cached_by_its_options(gateway):
    samples = session(FALLING | {5: 1.27})
    first, again = (gateway.client.score(MODEL, samples=samples) for _ in range(2))
    longer = gateway.client.score(MODEL, samples=samples, options={"what_if_duration": "6 h"})
    assert (first.cached, again.cached, longer.cached) == (False, True, False)
    assert first.outputs == again.outputs == score(MODEL, samples=samples)
    assert longer["removed"] > first["removed"]


def test_curves_and_misfits_keep_their_places_in_a_batch(gateway):
    options, shorter = {"curve": True}, session(duration="3.5 h")
    frame = lines(session(MISFIT), session(), session()[:2], shorter)
    for _ in ("computed", "cached"):
        found = gateway.client.score_table(MODEL, frame, options=options)
        assert found["status"].to_list() == ["refused", "ok", "refused", "ok"]
        for curve, samples in zip(found["curve"][1::2], (session(), shorter), strict=True):
            alone = score(MODEL, options, samples=samples)["curve"]
            assert [p["phosphate [mmol/L]"] for p in curve] == [p["phosphate"] for p in alone]
    refused = gateway.client.score(MODEL, samples=session(MISFIT), options=options)
    assert refused.refusal.reason == "misfit"


def test_a_sessions_values_may_be_given_for_every_row(local):
    frame = lines(session(about={}))
    found = local.client.score_table(MODEL, frame, **SINGLE)
    assert found["kb [L/h]"].item() == score(MODEL, samples=session())["kb"]
    with pytest.raises(InvalidRequestError, match="needs one for time"):
        local.client.score_table(MODEL, frame.rename({"time": "hour"}), **SINGLE)


def test_stan_through_bentoml(remote):
    request = {"model": MODEL, "inputs": {"samples": session()}, "options": {"engine": "stan"}}
    url = f"{remote.printed('phosphate on')}/score"
    outputs = httpx.post(url, json=request, trust_env=False, timeout=120).json()["outputs"]
    assert outputs["r_hat"] == pytest.approx(1, abs=0.01)


def write_site(folder, **changes):
    (manifest,), (priors,) = (blocks("docs/phosphate.md", kind) for kind in ("toml", "json"))
    (folder / "model.toml").write_text(manifest)
    (folder / "parameters.json").write_text(json.dumps(json.loads(priors) | changes))


@pytest.mark.slow
def test_a_site_registers_its_own_priors(own_home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_site(tmp_path)
    (tmp_path / "in.csv").write_text(blocks("docs/phosphate.md", "csv")[0])

    def run(*arguments):
        return CliRunner().invoke(main, arguments, env={"NEPHRON_HOME": str(own_home)}).stdout

    assert "our-phosphate@1" in run("register", ".")
    (ours,) = json.loads(run("score", "our-phosphate@1", "in.csv", "--format", "json"))
    published = score(MODEL, samples=session(FALLING | {6: 1.47}))
    assert ours["evidence"] == "imported"
    assert ours["ks [L/h]"] < published["ks"]
    assert ours["ks_narrowing"] > published["ks_narrowing"]


def test_priors_in_the_wrong_unit_are_refused(tmp_path):
    write_site(tmp_path, ks={"mean": 99, "sd": 47})
    with pytest.raises(UnusableVersionError, match=r"ks\.mean"):
        read_model(tmp_path)
