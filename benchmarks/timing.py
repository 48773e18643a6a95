import os
import subprocess
import time
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def timed(work, *arguments, **named):
    """The result, and the seconds that it took."""
    start = time.perf_counter()
    return work(*arguments, **named), time.perf_counter() - start


def run_command(command, statuses=(0, 1), **variables):
    """By default status 1 is a success too: it only says that some rows were refused."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, env=os.environ | variables, **quiet)
    # Sampled, as the kernel's own peak counts the parent that the process was forked from.
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.005)
    seconds, (_, status, usage) = time.perf_counter() - start, ended
    assert os.waitstatus_to_exitcode(status) in statuses, f"{command} failed"
    return Cost(seconds, usage.ru_utime + usage.ru_stime, peak / 1e6)


def family(pid):
    """A process and all that it has started."""
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]
