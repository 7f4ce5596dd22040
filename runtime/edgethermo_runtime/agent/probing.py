"""`edgethermo-device probe`: what the equipment sends, and what the site file makes of it."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from edgethermo_runtime.agent import registers
from edgethermo_runtime.agent.payloads import read_payload
from edgethermo_runtime.agent.service import needing_libraries
from edgethermo_runtime.agent.site import Mqtt, Polled, Subscribed, read_site
from edgethermo_runtime.errors import CheckFailed

LISTEN_S = 10


def probe(site: Path) -> None:
    """Reads every channel once and prints it. Raises CheckFailed if one has no usable reading.

    It needs no installed release, and writes nothing to the equipment, the broker or the disk.
    """
    chosen = read_site(site)
    usable = set()
    with needing_libraries():
        if chosen.polled:
            usable |= _poll(chosen.polled)
        if chosen.mqtt:
            usable |= _listen(chosen.mqtt, chosen.subscribed)
    if silent := [name for name in chosen.channels if name not in usable]:
        raise CheckFailed(f"No usable reading came for {', '.join(silent)}. Check their tables in {site}.")


def decodings(channel: Polled, words: Sequence[int]) -> Iterator[str]:
    """What the registers mean as each type in each order, scaled. A star marks the site's choice."""
    kinds = [kind for kind in registers.FORMATS if registers.width(kind) == len(words)]
    yield "order" + "".join(f"{kind:>15} " for kind in kinds).rstrip()
    for order in registers.ORDERS[len(words)]:
        line = f"{order:5}"
        for kind in kinds:
            value = registers.decode(words, kind, order) * channel.scaling.scale + channel.scaling.offset
            digits = 6 if kind == "float32" else 10
            line += f"{value:15.{digits}g}{'*' if (kind, order) == (channel.kind, channel.order) else ' '}"
        yield line.rstrip()


def _poll(channels: Sequence[Polled]) -> set[str]:
    from edgethermo_runtime.agent.polling import pollers

    usable = set()
    for poller in pollers(channels):
        with closing(poller):
            for channel, words in poller.poll():
                where = f"device {channel.device_id}, {channel.table} register {channel.register}"
                print(f"{channel.name}: {channel.link.name}, {where}")
                if isinstance(words, str):
                    print(f"  {words}\n")
                    continue
                value = channel.scaling.reading(registers.decode(words, channel.kind, channel.order))
                print("  raw " + " ".join(f"0x{word:04X}" for word in words))
                print(
                    *(f"  {line}" for line in decodings(channel, words)),
                    _verdict(value),
                    sep="\n",
                    end="\n\n",
                )
                if not math.isnan(value):
                    usable.add(channel.name)
    return usable


def _listen(mqtt: Mqtt, channels: Sequence[Subscribed]) -> set[str]:
    from edgethermo_runtime.agent.broker import Broker

    topics = {channel.topic for channel in channels}
    heard: dict[str, tuple[bytes, bool]] = {}

    def receive(topic: str, payload: bytes, retained: bool) -> None:
        heard[topic] = payload, retained

    def all_heard() -> bool:
        return all(topic in heard and not heard[topic][1] for topic in topics)

    deadline = time.monotonic() + LISTEN_S
    with Broker(mqtt, list(topics), receive, listening=True) as broker:
        while (
            time.monotonic() < deadline and not broker.fault and not (broker.ready.is_set() and all_heard())
        ):
            time.sleep(0.02)
        if not broker.ready.is_set():
            raise CheckFailed(f"The broker at {mqtt.address} {broker.fault or 'does not answer'}.")
    print(f"The broker at {mqtt.address} accepts the connection.\n")

    usable = set()
    for channel in channels:
        print(f"{channel.name}: topic {channel.topic}")
        if channel.topic not in heard:
            print(f"  no message in {LISTEN_S} s\n")
            continue
        payload, retained = heard[channel.topic]
        (readings,) = read_payload([channel], payload, retained, 0)
        value = readings.values[channel.name]
        print(f"  raw {payload[:200].decode(errors='replace')!r}")
        if readings.stamp is not None:
            print(f"  stamp {readings.stamp}")
        print("  unreadable: check the fields" if readings.fault == "unreadable" else _verdict(value))
        print("  retained, so the agent ignores it\n" if retained else "")
        if not readings.fault and not math.isnan(value):
            usable.add(channel.name)
    return usable


def _verdict(value: float) -> str:
    if math.isnan(value):
        return '  missing: a "no sensor" code, bad quality, or outside min and max'
    return f"  reading {value:.6g}"
