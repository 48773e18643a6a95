import pytest

from nephron.runtime.settings import Settings
from nephron_registry.workflow import Workflow


@pytest.fixture
def workflow(own_home):
    return Workflow(Settings(home=own_home))


@pytest.fixture
def name():
    """The name of the model that a test makes."""
    return "m-ours"
