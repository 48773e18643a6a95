import subprocess
import sys

import pytest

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
