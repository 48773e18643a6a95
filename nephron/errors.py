"""What can go wrong with a request as a whole, and with one patient in it."""

from dataclasses import dataclass
from enum import StrEnum


class Reason(StrEnum):
    """Why a patient is refused. Callers match on these, so they never change."""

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
    NOT_FINISHED = "not_finished"  # the one refusal that may pass, and so is never cached


@dataclass(frozen=True)
class Refusal:
    """Why one patient was not scored. The message says what is allowed, never the value."""

    reason: str
    field: str
    message: str

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"


class NephronError(Exception):
    """A request that failed as a whole. Its message holds no patient value."""

    status = "INTERNAL"  # the name of a gRPC status code

    def __init__(self, reason: str, message: str, field: str = "") -> None:
        super().__init__(reason, message, field)
        self.reason, self.message, self.field = reason, message, field

    def __str__(self) -> str:
        return self.message


class InvalidRequestError(NephronError):
    status = "INVALID_ARGUMENT"


class NotFoundError(NephronError):
    status = "NOT_FOUND"


class UnauthenticatedError(NephronError):
    status = "UNAUTHENTICATED"


class PermissionDeniedError(NephronError):
    status = "PERMISSION_DENIED"


class BusyError(NephronError):
    """The same request may be answered later."""

    status = "RESOURCE_EXHAUSTED"


class TooLargeError(NephronError):
    status = "RESOURCE_EXHAUSTED"


class UnusableVersionError(NephronError):
    status = "FAILED_PRECONDITION"


class UnavailableError(NephronError):
    status = "UNAVAILABLE"


class DeadlineError(NephronError):
    status = "DEADLINE_EXCEEDED"


class RefusedError(Exception):
    """Raised on reading an output of a patient who was refused."""


def cause_of(error: Exception) -> str:
    """What is wrong, in one line. Pydantic's own text is long, and quotes what it was given."""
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
    """The error that another process reported."""
    busy = reason in ("overloaded", "rate_limited")
    return (BusyError if busy else _BY_STATUS.get(status, NephronError))(reason, message, field)
