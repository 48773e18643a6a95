"""The simulation service at scale: python -m benchmarks.simulation

Each run is the whole `nephron simulate` command, start-up included, into a Parquet file.
"""

import subprocess
import time

import numpy as np
import polars as pl
import psutil

from benchmarks.figures import QUICK, record
from benchmarks.gateways import BIN, HOST, start_gateway, workspace
from nephron_serving.ports import free_port

SIMULATOR = "b2m"
MILLION = 1_000_000
LARGEST = (2 if QUICK else 10) * MILLION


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


def through_gateway(processes, folder):
    """The rows of the table, and the first million patients."""
    started = start_gateway(processes, folder, "local")
    server, output = ("--server", started.address), folder / "cohort.parquet"
    gateway = psutil.Process(started.child.process.pid)
    first = finish(simulate(1, output, *server), output, 1)
    rows = [{"Run": "The first, which starts the service", "Patients": 1, "Seconds": first}]
    (service,) = [p for p in gateway.children() if "simulation" in p.cmdline()]
    for patients in (MILLION, LARGEST):
        command = simulate(patients, output, *server)
        seconds, most = peaks([gateway, service], command, output, patients)
        memory = dict(zip(("Gateway MB", "Service MB", "Command MB"), most, strict=True))
        rows.append(
            {"Run": "Through the gateway", "Patients": patients, "Seconds": seconds} | memory
        )
    return rows, pl.scan_parquet(output).head(MILLION).collect()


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
        yield {"Run": label, "Patients": MILLION, "Seconds": seconds}


def main():
    with workspace() as (processes, folder):
        rows, patients = through_gateway(processes, folder)
        record("simulation", [*rows, *on_dask(processes, folder, patients)])


if __name__ == "__main__":
    main()
