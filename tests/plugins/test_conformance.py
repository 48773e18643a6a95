import pytest

from nephron import conformance
from tests.support import toy


@pytest.mark.parametrize(
    "check",
    [
        *conformance.checks("equations"),
        *conformance.checks("ann-gfr"),
        *conformance.checks("ckd-outcomes"),
        *conformance.checks("progres-ckd"),
        *conformance.checks("toy", toy=toy(2)),
    ],
    ids=str,
)
def test_conforms(check):
    check()
