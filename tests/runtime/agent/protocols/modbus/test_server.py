import socket
import struct

from tests.runtime.agent.peers import Agent, crowd, free_port, mbpoll
from tests.runtime.agent.sites import relay


def test_only_the_two_read_functions_are_served_whatever_else_clients_do(root, device, installed):
    port = free_port()
    with Agent(root, f"zone = 'UTC'\nregisters.port = {port}\n" + relay(device)) as agent:
        agent.says("Serving registers")
        with socket.create_connection(("127.0.0.1", port), 60) as master:

            def ask(request):
                master.sendall(struct.pack(">HHHB", 7, 0, len(request) + 1, 1) + request)
                return master.recv(300)[7:]

            assert ask(bytes([3, 0, 4, 0, 2])) in (bytes([3, 4, 0, 0, 0, release]) for release in (0, 1))
            # Requests may share a packet, or be cut in two.
            frames = b"".join(struct.pack(">HHHBBHH", number, 0, 6, 1, 4, 6, 1) for number in (8, 9))
            master.sendall(frames[:15])
            assert master.recv(300) == struct.pack(">HHHBBBH", 8, 0, 5, 1, 4, 2, 0)
            master.sendall(frames[15:])
            assert master.recv(300) == struct.pack(">HHHBBBH", 9, 0, 5, 1, 4, 2, 0)
            with socket.create_connection(("127.0.0.1", port), 60) as stranger:
                stranger.sendall(b"GET / HTTP/1.0\r\n\r\n")
                assert not stranger.recv(300)
            with crowd(port):
                for function in set(range(1, 128)) - {3, 4}:
                    assert ask(bytes([function, 0, 0, 0, 1])) == bytes([function | 0x80, 1])
                assert [ask(bytes([4, *fields])) for fields in ([15, 0, 0, 1], [0, 0, 0, 126])] == [
                    b"\x84\2",
                    b"\x84\3",
                ]
                assert mbpoll(installed("mbpoll"), port, 6, "3") == [0]
                assert agent.stop() == 0
