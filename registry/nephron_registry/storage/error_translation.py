"""Turns what MLflow raises into errors that name their cause, and no password."""

import re

from nephron.errors import InvalidRequestError, NephronError, UnavailableError

_INVALID = (
    "INVALID_PARAMETER_VALUE",
    "INVALID_STATE",
    "RESOURCE_ALREADY_EXISTS",
    "RESOURCE_DOES_NOT_EXIST",
)
_DENIED = ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED", "PERMISSION_DENIED")
# MLflow gives these the same code as a damaged database.
_REFUSED_BY_DATABASE = re.compile(
    r"DataError|IntegrityError|Truncation|OutOfRange|Violation|NUL \(0x00\)"
)
_PACKAGES = {"s3": "boto3", "gs": "google-cloud-storage", "wasbs": "azure-storage-blob"}
_MAX_CAUSE = 300


class RejectedError(InvalidRequestError):
    """MLflow is working, and finds a request invalid."""


FAILURES = (UnavailableError, RejectedError)  # all that a call to MLflow can raise


def failure(place: str, error: Exception) -> NephronError:
    """The error for a call to the registry at `place` that raised `error`."""
    code, cause = getattr(error, "error_code", ""), _cause(error)
    if isinstance(error, ImportError):
        message = f"the registry at {place} needs a Python package that is not installed: {cause}"
        return UnavailableError("registry_unavailable", message)
    if code in _DENIED:
        advice = "check tracking_user and tracking_password"
        message = f"the registry at {place} does not allow this; {advice}: {cause}"
        return UnavailableError("registry_denied", message)
    if code in _INVALID or _REFUSED_BY_DATABASE.search(cause):
        return RejectedError("registry_rejected", f"MLflow rejects the request: {cause}")
    return UnavailableError("registry_unavailable", f"the registry failed at {place}: {cause}")


def files_failure(location: str, error: Exception) -> NephronError:
    """The error for a run's files at `location` that could not be read or written."""
    cause = error.__cause__ or error  # MLflow blames the path for whatever went wrong
    message = f"the registry failed with its files at {without_credentials(location)}"
    package = _PACKAGES.get(location.partition(":")[0])
    if package and isinstance(cause, ImportError):
        message += (
            f", which need `pip install {package}` and that store's credentials here, "
            "or an MLflow server that serves them itself (--artifacts-destination)"
        )
    return UnavailableError("registry_unavailable", f"{message}: {_cause(cause)}")


def without_credentials(text: str) -> str:
    text = re.sub(r"//(?:[^/\s:]*:(?!\d+/)\S*|[^/\s]*)@", "//", text)
    return re.sub(r"(?i)(password=)[^&\s]*", r"\1", text)


def _cause(error: BaseException) -> str:
    return " ".join(without_credentials(str(error)).split())[:_MAX_CAUSE]
