"""`nephron simulate`, and the folders and plots that it shares with `nephron score`."""

import io
import json
import os
import signal
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner

from nephron import Target
from nephron.simulation import simulate
from nephron.validation.cohort import Cohort
from nephron_cli.main import main
from tests.support import BIN, TOY, blocks, environment, eventually

DRAW = ["simulate", "washout", "--patients", 200, "--seed", 1]
PATIENT = "id;weight (kg);modality;start [mg/dL];rate [/h];residual [mg/dL]\n007;70;hd;6;0,25;1\n"
PNG = b"\x89PNG"


@pytest.fixture
def nephron(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture
def score(nephron, local):
    return lambda *arguments: nephron("score", *arguments, "--server", local.address)


def table(result, **options):
    return pl.read_csv(io.StringIO(result.stdout), **options)


def test_a_cohort_is_the_same_with_and_without_a_gateway(nephron, local, tmp_path):
    (tmp_path / "own.toml").write_bytes(b'\xef\xbb\xbfweight = "1 kg"\r\nmodality = "HDF"\r\n')
    expected = simulate("washout", 200, 1, {"weight": "80 kg", "modality": "HDF"})
    for where in ([], ["--server", local.address]):
        result = nephron(*DRAW, "--population", "own.toml", "weight=80 kg", "-o", "a.pq", *where)
        assert result.exit_code == 0
        assert pl.read_parquet("a.pq").equals(expected)


def test_the_printed_default_population_is_one_that_can_be_given_back(nephron, tmp_path):
    (tmp_path / "own.toml").write_text(nephron("simulators", "washout", "--population").stdout)
    assert (tmp_path / "own.toml").read_text() == (TOY / "toy_plugin/washout.toml").read_text()
    assert nephron(*DRAW, "--population", "own.toml").stdout == nephron(*DRAW).stdout
    assert "Washout" in nephron("simulators").stdout
    assert "Of the fall" in nephron("simulators", "washout").stdout


def test_a_simulated_file_never_passes_for_patients(nephron, tmp_path):
    nephron(*DRAW, "-o", "cohort.csv")
    assert (
        Cohort("cohort.csv", values={"mgfr": "9 mL/min/1.73m2"}).read(Target("mgfr"), []).simulated
    )
    (tmp_path / "in.csv").write_text(PATIENT.replace("id", "Simulated", 1).replace("007", "no"))
    assert "must be all yes" in nephron("simulate", "washout", "in.csv").stderr


def test_explicit_patients_keep_their_columns(nephron, tmp_path):
    (tmp_path / "in.csv").write_text(PATIENT)
    row = nephron("simulate", "washout", "in.csv").stdout.splitlines()[1]
    assert row.startswith("007;70;hd;6;0,25;1;2,839397")  # 1 + 5/e
    assert row.endswith(";ok;;washout;yes")


def test_old_results_are_not_left_to_pass_for_new_ones(nephron):
    nephron(*DRAW, "-o", "drawn.csv")
    again = nephron("simulate", "washout", "drawn.csv")
    assert (again.exit_code, "earlier simulation's results" in again.stderr) == (2, True)


def test_an_input_that_a_file_lacks_is_not_drawn(nephron, tmp_path):
    (tmp_path / "in.csv").write_text(PATIENT.replace("residual", "residue"))
    assert "no column for residual" in nephron("simulate", "washout", "in.csv").stderr


def test_refused_patients_stay_in_the_cohort_and_are_counted(nephron):
    result = nephron(*DRAW, "residual=6 mg/dL")
    refused = table(result).filter(pl.col("start [mg/dL]") < 6)
    assert (result.exit_code, set(refused["status"])) == (1, {"refused"})
    assert f"{refused.height} refused" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["simulate", "washout"], "give --patients"),
        (DRAW[:4], "needs a seed"),
        ([*DRAW, "--patients", 10**12], "may draw 100,000,000"),
        ([*DRAW, "own.toml"], "with --population"),
        ([*DRAW, "--population", "own.toml"], "No such file"),
        ([*DRAW, "--population", os.devnull], "names no input"),
        ([*DRAW, "weight=70"], "needs a unit"),
        ([*DRAW, "--plot", "a.pdf"], "name the plot .png"),
        ([*DRAW, "--server", "127.0.0.1:1", "--scheduler", "127.0.0.1:1"], "--server or"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_file(nephron, tmp_path, arguments, message):
    result = nephron(*arguments, "-o", "out.csv")
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert message in result.stderr


def is_writing(pid, folder):
    """The draft has no name, so it shows only among the process's open files."""
    with suppress(FileNotFoundError):
        files = Path(f"/proc/{pid}/fd").iterdir()
        return any(file.readlink().parent == folder and file.stat().st_size for file in files)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_file(tmp_path, number):
    command = [BIN / "nephron", "simulate", "washout", "--patients", "100000000", "--seed", "1"]
    command += ["--option", "pause=0.1 s", "-o", "out.parquet"]
    with subprocess.Popen(command, env=environment(tmp_path), cwd=tmp_path) as run:
        eventually(lambda: is_writing(run.pid, tmp_path), 120)
        run.send_signal(number)
        assert run.wait(60) in (128 + number, -number)
    assert list(tmp_path.iterdir()) == []


def test_a_plot_leaves_the_table_as_it_was(nephron, score, tmp_path):
    assert nephron(*DRAW, "--plot", "drawn.png").stdout == nephron(*DRAW).stdout
    lines = "patient_id,weight [kg],time [h],phosphate [mg/dL]\n1,70,0,6\n1,70,2,4\n"
    (tmp_path / "in.csv").write_text(lines)
    assert score("toy", "in.csv", "--plot", "scored.png").stdout == score("toy", "in.csv").stdout
    assert [path.read_bytes()[:4] for path in tmp_path.glob("*.png")] == [PNG, PNG]
    assert "nothing to plot" in score("ckd-epi-2021-cr", "age=60", "--plot", "a.png").stderr


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame(columns).write_parquet(path)


def test_a_folder_is_one_table(score, tmp_path):
    write(tmp_path / "in/sex=F/a.parquet", age=[60], creatinine_umol_l=[106])
    write(tmp_path / "in/sex=M/a.parquet", creatinine_umol_l=[106.08], age=[50])
    write(tmp_path / "in/_temporary/a.parquet", age=[1])
    (tmp_path / "in/_SUCCESS").touch()
    scored = table(score("ckd-epi-2021-cr", "in"))
    assert scored["egfr [mL/min/{1.73_m2}]"].to_list() == pytest.approx([51.87, 73.67], abs=0.005)
    assert "part of the input" in score("ckd-epi-2021-cr", "in", "-o", "in/out.parquet").stderr


def test_a_patients_samples_may_lie_in_different_files(score, tmp_path):
    for hour, level in enumerate((6, 4)):
        lines = {"patient_id": [1], "weight_kg": 70, "time_h": hour, "phosphate_mg_dl": level}
        write(tmp_path / f"in/{hour}.parquet", **lines)
    assert table(score("toy", "in"))["level [mg/dL]"].to_list() == [10]


def test_files_with_other_units_are_not_joined(score, tmp_path):
    (tmp_path / "in").mkdir()
    assert "holds no Parquet file" in score("ckd-epi-2021-cr", "in").stderr
    write(tmp_path / "in/a.parquet", age=[60], sex=["F"], creatinine_umol_l=[106])
    write(tmp_path / "in/b.parquet", age=[60], sex=["F"], creatinine_mg_dl=[1.2])
    assert "b.parquet has other columns than a.parquet" in score("ckd-epi-2021-cr", "in").stderr


def test_the_examples_in_the_docs(local, tmp_path):
    def run(program, text):
        command = [program, "-ec" if program == "sh" else "-c", text]
        env = environment(tmp_path, server=local.address) | {"no_proxy": "*"}
        return subprocess.check_output(command, env=env, cwd=tmp_path, text=True)

    commands, call = blocks("docs/simulation.md", "sh")
    run("sh", commands)
    assert pl.read_csv(tmp_path / "five.csv")["weight [kg]"].to_list() == [70] * 5
    answer = json.loads(run("sh", call.replace("127.0.0.1:50051", local.address)))
    assert answer["inputs"]["weight"]["numbers"] == [70] * 3
    assert run(sys.executable, *blocks("docs/simulation.md", "python")) == "1000 yes\n"
    (population,) = map(tomllib.loads, blocks("docs/simulation.md", "toml"))
    hd = simulate("b2m", 5000, 1, population)["modality"] == "HD"
    assert hd.mean() == pytest.approx(0.7, abs=0.03)
