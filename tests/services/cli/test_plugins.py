import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from nephron_cli.main import main
from tests.support import BIN, ROOT, Running, environment, only_services_of

pytestmark = pytest.mark.slow


def test_a_scaffolded_plugin_is_installed_tested_and_served_in_both_placements(own_home, tmp_path):
    env = environment(own_home, poll_seconds=60) | {"PYTHONPATH": str(tmp_path / "site")}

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

    others = only_services_of("my-gfr", "toy")  # `toy` is not installed there
    for flags in ([], ["--services"]):
        placed = {"NEPHRON_ESTIMATORS": others} if flags else {}
        with Running(own_home, "up", *flags, "--port", 0, env=env | placed) as gateway:
            result = gateway.client.score(
                "my-gfr@research", age=9, height="1 m", creatinine="1 mg/dL"
            )
            assert (result["egfr"], result.model) == (pytest.approx(41.3), "my-gfr@1")
            assert ("service of plugin my-gfr" in gateway.log) == bool(flags)

    (source,) = tmp_path.glob("site/*/__init__.py")
    source.write_text(source.read_text().replace('parameters["k"]', "0.55"))
    failed = run(BIN / "nephron", "plugin", "check", "my-gfr", check=False)
    assert (failed.returncode, "FAILED my-gfr: golden cases" in failed.stdout) == (1, True)


def test_a_scaffolded_risk_model_conforms_and_is_evaluated(own_home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(main, ["plugin", "new", "my-risk", "--risk"]).exit_code == 0
    # As good as installed: the test above runs the installer on the same pyproject.toml.
    (about := tmp_path / "my-risk" / "my_risk-0.dist-info").mkdir()
    (about / "METADATA").write_text("Name: my-risk\nVersion: 0\n")
    entry = "[nephron.plugins]\nmy-risk = nephron_plugin_my_risk:plugin\n"
    (about / "entry_points.txt").write_text(entry)
    env = environment(own_home)
    env["PYTHONPATH"] += f"{os.pathsep}{about.parent}"

    def run(*command):
        return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout

    assert "7 passed" in run(sys.executable, "-m", "pytest", "my-risk")

    egfr = np.linspace(10, 50, 200)  # the lowest 60 have the event, so the AUC is 1
    cohort = {"egfr [mL/min/1.73m2]": egfr, "krt": egfr < 22, "followup [d]": egfr * 33.3}
    alike = {"age": 65, "sex": "M", "acr [mg/g]": 300, "death": False}
    pl.DataFrame(cohort | alike).write_csv("cohort.csv")
    report = run(BIN / "nephron", "evaluate", "my-risk@research", "cohort.csv")
    assert "my-risk@1, for kidney replacement within 2 years: AUC 1.000" in report
