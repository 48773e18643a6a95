import pytest

from benchmarks.progres import read
from benchmarks.progres_peer import invent_cohort
from nephron.validation.training import train


@pytest.fixture(scope="session")
def trained():
    """On all 34 variables."""
    return train("progres-ckd", read(invent_cohort(6000)), {}).version
