import pytest

from tests.runtime.agent.models import Factory
from tests.runtime.agent.peers import ControlRoom, Mosquitto, TcpDevice
from tests.runtime.agent.sites import PERIOD_S


@pytest.fixture(scope="session")
def factory(installed, tmp_path_factory):
    installed("ssh-keygen")
    return Factory(tmp_path_factory.mktemp("releases"))


@pytest.fixture
def device():
    with TcpDevice({0: 555}) as running:
        yield running


@pytest.fixture
def root(factory, tmp_path):
    return factory.root(tmp_path / "root", factory.release(period_s=PERIOD_S))


@pytest.fixture
def broker(installed, tmp_path):
    with Mosquitto(installed("mosquitto"), tmp_path) as running:
        yield running


@pytest.fixture
def room(broker):
    with ControlRoom(broker.port) as listening:
        yield listening
