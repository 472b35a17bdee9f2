import pytest

from tests.support.simulated import Simulated


@pytest.fixture
def runtime(tmp_path):
    """In this folder the simulation stands in for the local runtime, so a test reads as it would in tests/e2e."""
    with Simulated(tmp_path / "home") as simulated:
        yield simulated
