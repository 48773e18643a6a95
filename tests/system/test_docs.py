"""Runs the docs' examples as they are written, against real services."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.services.labfeed.support import listening
from tests.support import ROOT, blocks, environment


@pytest.fixture
def run(home, remote, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")

    def run_example(program, text):
        text = text.replace("127.0.0.1:50051", remote.address)
        text = text.replace("http://127.0.0.1:3000", remote.printed("equations on"))
        env = environment(home) | {"no_proxy": "*"}
        return subprocess.run(
            [program, "-c", text], env=env, cwd=tmp_path, capture_output=True, text=True
        )

    return run_example


def test_grpcurl_scores_a_patient_by_reflection_alone(run):
    (example,) = [block for block in blocks("README.md", "sh") if "grpcurl" in block]
    answer = json.loads(run("sh", example).stdout)
    assert (answer["model"], answer["evidence"]) == ("ckd-epi-2021-cr@1", "published")
    assert answer["outputs"]["egfr"]["number"] == pytest.approx(51.87, abs=0.005)


def test_the_batch_and_json_examples(run):
    batch, single = [block for block in blocks("docs/scoring.md", "sh") if "curl" in block]
    assert json.loads(run("sh", batch).stdout)["refusals"][0]["rows"] == [1]
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    assert json.loads(run("sh", single).stdout)["outputs"]["gfr_category"] == "G3a"


@pytest.mark.parametrize("page", ["README.md", "docs/scoring.md", "docs/registry.md"])
def test_python_examples_print_what_their_comments_say(run, page):
    # tests/clients runs the example that needs a protected gateway.
    (example,) = [block for block in blocks(page, "python") if "tls_ca" not in block]
    done = run(sys.executable, example)
    assert done.stdout.splitlines() == re.findall(r"print\(.*\)  # (.*)", example), done.stderr


@pytest.mark.parametrize("page", ["README.md", "docs/tables.md"])
def test_file_examples(run, page):
    (example,) = [block for block in blocks(page, "sh") if block.startswith("nephron score")]
    done = run("sh", example)
    assert (done.returncode, done.stdout.count("kfre-4@1")) == (1, 9), done.stderr


def test_the_listeners_example_delivers_four_results(local, tmp_path):
    examples = ROOT / "examples"
    shutil.copy(examples / "site.toml", tmp_path)
    lab = tomllib.loads((examples / "labfeed.toml").read_text())["senders"]["lab"]
    messages = re.split(r"(?=MSH\|)", (examples / "results.hl7").read_text().replace("\n", "\r"))[
        1:
    ]
    command = [sys.executable, examples / "destination.py", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as destination:
        try:
            port = int(destination.stdout.readline().rpartition(":")[2])
            with listening(tmp_path, local.address, port, sender=lab) as feed:
                assert feed.send(*messages) == ["AA"] * 5
                feed.settled()
        finally:
            destination.terminate()
        results = [line.split("|") for line in destination.stdout if line.startswith("OBX")]
    assert {(r[5], r[11]) for r in results} == {("52", "F"), ("38", "F"), ("", "X"), ("74", "C")}


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
                assert anchor in anchors, f"{page.name}: {path}#{anchor}"


def test_the_wheel_holds_the_examples_and_protos(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        shared = {name.partition("/share/nephron/")[2] for name in archive.namelist()}
    assert {"examples/patients.csv", "protos/nephron/v1/gateway.proto"} <= shared
