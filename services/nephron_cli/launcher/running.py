"""Where each `nephron up` has placed its services, kept in the home folder for `nephron status`."""

import fcntl
import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from nephron.runtime.settings import Settings

_PREFIX, _SUFFIX = "running-", ".json"
_PLACES = ("port", "redis_url", "tracking_uri", "estimators", "simulation")


@contextmanager
def announced(settings: Settings, placed: Mapping[str, Any]) -> Iterator[None]:
    """Keeps a private file of this launcher's own, whose lock ends when the launcher does."""
    with ExitStack() as cleanup:
        with suppress(OSError):  # a full disk is no cause not to serve
            home = settings.state("")
            file = cleanup.enter_context(
                NamedTemporaryFile("wb", 0, suffix=_SUFFIX, prefix=_PREFIX, dir=home)
            )
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(json.dumps({k: v for k, v in placed.items() if k in _PLACES}).encode())
        yield


def running_places(settings: Settings) -> list[dict[str, Any]]:
    """The settings that each running launcher has chosen, by port."""
    found = map(_read, settings.home.glob(f"{_PREFIX}*{_SUFFIX}"))
    return sorted(filter(None, found), key=lambda places: places["port"])


def _read(path: Path) -> dict[str, Any]:
    """Empty for the file of a launcher that was killed, which is removed."""
    with suppress(OSError, ValueError), path.open() as file:
        places = dict(json.load(file))
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return places
        path.unlink()
    return {}
