"""Logging that keeps patient values out, and names the request in hand."""

import json
import logging
import re
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

# Never a caller's own text, which may name a patient. A group of requests has commas between.
request_id: ContextVar[str] = ContextVar("request_id", default="")

REQUEST_ID_BYTES = 12
MAX_REQUEST_IDS = 64
_REQUEST_IDS = re.compile(f"([0-9a-f]{{{2 * REQUEST_ID_BYTES}}}(,|\\Z)){{1,{MAX_REQUEST_IDS}}}")


def configure_logging(level: str, form: str = "text") -> None:
    """Sends logs to standard error, with every exception's type and place but not its text.

    Libraries and plugins quote the value that they failed on.
    """
    handler = logging.StreamHandler()
    text = logging.Formatter("%(asctime)s %(levelname)s %(name)s%(request)s: %(message)s")
    handler.setFormatter(_Json() if form == "json" else text)
    handler.addFilter(_name_request)
    logging.basicConfig(handlers=[handler], force=True)
    logging.setLogRecordFactory(_record_without_values)
    for package in ("", "_registry", "_gateway", "_estimator", "_labfeed", "_simulation"):
        logging.getLogger(f"nephron{package}").setLevel(level)


def adopt_request_id(header: str) -> None:
    """Takes the gateway's id for this task's logs. Anything else is dropped."""
    request_id.set(header if _REQUEST_IDS.fullmatch(header) else "")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            "request_id": request_id.get(),
            "exception": record.exc_text,
        }
        return json.dumps({name: value for name, value in entry.items() if value})


def _name_request(record: logging.LogRecord) -> bool:
    record.request = f" [{found}]" if (found := request_id.get()) else ""
    return True


def _record_without_values(*args: Any, **kwargs: Any) -> logging.LogRecord:
    record = logging.LogRecord(*args, **kwargs)
    if record.exc_info and (error := record.exc_info[1]):
        frames = "".join(traceback.format_tb(error.__traceback__))
        record.exc_info, record.exc_text = None, frames + type(error).__name__
    return record
