import pytest

from benchmarks.speed.bare import trained


def pytest_addoption(parser):
    parser.addoption(
        "--released", metavar="FOLDER", help="A checkout of the release to compare the step with."
    )


@pytest.fixture(scope="session")
def bare():
    return trained
