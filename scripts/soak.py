"""Runs `nephron up --services` under steady load, and shows each process's memory over time.

    python scripts/soak.py [--minutes 10] [--rate 200]

Exits with 1 if a call failed, an answer was wrong, a process was replaced, or one grew by more
than 10 MB after the first fifth of the run. Redis is exempt, as it fills up to its limit.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.support import TOY, Running, open_registry, set_champion, toy
from tests.system.faults.load import Load

READINGS = 10
MAX_GROWTH_MB = 10


def name_of(process: psutil.Process) -> str:
    words = process.cmdline()
    if "serve" in words:
        return " ".join(words[words.index("serve") + 1 : words.index("--port")])
    return "launcher" if "up" in words else process.name()


def main(minutes: float, rate: float) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        sys.path.append(str(TOY))
        set_champion(open_registry(home := Path(folder)), "toy", toy(2))
        with Running(home, "up", "--services", "--port", 0, poll_seconds=2) as running:
            launcher = psutil.Process(running.process.pid)
            megabytes = {p: list[float]() for p in [launcher, *launcher.children(recursive=True)]}
            names = {process: name_of(process) for process in megabytes}
            with Load(running.address, rate) as load:
                for _ in range(READINGS):
                    time.sleep(minutes * 60 / READINGS)
                    for process, readings in megabytes.items():
                        readings.append(process.memory_info().rss / 1e6)
    print(f"{minutes:g} minutes at {rate:g} calls/s: {load}")
    print(f"MB resident, every {minutes * 60 / READINGS:g} s, and growth from the second reading")
    flat = True
    for process, readings in megabytes.items():
        growth = readings[-1] - readings[1]
        flat &= growth <= MAX_GROWTH_MB or "redis" in names[process]
        print(f"{names[process]:24}", *(f"{mb:6.1f}" for mb in readings), f"{growth:+6.1f}")
    return flat and load.kinds == {"right"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--rate", type=float, default=200, help="calls a second")
    sys.exit(0 if main(**vars(parser.parse_args())) else 1)
