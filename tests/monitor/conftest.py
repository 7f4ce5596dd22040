import pytest

from tests.monitor.rig import rig, simulated


@pytest.fixture(scope="package")
def year():
    return simulated(365)


@pytest.fixture(scope="package")
def days(year):
    """Ten healthy days, well under the limit."""
    return year[2400:2640]


@pytest.fixture(scope="package")
def full(year):
    return rig(year, limit=95)


@pytest.fixture(scope="package")
def forecaster(year):
    return rig(year, virtual=False)


@pytest.fixture(scope="package")
def virtual(year):
    return rig(year, forecast=False, limit=95)
