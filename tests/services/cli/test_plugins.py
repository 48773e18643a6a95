import subprocess
import sys

import httpx
import pytest

from nephron import conformance
from tests.support import BIN, ROOT, Running, environment, toy


@pytest.mark.parametrize(
    "check",
    [
        *conformance.checks("equations"),
        *conformance.checks("ann-gfr"),
        *conformance.checks("ckd-outcomes"),
        *conformance.checks("progres-ckd"),
        *conformance.checks("toy", toy=toy(2)),
    ],
    ids=str,
)
def test_conforms(check):
    check()


def test_a_scaffolded_plugin_is_installed_tested_and_served_in_both_placements(tmp_path):
    env = environment(tmp_path) | {"PYTHONPATH": str(tmp_path / "site")}

    def run(*command, check=True):
        return subprocess.run(
            command, env=env, cwd=tmp_path, check=check, capture_output=True, text=True
        )

    run(BIN / "nephron", "plugin", "new", "my-gfr")
    uv = ROOT / ".tools" / "uv" / "bin" / "uv"
    run(
        uv,
        "pip",
        "install",
        "--python",
        sys.executable,
        "--no-build-isolation",
        "--offline",
        "--no-cache",
        "--target",
        "site",
        "./my-gfr",
    )
    assert "7 passed" in run(sys.executable, "-m", "pytest", "my-gfr").stdout
    assert run(BIN / "nephron", "plugin", "check", "my-gfr").stdout.count("passed") == 6

    for flags in ([], ["--services"]):
        with Running(tmp_path, "up", *flags, "--port", 0, env=env) as gateway:
            result = gateway.client.score(
                "my-gfr@research", age=9, height="1 m", creatinine="1 mg/dL"
            )
            assert (result["egfr"], result.model) == (pytest.approx(41.3), "my-gfr@1")
            assert ("service of plugin my-gfr" in gateway.log) == bool(flags)

    (source,) = tmp_path.glob("site/*/__init__.py")
    source.write_text(source.read_text().replace('parameters["k"]', "0.55"))
    failed = run(BIN / "nephron", "plugin", "check", "my-gfr", check=False)
    assert (failed.returncode, "FAILED my-gfr: golden cases" in failed.stdout) == (1, True)


def test_the_ui_shows_the_registry(home):
    with Running(home, "ui", "--port", 0, "--no-browser") as ui:
        url = ui.printed("MLflow on")
        found = httpx.get(
            f"{url}/api/2.0/mlflow/registered-models/get?name=ann-gfr", trust_env=False
        ).json()
        assert "Held out: P30" in found["registered_model"]["latest_versions"][0]["description"]
        assert "MLflow" in httpx.get(url, trust_env=False).text
