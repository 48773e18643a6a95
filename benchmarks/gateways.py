"""Starts Nephron for a benchmark, on loopback, in a home of its own."""

import os
import re
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nephron_cli.launcher.processes import Child, Processes
from nephron_serving.ports import free_port

HOST = "127.0.0.1"
MODEL = "ckd-epi-2021-cr"
PEERS = Path(__file__).parent / "peers"
BIN = Path(sys.executable).parent
PLACEMENTS = ("local", "remote")


@dataclass(frozen=True)
class Gateway:
    placement: str
    child: Child

    @property
    def address(self):
        return f"{HOST}:{self.child.port}"

    def service_of(self, plugin):
        """The URL of its BentoML service."""
        printed = os.pread(self.child.output.fileno(), 2**16, 0).decode()
        return re.search(f"plugin {plugin} on (\\S+)", printed)[1]


@contextmanager
def workspace():
    """Processes and a folder, which both go afterwards."""
    with tempfile.TemporaryDirectory() as scratch, Processes(HOST) as processes:
        yield processes, Path(scratch)


def start_gateway(processes, folder, placement):
    """Returns once it is ready."""
    port = free_port(HOST)
    command = [BIN / "nephron", "up", "--port", str(port), *["--services"] * (placement != "local")]
    child = processes.start("Nephron", port, command, {"NEPHRON_HOME": str(folder / placement)})
    processes.wait_until_ready(child)
    return Gateway(placement, child)
