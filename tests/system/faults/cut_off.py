"""Registers and promotes a version of each named model, and is cut off one write later each time.

    python cut_off.py kill|full NAME...

The first model is cut off at its first commit to the database, the second at its second, and so on.
Prints how each attempt ended. Forking saves loading MLflow again for each.
"""

import os
import resource
import signal
import sys

from sqlalchemy import Engine, event

from nephron import NephronError, Version
from nephron.engine.version import Model
from nephron_registry import Registry
from nephron_registry.promotion import champions

NEW = Version.create("toy", {"scale": 3}, "published", "a test")


def cut_off_at(write, fault):
    writes = 0

    @event.listens_for(Engine, "before_cursor_execute")
    def note(connection, cursor, statement, *_):
        connection.info["wrote"] = connection.info.get("wrote") or statement[:6] in _WRITES

    @event.listens_for(Engine, "commit")
    def count(connection):
        nonlocal writes
        writes += connection.info.pop("wrote", False)
        if writes == write and fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if writes == write:
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


_WRITES = ("INSERT", "UPDATE", "DELETE")


def release(registry, name):
    model = Model(name, registry._add(name, NEW), NEW, NEW.load())
    champions.promote(registry, model, "better", [])


if __name__ == "__main__":
    fault, *names = sys.argv[1:]
    release(registry := Registry(), f"warm-{fault}")
    for write, name in enumerate(names, 1):
        if not (child := os.fork()):
            cut_off_at(write, fault)
            try:
                release(Registry(), name)
            except (NephronError, OSError):
                os._exit(2)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
