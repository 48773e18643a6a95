"""Follows docs/tutorial.md word for word, with a gateway under load all the while."""

import itertools
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from nephron import Version
from nephron.rows import plain, row_of
from tests.support import (
    ROOT,
    Running,
    blocks,
    environment,
    eventually,
    only_services_of,
    shared_data,
)

pytestmark = pytest.mark.slow

EXAMPLE = "examples/invented_cohort.csv"
MAX_CALLS = 200_000


@pytest.mark.parametrize(("cohort", "flags"), [("example", ["--services"]), ("lyon", [])])
def test_the_tutorial_under_load(tmp_path, fill_home, cohort, flags):
    steps, (python,) = blocks("docs/tutorial.md", "sh"), blocks("docs/tutorial.md", "python")
    if cohort == "lyon":  # which has no BMI, so that ARK stands in for the 4-6-1 network
        lyon, ark = (str(shared_data(f"cohorts/{n}.csv")) for n in ("lyon_inulin", "ark_iohexol"))
        ark += " --column creatinine=creatinine_umol_l --unit bmi=kg/m2"
        steps = [step.replace(EXAMPLE, ark if "bmi" in step else lyon) for step in steps]
        python = python.replace(EXAMPLE, lyon)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    home = fill_home(tmp_path / "tutorial-home")
    answers, finished, printed = [], threading.Event(), ""

    def run(*command):
        return subprocess.check_output(command, env=environment(home), cwd=tmp_path, text=True)

    def call(client):
        for number in itertools.takewhile(lambda _: not finished.wait(0.03), range(MAX_CALLS)):
            patient = {
                "age": 30 + number % 50,
                "sex": "F",
                "creatinine": f"{70 + number % 97} umol/L",
            }
            result = client.score("ann-gfr", **patient)
            answers.append((result.model, result.digest, patient, result["egfr"]))

    settings = {"poll_seconds": 2, "estimators": only_services_of("ann-gfr")} if flags else {}
    running = Running(home, "up", *flags, "--port", 0, **settings)
    with running as gateway, ThreadPoolExecutor() as pool:
        callers = [pool.submit(call, gateway.client) for _ in range(2)]
        try:
            for step in steps[1:]:
                printed += run("sh", "-ec", steps[0] + step)
                if "--alias challenger" in step:
                    eventually(lambda: any(s.compared for s in gateway.client.shadows()))
                elif "promote" in step or "rollback" in step:
                    live = "ann-gfr@2" if "promote" in step else "ann-gfr@1"
                    eventually(lambda live=live: answers[-1][0] == live)
        finally:
            finished.set()
        assert [caller.exception() for caller in callers] == [None, None]
        with_bmi = gateway.client.score(
            "ann-gfr-bmi@1", age=60, sex="F", creatinine="80 umol/L", bmi="31 kg/m2"
        )
        assert with_bmi["egfr_low"] < with_bmi["egfr"] < with_bmi["egfr_high"]
        assert gateway.client.describe("ann-gfr-bmi@1").title.startswith("4-6-1 network")

    assert len({(label, digest) for label, digest, *_ in answers}) == 2
    for digest in {digest for _, digest, *_ in answers}:
        own = [(patient, egfr) for _, given, patient, egfr in answers if given == digest]
        scorer = Version.read(home / "versions" / f"{digest[-64:]}.json").load()
        expected = scorer.score_rows([row_of(patient) for patient, _ in own], {})
        assert [egfr for _, egfr in own] == pytest.approx(
            [plain(row)["egfr"] for row in expected], rel=1e-12
        )
    assert re.search(
        r"bundled +ann-gfr@1.*\n.*promoted +ann-gfr@2.*\n.*rolled back +ann-gfr@1", printed
    )
    assert "Against ckd-epi-2021-cr@1" in (tmp_path / "report.html").read_text()
    assert run(sys.executable, "-c", python).splitlines() == re.findall(r"\)  # (.*)", python)
