"""Logging that keeps patient values out, and names the request in hand."""

import json
import logging
import re
import time
import traceback
from collections import Counter
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

# Never a caller's own text, which may name a patient. A group of requests has commas between.
request_id: ContextVar[str] = ContextVar("request_id", default="")

REQUEST_ID_BYTES = 12
MAX_REQUEST_IDS = 64
_REQUEST_IDS = re.compile(f"([0-9a-f]{{{2 * REQUEST_ID_BYTES}}}(,|\\Z)){{1,{MAX_REQUEST_IDS}}}")
_MAX_CHARACTERS = 4000  # of a message
_MAX_REPEATS, _REPEAT_SECONDS = 60, 60  # of the warnings and errors from one line of code


def configure_logging(level: str, form: str = "text") -> None:
    """Sends logs to standard error, with every exception's type and place but not its text.

    Libraries and plugins quote the value that they failed on.
    """
    handler = logging.StreamHandler()
    text = _Text("%(asctime)s %(levelname)s %(name)s%(request)s: %(message)s")
    handler.setFormatter(_Json() if form == "json" else text)
    handler.addFilter(_RateLimit())
    logging.basicConfig(handlers=[handler], force=True)
    logging.setLogRecordFactory(_record_without_values)
    logging.getLogger("nephron").setLevel(level)
    for package in ("registry", "serving", "gateway", "estimator", "labfeed", "simulation"):
        logging.getLogger(f"nephron_{package}").setLevel(level)


def adopt_request_id(header: str) -> None:
    """Takes the gateway's id for this task's logs. Anything else is dropped."""
    request_id.set(header if _REQUEST_IDS.fullmatch(header) else "")


class _RateLimit(logging.Filter):
    """Drops a warning that repeats too often, so that no peer can fill the disk."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, int]] = Counter()
        self._since = time.monotonic()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        if time.monotonic() > self._since + _REPEAT_SECONDS:
            self._counts, self._since = Counter(), time.monotonic()
        place = record.pathname, record.lineno
        self._counts[place] += 1
        record.is_last = self._counts[place] == _MAX_REPEATS
        return self._counts[place] <= _MAX_REPEATS


class _Text(logging.Formatter):
    """Escapes control characters, with which quoted text could forge a line or drive a terminal."""

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        record.message = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in _message(record))
        record.request = f" [{found}]" if (found := request_id.get()) else ""
        return super().formatMessage(record)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname,
            "logger": record.name,
            "message": _message(record),
            "request_id": request_id.get(),
            "exception": record.exc_text,
        }
        return json.dumps({name: value for name, value in entry.items() if value})


def _message(record: logging.LogRecord) -> str:
    text = record.getMessage()
    if len(text) > _MAX_CHARACTERS:
        text = text[:_MAX_CHARACTERS] + "..."
    if getattr(record, "is_last", False):
        text += " (more like this are left out for up to a minute)"
    return text


def _record_without_values(*args: Any, **kwargs: Any) -> logging.LogRecord:
    record = logging.LogRecord(*args, **kwargs)
    if record.exc_info and (error := record.exc_info[1]):
        frames = "".join(traceback.format_tb(error.__traceback__))
        record.exc_info, record.exc_text = None, frames + type(error).__name__
    return record
