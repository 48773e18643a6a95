"""Puts the recorded figures into docs/performance.md, and draws its chart.

python -m benchmarks.report rewrites each block between <!-- NAME --> and <!-- end -->. A block
whose benchmark has not been run here is left as it is.
"""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks import chart
from benchmarks.figures import markdown, recorded, short
from benchmarks.gateways import MODEL
from benchmarks.targets import BATCH, CROWD, LONE, STREAM, best, ceilings, profile, targets

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
SIZES = {1: "1 row", 1000: "1,000 rows", 1_000_000: "1,000,000 rows"}
_TARGETS_NEED = {"serving", "crowding", "commands", "command-growth", "growth"}


def machine():
    about = Path("/proc/cpuinfo")
    named = about.exists() and re.search(r"model name\s*: (.*)", about.read_text())
    return (
        f"{os.cpu_count()} cores of {named[1] if named else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Python {platform.python_version()}, "
        + ", ".join(f"{name} {version(name)}" for name in ("grpcio", "bentoml", "mlflow"))
        + "."
    )


def peers(runs):
    for load in (LONE, CROWD, STREAM, BATCH):
        for run in filter(None, (best(runs, system, load) for system in chart.SYSTEMS)):
            yield {
                "Load": run["load"].capitalize(),
                "Server": run["system"],
                "At its best": run["configuration"],
                "Patients a second": run["rate"],
                "p50 ms": 1e3 * run["p50"] or "",
                "Server CPU, µs a request": 1e6 * run["cpu"],
            }


def cell(run, size):
    """Milliseconds. Past the budget, what was measured instead, and for how many rows."""
    seconds = {int(rows): taken for rows, taken in run["seconds"].items()}
    if size in seconds:
        return short(1e3 * seconds[size])
    if size > run["most"]:
        return ""
    most = max(seconds)
    return f"({short(1e3 * seconds[most])} for {most:,})" if most < size else "skipped"


def one_model(runs):
    for run in runs:
        if run["model"] == MODEL:
            way = {"Interface": f"`{run['interface']}`", "Placement": run["placement"]}
            yield way | {header: cell(run, size) for size, header in SIZES.items()}


def all_models(runs, size):
    rows = {}
    for run in runs:
        row = rows.setdefault(run["model"], {"Model": run["model"]})
        if text := cell(run, size):
            header = f"`{run['interface']}`"
            row[header] = f"{row[header]} / {text}" if header in row else text
    return rows.values()


def blocks(saved):
    """Each block's rows, and the records that they come from."""
    tables = {name: record["rows"] for name, record in saved.items()}
    found = {name: (rows, [name]) for name, rows in tables.items()}
    if runs := tables.get("serving"):
        for name, make in (("serving", peers), ("ceilings", ceilings), ("profile", profile)):
            found[name] = make(runs), ["serving"]
    if runs := tables.get("interfaces"):
        found["interfaces"] = one_model(runs), ["interfaces"]
        found |= {f"models-{size}": (all_models(runs, size), ["interfaces"]) for size in SIZES}
    if tables.keys() >= _TARGETS_NEED:
        tables["growth"] = tables["growth"] + tables["command-growth"]
        found["growth"] = tables["growth"], ["growth", "command-growth"]
        found["targets"] = targets(tables), _TARGETS_NEED
    return found


def main():
    saved, texts = recorded(), {}
    for name, (rows, sources) in blocks(saved).items():
        is_quick = any(saved[source]["quick"] for source in sources)
        texts[name] = (
            markdown(list(rows)) + "\n\nFrom a `--quick` run: only a rough guide." * is_quick
        )
    if "targets" in texts:
        texts["machine"] = machine()
        print(texts["targets"])
    if "serving" in saved:
        chart.draw(saved["serving"]["rows"], PAGE.with_suffix(".svg"))
        texts["chart"] = "![Each server's best rate at each kind of call](performance.svg)"

    def rewritten(block):
        name = block[1]
        return f"<!-- {name} -->\n\n{texts[name]}\n\n<!-- end -->" if name in texts else block[0]

    PAGE.write_text(re.sub(r"(?s)<!-- (\S+) -->.*?<!-- end -->", rewritten, PAGE.read_text()))
    print(f"\nThe other tables are in {PAGE}")


if __name__ == "__main__":
    main()
