"""What can go wrong with a request as a whole, and with one patient in it."""

from dataclasses import dataclass
from enum import StrEnum


class Reason(StrEnum):
    """The codes for why a patient is refused. Callers match on these, so they never change.

    Each equals its text, as in `refusal.reason == Reason.CENSORED`. Tables and plugins add codes
    of their own. docs/inputs.md gives the cause of each.
    """

    MISSING = "missing"
    NOT_A_NUMBER = "not_a_number"
    AMBIGUOUS_NUMBER = "ambiguous_number"
    NOT_WHOLE = "not_whole"
    CENSORED = "censored"
    MISSING_UNIT = "missing_unit"
    UNKNOWN_UNIT = "unknown_unit"
    CONFLICTING_UNITS = "conflicting_units"
    CONFLICTING_VALUES = "conflicting_values"
    UNKNOWN_CATEGORY = "unknown_category"
    IMPLAUSIBLE = "implausible"
    UNSUPPORTED = "unsupported"
    IMPLAUSIBLE_RESULT = "implausible_result"
    NOT_FINISHED = "not_finished"  # a retry may succeed, so it is never cached


@dataclass(frozen=True)
class Refusal:
    """Why one patient was not scored.

    Attributes:
        reason: A stable code, usually a Reason.
        field: The name of the field at fault.
        message: What is allowed. It never repeats the patient's value.
    """

    reason: str
    field: str
    message: str

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"


class NephronError(Exception):
    """A request failed as a whole. Raised itself for a fault in Nephron or in a plugin.

    Attributes:
        reason: A stable code, such as "unknown_model". docs/scoring.md lists them.
        message: What is wrong. It holds no patient's value.
        field: The name of the field at fault, if there is one.
    """

    status = "INTERNAL"  # the name of a gRPC status code

    def __init__(self, reason: str, message: str, field: str = "") -> None:
        super().__init__(reason, message, field)
        self.reason, self.message, self.field = reason, message, field

    def __str__(self) -> str:
        return self.message


class InvalidRequestError(NephronError):
    """A name, type, option, file or setting is wrong. The same request will fail again."""

    status = "INVALID_ARGUMENT"


class NotFoundError(NephronError):
    """There is no such model, version or simulator, or the model has no champion."""

    status = "NOT_FOUND"


class UnauthenticatedError(NephronError):
    """The token or certificate is missing, unknown or revoked."""

    status = "UNAUTHENTICATED"


class PermissionDeniedError(NephronError):
    """The caller is known, but may not use this model or run simulations."""

    status = "PERMISSION_DENIED"


class BusyError(NephronError):
    """The caller is over its rate limit, or the server is overloaded. Retry after a pause."""

    status = "RESOURCE_EXHAUSTED"


class TooLargeError(NephronError):
    """The request holds too many patients, samples or bytes. Send it in parts."""

    status = "RESOURCE_EXHAUSTED"


class UnusableVersionError(NephronError):
    """The version is corrupt, fails its golden cases, or lacks a working plugin."""

    status = "FAILED_PRECONDITION"


class UnavailableError(NephronError):
    """The gateway, or something that it needs, cannot be reached. Retry after a pause."""

    status = "UNAVAILABLE"


class DeadlineError(NephronError):
    """No answer came before the call's deadline."""

    status = "DEADLINE_EXCEEDED"


class RefusedError(Exception):
    """An output of a refused patient was read. Not a NephronError, as the request succeeded."""


def cause_of(error: Exception) -> str:
    """Words an error in one line. Pydantic's own text is long, and quotes what it was given."""
    if callable(faults := getattr(error, "errors", None)):
        lines = (f"{'.'.join(map(str, f['loc']))}: {f['msg']}".lstrip(": ") for f in faults())
        return "; ".join(lines).replace("Value error, ", "")
    return repr(error) if isinstance(error, KeyError) else str(error)


# Listed, as a plugin's own subclasses share these statuses. BusyError is told by its reason.
_BY_STATUS = {
    kind.status: kind
    for kind in (
        InvalidRequestError,
        NotFoundError,
        UnauthenticatedError,
        PermissionDeniedError,
        TooLargeError,
        UnusableVersionError,
        UnavailableError,
        DeadlineError,
    )
}


def error_for(status: str, reason: str, message: str, field: str = "") -> NephronError:
    """Rebuilds the error that another process reported, as the class of its status and reason."""
    busy = reason in ("overloaded", "rate_limited")
    return (BusyError if busy else _BY_STATUS.get(status, NephronError))(reason, message, field)
