"""One agent with many assets at a period of a minute: its memory, its share of a core, and its synced writes.

python -m benchmarks.agent_assets [ASSETS] [POLL_S]

Each asset runs its own copy of the default model of a simulated transformer, primed with 2,000 ticks. All
are polled over one Modbus line and share an ambient sensor. MQTT, registers and metrics are on.
strace counts the synced writes.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import psutil

import edgethermo
from edgethermo_runtime.agent.status import Status
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.root import Root
from tests.conftest import GATEWAY
from tests.runtime.agent.models import Factory
from tests.runtime.agent.peers import Mosquitto, Process, TcpDevice, free_port, until

PERIOD_S, TICKS = 60, 3


def site_file(names, broker, device, poll_s):
    def channel(device_id, register):
        return f"{{ modbus = 'line', device_id = {device_id}, register = {register}, type = 'int16' }}"

    lines = [
        f"zone = 'UTC'\nregisters.port = {free_port()}\nmetrics.port = {free_port()}",
        f"mqtt = {{ host = '127.0.0.1', port = {broker.port}, topic = 'substation' }}",
        f"modbus.line = {{ host = '127.0.0.1', port = {device.port}, poll_s = {poll_s} }}",
        f"channels.ambient = {channel(247, 2)}",
    ]
    for number, name in enumerate(names, 1):
        lines += [f"[assets.{name}]\ndevice_id = {number}"]
        lines += [f"channels.top_oil = {channel(number, 0)}\nchannels.load = {channel(number, 1)}"]
    return "\n".join(lines)


def installed_root(folder, names):
    factory = Factory(folder)
    edgethermo.simulate("transformer", folder / "history.csv", days=20)
    history = pd.read_csv(folder / "history.csv", index_col=0, parse_dates=True)
    history = history[["top_oil", "load", "ambient"]].resample("1min").interpolate().rename_axis("time")
    edgethermo.train(
        history.reset_index(), predict="top_oil", horizon="1h", limit=90, output=folder / "model"
    )
    bundle, root = (
        Bundle(edgethermo.export(folder / "model", folder / "oil.etb").path),
        factory.root(folder / "root"),
    )
    root.state.mkdir()
    recent = history[-2000:].set_axis(
        pd.date_range(end=pd.Timestamp.now("UTC").floor("min"), periods=2000, freq="min")
    )
    for name in names:
        Root(root.folder, name).install(factory.renamed(bundle, 1, name))
        recent.to_csv(Root(root.folder, name).history, index_label="time")
    return root, history.iloc[-1]


def run(folder, count, poll_s):
    names = [f"T{number}" for number in range(count)]
    root, last = installed_root(folder, names)
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-ttt",
        "-e",
        "trace=fsync,fdatasync,sync,syncfs",
        "-o",
        folder / "syncs",
    ]
    serve = [GATEWAY / "bin/edgethermo-device", "--root", root.folder, "serve", folder / "site.toml"]

    def sequences():
        status = Status(root.state)
        return [status.progress(Root(root.folder, name)).sequence for name in names]

    with (
        Mosquitto(shutil.which("mosquitto") or "/usr/sbin/mosquitto", folder) as broker,
        TcpDevice({register: round(value) % 65536 for register, value in enumerate(last)}) as device,
    ):
        (folder / "site.toml").write_text(site_file(names, broker, device, poll_s))
        with Process([*trace, *serve], folder / "log") as tracer:
            (agent,) = until(
                lambda: [
                    child
                    for child in psutil.Process(tracer.process.pid).children()
                    if "serve" in child.cmdline() and "strace" not in child.name()
                ]
            )
            try:
                until(lambda: tracer.log.count("Primed") == count, patience_s=900)
                # Past the checkpoint that follows the priming, and then to the middle of a period.
                time.sleep(count / 4 + 2)
                time.sleep(-(time.time() + PERIOD_S / 2) % PERIOD_S)
                start, cpu_s, before = time.time(), sum(agent.cpu_times()[:2]), sequences()
                time.sleep(TICKS * PERIOD_S)
                end, cpu_s = time.time(), sum(agent.cpu_times()[:2]) - cpu_s
                assert all(now >= then + TICKS for now, then in zip(sequences(), before, strict=True))
                assert all(Status(root.state).of(each)["status"] != "invalid" for each in root.assets())
                peak = int(Path(f"/proc/{agent.pid}/status").read_text().partition("VmHWM:")[2].split()[0])
            finally:
                agent.terminate()
                tracer.process.wait()
    calls = [line.split() for line in (folder / "syncs").read_text().splitlines()]
    syncs = sum(start < float(call[1]) < end and "sync" in call[2] for call in calls)
    return peak / 1024, 100 * cpu_s / (end - start), syncs / TICKS


if __name__ == "__main__":
    assets, every_s = (int(sys.argv[at]) if sys.argv[at:] else usual for at, usual in ((1, 200), (2, 1)))
    with tempfile.TemporaryDirectory() as name:
        mebibytes, percent, per_tick = run(Path(name), assets, every_s)
    print(
        f"{assets} assets, polled every {every_s} s: {mebibytes:.0f} MiB at the peak, "
        f"{percent:.1f} % of a core, {per_tick:g} synced writes a tick."
    )
    if mebibytes >= 100 or percent >= 5 or per_tick != 1:
        sys.exit("Failed: it must take under 100 MiB and 5 % of a core, with one synced write a tick.")
