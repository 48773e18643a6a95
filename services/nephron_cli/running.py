"""Where `nephron up` has placed its services, kept in the home folder for `nephron status`."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from nephron.atomic import whole_file
from nephron.settings import Settings

_FILE = "running.json"
_PLACES = ("port", "redis_url", "tracking_uri", "estimators", "simulation")


@contextmanager
def announced(settings: Settings, placed: Mapping[str, Any]) -> Iterator[None]:
    path, places = settings.state(_FILE), {k: v for k, v in placed.items() if k in _PLACES}
    with suppress(OSError), whole_file(path) as draft:  # a full disk is no cause not to serve
        draft.chmod(0o600)  # Redis's URL holds its password
        draft.write_text(json.dumps({"launcher": os.getpid(), "places": places}))
    try:
        yield
    finally:
        if running_places(settings) == places:  # and not those of a later launcher
            path.unlink()


def running_places(settings: Settings) -> dict[str, Any]:
    """The settings that a running launcher has chosen. Empty if there is none."""
    with suppress(OSError, ValueError, KeyError):
        stored = json.loads((settings.home / _FILE).read_bytes())
        os.kill(stored["launcher"], 0)
        return dict(stored["places"])
    return {}
