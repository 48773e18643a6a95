import pytest

from nephron.runtime.settings import Settings
from nephron_registry.workflow import Workflow


@pytest.fixture(scope="session")
def workflow(home):
    return Workflow(Settings(home=home))


@pytest.fixture
def name(request):
    """A model of the test's own."""
    return f"m{abs(hash(request.node.nodeid))}"
