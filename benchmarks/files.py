"""`nephron score` on a large CSV file, beside polars and pandas: python -m benchmarks.files

Each is a whole process, from its start to its exit, and they take turns.
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.figures import QUICK, record
from benchmarks.gateways import BIN, PEERS
from benchmarks.timing import run_command

ROWS, ROUNDS = (500_000, 1) if QUICK else (5_000_000, 5)
PEER_WAYS = {
    "polars copies it, eagerly": "polars_eager",
    "polars copies it, streaming": "polars_streaming",
    "polars adds the same columns, unchecked": "polars_scoring",
    "pandas with kfre": "pandas_kfre",
}


def write_patients(path, count):
    random = np.random.default_rng(count)
    table = {
        "patient_id": pl.int_range(count, eager=True).cast(pl.String).str.zfill(9),
        "age": random.integers(18, 95, count),
        "sex": random.choice(["F", "M"], count),
        "egfr [mL/min/1.73m2]": random.uniform(6, 59, count).round(1),
        "acr [mg/g]": np.exp(random.uniform(1, 8, count)).round(1),
    }
    pl.DataFrame(table).write_csv(path)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder, runs = Path(scratch), defaultdict(list)
        large, small, output = folder / "large.csv", folder / "small.csv", folder / "out.csv"
        write_patients(large, ROWS)
        write_patients(small, ROWS // 10)
        score = [BIN / "nephron", "score", "kfre-4", "region=other", "-o", output]
        commands = {"Nephron": [*score, large], "Nephron, a tenth of the rows": [*score, small]}
        for name, way in PEER_WAYS.items():
            commands[name] = [sys.executable, PEERS / "csv_file.py", way, large, output]
        for _ in range(2):  # the first makes the registry
            run_command([*score, small], NEPHRON_HOME=folder)
        for round_number in range(ROUNDS):
            for name, command in commands.items():
                if round_number and "pandas" in name:  # it takes longer than all else together
                    continue
                output.unlink()
                runs[name].append(run_command(command, NEPHRON_HOME=folder))
                if name == "Nephron":
                    ours = pl.read_csv(output, columns=["risk_2y", "risk_5y"])
                elif "copies" not in name and "tenth" not in name:
                    np.testing.assert_allclose(pl.read_csv(output, columns=ours.columns), ours)
    medians = {name: np.median(figures, axis=0) for name, figures in runs.items()}
    rows = [
        {f"{ROWS:,} rows": name, "Seconds": seconds, "CPU seconds": cpu, "Peak MB": peak}
        | {"Nephron / this": medians["Nephron"][0] / seconds}
        for name, (seconds, cpu, peak) in medians.items()
    ]
    record("files", rows)


if __name__ == "__main__":
    main()
