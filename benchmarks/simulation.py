"""The simulation service at scale: python -m benchmarks.simulation

Each run is the whole `nephron simulate` command, start-up included, into a Parquet file.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from benchmarks.contenders import BIN, HOST, MODEL
from nephron import Client
from nephron.ports import free_port
from nephron_cli.display import console, grid
from nephron_cli.processes import Processes

SIMULATOR = "b2m"
MILLION = 1_000_000


def simulate(patients, output, *flags):
    command = [BIN / "nephron", "simulate", SIMULATOR, "--patients", str(patients), "--seed", "1"]
    return psutil.Popen([*command, "-o", output, *flags], stderr=subprocess.DEVNULL)


def finish(command, output, patients, meanwhile=lambda: time.sleep(0.05)):
    """Seconds until the command ends. Its file must hold every patient."""
    start = time.perf_counter()
    while command.poll() is None:
        meanwhile()
    seconds = time.perf_counter() - start
    assert command.returncode in (0, 1), "the run failed"
    assert pl.scan_parquet(output).select(pl.col("patient").max()).collect().item() == patients
    return seconds


def peaks(processes, command, output, patients):
    """Seconds, and the most megabytes that each process and the command held."""
    watched, most = [*processes, command], np.zeros(len(processes) + 1)

    def sample():
        time.sleep(0.05)
        if command.poll() is None:
            np.maximum(most, [process.memory_info().rss / 1e6 for process in watched], out=most)

    return finish(command, output, patients, sample), most


def score_once(client, latencies):
    start = time.perf_counter()
    assert client.score(MODEL, age=60, sex="F", creatinine="106 umol/L")["egfr_reported"] == 52
    latencies.append(1e3 * (time.perf_counter() - start))
    time.sleep(0.002)


def through_gateway(processes, folder, largest):
    port = free_port(HOST)
    command = [BIN / "nephron", "up", "--port", str(port)]
    child = processes.start("Nephron", port, command, {"NEPHRON_HOME": str(folder / "home")})
    processes.wait_until_listening()
    server, output = ("--server", f"{HOST}:{port}"), folder / "cohort.parquet"
    gateway, rows = psutil.Process(child.process.pid), []
    first = finish(simulate(1, output, *server), output, 1)
    print(f"The first patient, with the start of the simulation service: {first:.1f} s\n")
    (service,) = [p for p in gateway.children() if "simulation" in p.cmdline()]
    for patients in (MILLION, largest):
        command = simulate(patients, output, *server)
        seconds, most = peaks([gateway, service], command, output, patients)
        rows.append((f"{patients:,}", f"{seconds:.1f}", *(f"{size:.0f}" for size in most)))
    console().print(grid(("patients", "seconds", "gateway MB", "service MB", "command MB"), rows))

    idle, busy = [], []
    with Client(server[1]) as client:
        for _ in range(500):
            score_once(client, idle)
        command = simulate(2 * MILLION, output, *server)
        while not any(draft.stat().st_size > 1e6 for draft in folder.glob(".*.partial")):
            assert command.poll() is None, "the run failed"
            time.sleep(0.01)
        finish(command, output, 2 * MILLION, lambda: score_once(client, busy))
    rows = (
        (when, len(times), *(f"{ms:.1f}" for ms in np.percentile(times, [50, 99])))
        for when, times in (("idle", idle), ("during a run", busy))
    )
    print()
    console().print(grid((MODEL, "calls", "p50 ms", "p99 ms"), rows))
    return pl.scan_parquet(output).head(MILLION).collect()


def on_dask(processes, folder, expected):
    port, env = free_port(HOST), {"DASK_LOGGING__DISTRIBUTED": "critical"}
    address = f"tcp://{HOST}:{port}"
    local = ["--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0"]
    processes.start("Dask", port, [BIN / "dask", "scheduler", "--port", str(port), *local], env)
    workers = []
    for own in (free_port(HOST), free_port(HOST)):
        command = [BIN / "dask", "worker", address, "--no-nanny", "--nthreads", "1", *local]
        command += ["--worker-port", str(own), "--local-directory", folder]
        workers.append(processes.start("a worker", own, command, env).process)
    processes.wait_until_listening()

    print()
    for label, victim in (("Two Dask workers", None), ("One killed mid-run", workers[0])):
        output = folder / f"{label}.parquet"

        def kill_once_rows_arrive(victim=victim):
            time.sleep(0.05)
            if victim and any(draft.stat().st_size > 1e6 for draft in folder.glob(".*.partial")):
                victim.kill()

        command = simulate(MILLION, output, "--scheduler", address)
        seconds = finish(command, output, MILLION, kill_once_rows_arrive)
        assert victim is None or victim.poll() is not None, "the run ended before the kill"
        assert pl.read_parquet(output).equals(expected), "the rows differ from the gateway's"
        print(f"{label}: {MILLION:,} patients in {seconds:.1f} s, the same rows as the gateway's")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=int, default=10 * MILLION)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Processes(HOST) as processes:
        folder = Path(scratch)
        on_dask(processes, folder, through_gateway(processes, folder, arguments.largest))


if __name__ == "__main__":
    main()
