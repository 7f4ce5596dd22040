"""Prometheus metrics over HTTP."""

import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import accumulate
from typing import Any

from edgethermo_runtime.agent.histogram import BOUNDS_S
from edgethermo_runtime.agent.site import Address
from edgethermo_runtime.agent.station import Station
from edgethermo_runtime.agent.uptime import uptime
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import STATUSES


def exposition(station: Station, connected: bool, rollbacks: int) -> str:
    """The text format. A value that is unknown or stale is left out."""
    present = station.present
    result = present.at(uptime())
    statuses = {status: status == result.status for status in STATUSES}
    steps = list(accumulate(station.step_seconds.counts))
    bounds = [f"{bound:g}".replace("inf", "+Inf") for bound in BOUNDS_S]
    lines = [
        *_family("output", "gauge", "The model's values.", result.outputs, "name"),
        *_family("alarm", "gauge", "1 while an alarm is active.", result.alarms, "name"),
        *_family("status", "gauge", "1 for the present status.", statuses, "status"),
        *_family("tick_timestamp_seconds", "gauge", "The last tick.", present.time),
        *_family("release", "gauge", "The running release.", station.release.number),
        *_family(
            "readings_total", "counter", "Readings by what became of them.", station.outcomes, "outcome"
        ),
        *_family("broker_connected", "gauge", "1 while the MQTT broker is connected.", connected),
        *_family("queued_messages", "gauge", "Messages that wait for the broker.", station.journal.waiting),
        *_family(
            "dropped_messages_total", "counter", "Messages lost to a full queue.", station.progress.dropped
        ),
        *_family("damaged_state_files", "gauge", "State files found damaged at start.", len(station.damaged)),
        *_family("rollbacks_total", "counter", "Releases that could not start.", rollbacks),
        *_family("step_seconds", "histogram", "The time that the model takes for a tick.", None),
        *_samples("step_seconds_bucket", dict(zip(bounds, steps, strict=True)), "le"),
        f"edgethermo_step_seconds_sum {station.step_seconds.total_s!r}",
        f"edgethermo_step_seconds_count {steps[-1]}",
    ]
    return "\n".join(lines) + "\n"


def _family(name: str, kind: str, meaning: str, value: Any, label: str | None = None) -> Iterator[str]:
    yield f"# HELP edgethermo_{name} {meaning}"
    yield f"# TYPE edgethermo_{name} {kind}"
    if label:
        yield from _samples(name, value, label)
    elif value is not None:
        yield f"edgethermo_{name} {+value!r}"


def _samples(name: str, values: Mapping[str, float | None], label: str) -> Iterator[str]:
    for key, value in values.items():
        if value is not None:
            quoted = key.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
            yield f'edgethermo_{name}{{{label}="{quoted}"}} {+value!r}'


@contextmanager
def serving_metrics(address: Address, text: Callable[[], str]) -> Iterator[None]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 2

        def do_GET(self) -> None:
            if self.path.partition("?")[0] != "/metrics":
                self.send_error(404, "Only /metrics is here")
                return
            body = text().encode()
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            """Scrapes are not news."""

    # One request at a time, so that many clients cannot use up a small gateway's memory.
    class Server(HTTPServer):
        address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET

        def handle_error(self, *_: Any) -> None:
            """Nor is a client that hangs up."""

    try:
        server = Server(address, Handler)
    except OSError as error:
        raise BadInput(
            f"Cannot listen on {address} ({error.strerror}). Check metrics.host and metrics.port."
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.2], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
