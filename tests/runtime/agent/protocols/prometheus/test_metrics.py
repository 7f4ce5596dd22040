import socket

from tests.runtime.agent.peers import Agent, crowd, free_port, scrape, until
from tests.runtime.agent.sites import relay


def test_slow_clients_hold_up_neither_a_scrape_nor_the_stop(root, device):
    port = free_port()
    with Agent(root, f"zone = 'UTC'\nmetrics.port = {port}\n" + relay(device)) as agent:
        agent.says("Serving metrics")
        with crowd(port), socket.create_connection(("127.0.0.1", port)) as slow:
            slow.sendall(b"GET /met")
            until(lambda: scrape(port).get('edgethermo_output{name="oil_now"}') == 55.5)
            assert agent.stop() == 0
