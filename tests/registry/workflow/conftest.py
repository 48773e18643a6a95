import pytest
from matplotlib.figure import Figure

from nephron.runtime.settings import Settings
from nephron_registry.workflow import Workflow


@pytest.fixture
def workflow(own_home):
    return Workflow(Settings(home=own_home))


@pytest.fixture
def undrawn(monkeypatch):
    """Leaves a report's plots as figures. Turning them into pixels is most of an evaluation."""
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)


@pytest.fixture
def name():
    """The name of the model that a test makes."""
    return "m-ours"
