import pytest

from tests.support.on_moto import OnMoto
from tests.support.simulation import Simulation


@pytest.fixture
def simulation():
    with Simulation() as simulation:
        yield simulation


@pytest.fixture
def cloud():
    with OnMoto() as simulation:
        yield simulation
