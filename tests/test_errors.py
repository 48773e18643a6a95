import pytest

import nephron
from nephron.errors import NephronError, error_for
from nephron.runtime.stan import SamplingError


class _StrangersError(NephronError):
    status = "NOT_FOUND"


@pytest.mark.parametrize(
    ("status", "reason", "kind"),
    [
        (SamplingError.status, "plugin_failed", NephronError),
        (_StrangersError.status, "no_model", nephron.NotFoundError),
        ("INVALID_ARGUMENT", "unknown_field", nephron.InvalidRequestError),
        ("UNAUTHENTICATED", "no_token", nephron.UnauthenticatedError),
        ("PERMISSION_DENIED", "scope", nephron.PermissionDeniedError),
        ("RESOURCE_EXHAUSTED", "too_large", nephron.TooLargeError),
        ("RESOURCE_EXHAUSTED", "overloaded", nephron.BusyError),
        ("RESOURCE_EXHAUSTED", "rate_limited", nephron.BusyError),
        ("FAILED_PRECONDITION", "unusable", nephron.UnusableVersionError),
        ("UNAVAILABLE", "unavailable", nephron.UnavailableError),
        ("DEADLINE_EXCEEDED", "deadline_exceeded", nephron.DeadlineError),
        ("UNKNOWN", "unknown", NephronError),
    ],
)
def test_a_reported_error_has_one_class_whatever_plugins_define(status, reason, kind):
    assert type(error_for(status, reason, "a message")) is kind
