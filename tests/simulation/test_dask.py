"""A real scheduler and workers, each a process of its own on loopback."""

import subprocess

import distributed
import polars as pl
import pytest
from click.testing import CliRunner
from toy_plugin import CRASHING_WEIGHT

from nephron import UnusableVersionError
from nephron.runtime.cluster import Cluster
from nephron.simulation import simulate
from nephron.simulation.runs import _chunk_of
from nephron.v1.simulation_pb2 import SimulateRequest
from nephron_cli.main import main
from nephron_serving.ports import free_port
from tests.support import BIN, Running, environment, eventually

pytestmark = pytest.mark.slow

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Dask:
    def __init__(self, folder):
        port = free_port("127.0.0.1")
        self.address, self.log, self.processes = f"tcp://127.0.0.1:{port}", folder / "log", []
        self._start("scheduler", "--port", str(port))

    def add_worker(self):
        folder = ["--local-directory", self.log.parent]
        return self._start("worker", self.address, "--no-nanny", "--nthreads", "1", *folder)

    def _start(self, *arguments):
        with self.log.open("a") as log:
            command, env = [BIN / "dask", *arguments, *LOOPBACK], environment(self.log.parent)
            self.processes.append(subprocess.Popen(command, env=env, stdout=log, stderr=log))
        return self.processes[-1]


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    cluster = Dask(tmp_path_factory.mktemp("dask"))
    try:
        cluster.add_worker(), cluster.add_worker()
        with distributed.Client(cluster.address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, 120)
        yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()


@pytest.fixture
def nephron(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NEPHRON_HOME", str(home))
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)))


def test_a_folder_is_scored_as_without_a_cluster(dask, nephron, tmp_path):
    (tmp_path / "in").mkdir()
    for part in range(7):
        patients = {"age": range(10 + part, 90), "sex": "F", "creatinine [umol/L]": 100 + part}
        pl.DataFrame(patients).write_parquet(tmp_path / "in" / f"{part}.parquet")
    here = nephron("score", "ckd-epi-2021-cr", "in")
    there = nephron("score", "ckd-epi-2021-cr", "in", "--scheduler", dask.address)
    assert (there.exit_code, there.stdout) == (1, here.stdout)
    # Timed warnings about other tests' models may come first.
    assert there.stderr.split(" refused:")[1] == here.stderr.split(" refused:")[1]
    assert "60,F,106,51.868" in there.stdout


def test_a_slow_models_samples_stay_with_their_patient(dask, nephron, tmp_path):
    lines = [f"{n},70,{hour},{n / 10}" for hour in range(2) for n in range(10, 110)]
    header = "patient_id,weight [kg],time [h],phosphate [mg/dL]"
    (tmp_path / "in.csv").write_text("\n".join([header, *lines]))
    nephron("score", "slow-toy", "in.csv", "--scheduler", dask.address, "-o", "out.parquet")
    levels = pl.read_parquet("out.parquet")["level [mg/dL]"].to_list()
    assert levels == pytest.approx([n / 5 for n in range(10, 110)])


def test_a_failure_on_a_worker_leaves_no_file_and_logs_no_value(dask, nephron, tmp_path):
    lines = f"patient_id,weight [kg],time [h],phosphate [mg/dL]\n1,{CRASHING_WEIGHT},0,4"
    (tmp_path / "in.csv").write_text(lines)
    result = nephron("score", "toy", "in.csv", "--scheduler", dask.address, "-o", "out.csv")
    assert (result.exit_code, [path.name for path in tmp_path.iterdir()]) == (2, ["in.csv"])
    assert "on a Dask worker: the model failed" in result.stderr
    assert "ValueError" in dask.log.read_text()
    assert str(CRASHING_WEIGHT) not in dask.log.read_text()


def test_a_worker_with_another_simulator_gives_no_rows(dask):
    request = SimulateRequest(simulator="washout", patients=1, seed=1, digest="sha256:0")
    with Cluster(dask.address) as cluster, pytest.raises(UnusableVersionError, match="another"):
        cluster.call(_chunk_of, request.SerializeToString(), range(1))


def test_the_service_on_two_workers_gives_the_same_rows_though_one_is_killed(dask, tmp_path):
    expected, log = simulate("washout", 400_000, 3), tmp_path / "chunks"
    with Running(tmp_path, "serve", "simulation", "--port", 0, scheduler=dask.address) as service:
        assert service.client.simulate("washout", 400_000, 3).equals(expected)

    command = [BIN / "nephron", "simulate", "washout", "--patients", "400000", "--seed", "3"]
    command += ["--option", f"log={log}", "--option", "pause=0.2 s", "-o", "out.parquet"]
    command += ["--scheduler", dask.address]
    with subprocess.Popen(command, env=environment(tmp_path), cwd=tmp_path) as run:
        eventually(lambda: log.exists() and len(log.read_text().split()) >= 4, 120)
        dask.processes[-1].kill()
        assert run.poll() is None
        assert run.wait(120) == 0
    dask.add_worker()
    assert pl.read_parquet(tmp_path / "out.parquet").equals(expected)
