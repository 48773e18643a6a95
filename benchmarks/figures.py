"""Keeps each benchmark's tables, for `benchmarks.report` to put on the page."""

import json
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[1] / ".bench"
# Fewer rounds and smaller inputs, to try a benchmark out. The page says where this was used.
QUICK = "--quick" in sys.argv


def record(name, rows, show=True):
    """A table is a list of rows, and a row has a value under each header."""
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{name}.json").write_text(json.dumps({"quick": QUICK, "rows": rows}, indent=1))
    if show:
        print(f"\n{markdown(rows)}\n", flush=True)


def recorded():
    return {path.stem: json.loads(path.read_text()) for path in FOLDER.glob("*.json")}


def markdown(rows):
    headers = list(dict.fromkeys(header for row in rows for header in row))
    lines = [f"| {' | '.join(short(row.get(h, '')) for h in headers)} |" for row in rows]
    return "\n".join([f"| {' | '.join(headers)} |", "|" + "---|" * len(headers), *lines])


def short(value):
    """A measurement to three digits. Counts and words stay as they are."""
    if isinstance(value, float):
        return f"{float(f'{value:.3g}'):,.10g}"
    return f"{value:,}" if isinstance(value, int) else value
