"""The agent's resident memory over a long replay, with MQTT, Modbus registers and metrics all in use.

python -m benchmarks.agent_memory [STEPS]
"""

import shutil
import sys
import tempfile
from pathlib import Path

from tests.runtime.agent.models import Factory
from tests.runtime.agent.peers import Agent, ControlRoom, Mosquitto, free_port, scrape, until

START, PERIOD_S, BATCH = 1_000_000_020, 60, 500
SITE = """
zone = "UTC"
replay = true
mqtt = {{ host = "127.0.0.1", port = {broker}, topic = "unheard" }}
registers.port = {registers}
metrics.port = {metrics}
channels.oil = {{ topic = "in", field = "oil", time_field = "time" }}
"""


def run(factory, mosquitto, folder, steps):
    """MiB after each tenth of the steps, and then the peak."""
    root, metrics = factory.root(folder / "root", factory.release(period_s=PERIOD_S)), free_port()

    def reached(step):
        figures = scrape(metrics)
        return (
            figures["edgethermo_step_seconds_count"] >= step and figures["edgethermo_queued_messages"] < BATCH
        )

    with (
        Mosquitto(mosquitto, folder, "allow_anonymous true\nset_tcp_nodelay true") as broker,
        ControlRoom(broker.port) as room,
        Agent(root, SITE.format(broker=broker.port, registers=free_port(), metrics=metrics)) as agent,
    ):
        agent.says("Connected")
        agent.says("Serving metrics")
        sizes = []
        for step in range(1, steps + 1):
            room.send("in", {"time": START + step * PERIOD_S, "oil": 90 if step % 5000 < 10 else 50})
            if step % BATCH == 0:
                until(lambda step=step: reached(step - BATCH))
            if step % (steps // 10) == 0:
                sizes.append(_mebibytes(agent, "VmRSS"))
        until(lambda: scrape(metrics).get('edgethermo_output{name="life"}') == steps)
        assert scrape(metrics)["edgethermo_dropped_messages_total"] == 0
        return [*sizes, _mebibytes(agent, "VmHWM")]


def _mebibytes(agent, field):
    status = Path(f"/proc/{agent.process.pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    with tempfile.TemporaryDirectory() as name:
        mosquitto = shutil.which("mosquitto") or "/usr/sbin/mosquitto"
        *tenths, peak = run(Factory(Path(name)), mosquitto, Path(name), count)
    print(
        f"{count} steps. MiB after each tenth: {' '.join(f'{size:.1f}' for size in tenths)}. Peak {peak:.1f}."
    )
    if peak >= 40 or max(tenths) - tenths[1] > 1:
        sys.exit("Failed: memory must stay under 40 MiB, and grow by under 1 MiB after the first fifth.")
