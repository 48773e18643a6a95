"""What a server may tell a caller of a failure."""

import logging

from nephron.errors import NephronError

log = logging.getLogger(__name__)


def reportable(error: Exception) -> NephronError:
    """Logs and hides an unexpected exception, whose text may hold a patient's value."""
    if isinstance(error, NephronError):
        return error
    log.error("a request failed", exc_info=error)
    return NephronError("internal", "the server failed; see its log")
