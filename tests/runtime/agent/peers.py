"""What surrounds the agent in a plant, all on loopback: a broker, a control room and a Modbus device."""

import json
import math
import os
import random
import select
import socket
import socketserver
import struct
import subprocess
import threading
import time
import tty
from contextlib import ExitStack, contextmanager, suppress
from urllib.request import ProxyHandler, build_opener

from paho.mqtt.client import CallbackAPIVersion, Client

from tests.conftest import GATEWAY


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, patience_s=60):
    """Waits for something true, and returns it."""
    deadline = time.monotonic() + patience_s
    while not (answer := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return answer


def listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class Process:
    """A program that can be stopped and started again."""

    def __init__(self, command, log, env=None):
        self._env = env and os.environ | env
        self._command, self._log, self.process = list(map(str, command)), log, None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        assert "Traceback" not in self.log, self.log

    def start(self):
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self._env
            )
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self._log.read_text()

    def says(self, text, times=1):
        until(lambda: self.log.count(text) >= times or self.process.poll() is not None)
        assert self.log.count(text) >= times, self.log


class Agent(Process):
    def __init__(self, root, site, env=None):
        (root.folder / "site.toml").write_text(site)
        device = GATEWAY / "bin/edgethermo-device"
        command = [device, "--root", root.folder, "serve", root.folder / "site.toml"]
        super().__init__(command, root.folder.with_suffix(".log"), env)


class Master(Process):
    """A control room's program, which prints a line of JSON for each thing that it hears."""

    def __init__(self, command, folder, env=None):
        super().__init__(command, folder / "master.log", env)

    def heard(self, **wanted):
        lines = [
            json.loads(line) for line in self.log.rpartition("\n")[0].splitlines() if line.startswith("{")
        ]
        return [line for line in lines if wanted.items() <= line.items()]

    def hears(self, **wanted):
        until(lambda: self.heard(**wanted) or self.process.poll() is not None)
        assert self.heard(**wanted), self.log
        return self.heard(**wanted)[-1]


class Mosquitto(Process):
    """It keeps sessions over a restart, as a plant's broker does."""

    def __init__(self, program, folder, options="allow_anonymous true", persistence="true"):
        self.port = free_port()
        (folder / "mosquitto.conf").write_text(
            f"user root\nlistener {self.port} 127.0.0.1\nmax_queued_messages 0\n"
            f"persistence {persistence}\npersistence_location {folder}/\n{options}\n"
        )
        super().__init__([program, "-c", folder / "mosquitto.conf"], folder / "mosquitto.log")

    def start(self):
        super().start()
        until(lambda: listening(self.port))
        return self


class ControlRoom:
    """Keeps what the agent publishes under `plant/`, through broker restarts, and can send readings."""

    def __init__(self, port, name="control room", prepare=lambda client: None):
        self.heard = []
        self._subscribed = threading.Event()
        self.client = client = Client(CallbackAPIVersion.VERSION2, name, clean_session=False)
        client.on_connect = lambda *_: client.subscribe("plant/#", 1)
        client.on_subscribe = lambda *_: self._subscribed.set()
        client.on_message = lambda _, __, message: self.hear(message.topic[6:], json.loads(message.payload))
        client.reconnect_delay_set(0.1, 0.1)
        prepare(client)
        client.connect("127.0.0.1", port)

    def __enter__(self):
        self.client.loop_start()
        until(self._subscribed.is_set)
        return self

    def __exit__(self, *_):
        self.client.disconnect()

    def hear(self, topic, body):
        self.heard.append((topic, body))

    def on(self, topic):
        return [body for name, body in list(self.heard) if name == topic]

    def next(self, topic, condition=lambda body: True):
        """The first message from now on that meets a condition."""
        start = len(self.on(topic))
        return until(lambda: [body for body in self.on(topic)[start:] if condition(body)])[0]

    def send(self, topic, body, retain=False):
        return self.client.publish(topic, json.dumps(body), qos=1, retain=retain)


class Device:
    """A Modbus device written from the specification, so that it shares no code with the agent."""

    def __init__(self, registers):
        self.registers, self.requests, self.answered = registers, [], []
        self.silent, self.hangs_up, self.delays_s = False, False, []
        self.echo, self.answers_as = None, None
        """What an adapter that echoes puts before the echo, and the function code to answer with."""
        self.absent = {}
        """For each device id that is not there: None, or the exception that a gateway gives for it."""

    def answer(self, request, unit):
        function, first, count = struct.unpack(">BHH", request[:5])
        self.requests.append((function, first, count))
        if unit in self.absent:
            return self.absent[unit] and bytes([function | 0x80, self.absent[unit]])
        if self.silent:
            return None
        time.sleep(self.delays_s.pop(0) if self.delays_s else 0)
        self.answered.append(time.time())
        words = [self.registers.get(address) for address in range(first, first + count)]
        if None in words:
            return bytes([function | 0x80, 2])
        if function in (1, 2):
            packed = sum(bit << at for at, bit in enumerate(words)).to_bytes((count + 7) // 8, "little")
            return bytes([function, len(packed)]) + packed
        return struct.pack(f">BB{count}H", self.answers_as or function, 2 * count, *words)


class TcpDevice(Device):
    def __enter__(self):
        device = self

        class Connection(socketserver.StreamRequestHandler):
            def handle(self):
                with suppress(OSError):
                    while len(header := self.rfile.read(7)) == 7:
                        transaction, _, length, unit = struct.unpack(">HHHB", header)
                        if answer := device.answer(self.rfile.read(length - 1), unit):
                            self.wfile.write(
                                struct.pack(">HHHB", transaction, 0, len(answer) + 1, unit) + answer
                            )
                        if device.hangs_up:
                            return

        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Connection)
        self._server.daemon_threads = True
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class RtuDevice(Device):
    """On a pseudo-terminal."""

    def __enter__(self):
        self._near, self._far = os.openpty()
        tty.setraw(self._far)
        self.gaps_s, self._answered_at = [], -math.inf
        """From before each answer to after the next request, so none is shorter than the true one."""
        self.path, self._open = os.ttyname(self._far), True
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._open = False
        self._thread.join()
        os.close(self._near)
        os.close(self._far)

    def _serve(self):
        while self._open:
            if select.select([self._near], [], [], 0.02)[0]:
                frame = os.read(self._near, 8)
                self.gaps_s.append(time.monotonic() - self._answered_at)
                if self.echo is not None:
                    os.write(self._near, self.echo + frame)
                if frame[6:] == _crc(frame[:6]) and (answer := self.answer(frame[1:6], frame[0])):
                    self._answered_at = time.monotonic()
                    os.write(self._near, frame[:1] + answer + _crc(frame[:1] + answer))


def _crc(frame):
    crc = 0xFFFF
    for byte in frame:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0xA001 if crc & 1 else 0)
    return crc.to_bytes(2, "little")


def mbpoll(program, port, address, kind, count=1, device_id=1):
    """Reads the agent's registers. `kind` is 3 for input or 4 for holding, and may end in :float or :int."""
    command = [
        program,
        "-1",
        "-0",
        "-B",
        "-o",
        10,
        "-p",
        port,
        "-t",
        kind,
        "-r",
        address,
        "-c",
        count,
        "-a",
        device_id,
    ]
    printed = subprocess.run([*map(str, command), "127.0.0.1"], capture_output=True, text=True, check=True)
    return [float(line.split()[1]) for line in printed.stdout.splitlines() if line.startswith("[")]


def scrape(port):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as answer:
        lines = answer.read().decode().splitlines()
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}


@contextmanager
def crowd(port, start=b""):
    """Many clients that say nothing, stop halfway or talk nonsense, and never leave."""
    chance = random.Random(0)
    with ExitStack() as clients:
        for number in range(100):
            with suppress(OSError):
                client = clients.enter_context(socket.create_connection(("127.0.0.1", port), 10))
                client.sendall([b"", start, start + chance.randbytes(40), chance.randbytes(400)][number % 4])
        yield
