import pytest

from benchmarks.speed.bare import trained


@pytest.fixture(scope="session")
def bare():
    return trained
