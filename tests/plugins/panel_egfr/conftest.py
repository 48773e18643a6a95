import numpy as np
import pytest

from nephron_panel_egfr import population
from nephron_panel_egfr.research import experiments


@pytest.fixture(scope="session")
def development():
    return population.draw(population.PAPER_SIZE, np.random.default_rng(101))


@pytest.fixture(scope="session")
def fresh():
    return population.draw(3360, np.random.default_rng(102))


@pytest.fixture(scope="session")
def panels(development):
    return experiments.fit_all(development)
