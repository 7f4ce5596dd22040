"""Sources that speak only on change, and sources in another unit."""

import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from edgethermo.data import read_history
from edgethermo_runtime.agent.intake import Intake
from edgethermo_runtime.agent.probing import probe
from edgethermo_runtime.agent.sampling import Reading
from edgethermo_runtime.agent.site import Scaling, Source
from edgethermo_runtime.agent.timekeeping import ClockState, ReplayTime
from edgethermo_runtime.agent.uptime import Now
from edgethermo_runtime.errors import BadInput, CheckFailed
from edgethermo_runtime.interface import Channel, Interface, Standing, Timing
from edgethermo_runtime.stepping.clock import Clock
from tests.runtime.agent.gateway import HOUR, START, Gateway
from tests.runtime.agent.peers import Agent
from tests.runtime.agent.sites import mqtt


@pytest.mark.parametrize("scanned", [0, 1, 6, 8])
@pytest.mark.parametrize("seed", range(3))
def test_the_agent_samples_as_a_file_is_sampled(seed, scanned):
    rng, timing = np.random.default_rng(seed), Timing(60, 0, "UTC")
    rules = {"a": Standing(500, 300, scanned), "b": Standing(900, 300, scanned), "c": None}
    times = START + np.cumsum(np.ceil(rng.pareto(1.5, 500) * 12)) * 5
    values = np.where(rng.random(500) < 0.05, math.nan, rng.uniform(-60, 99, 500))
    table = pd.DataFrame(
        {"tag": rng.choice([*rules], 500), "time": pd.to_datetime(times, unit="s", utc=True), "value": values}
    )
    kinds = {"a": "rms", "b": "mean", "c": "rms" if seed else "mean"}
    channels = tuple(Channel(name, standing=rule, average=kinds[name]) for name, rule in rules.items())
    expected = read_history(table, like=Interface(channels, (), timing=timing))

    sources = {name: Source(name=name, scaling=Scaling()) for name in rules}
    intakes = {name: Intake(standing=rule, is_used=True, average=kinds[name]) for name, rule in rules.items()}
    keeper = ReplayTime(Clock(timing), ClockState(60, 0), intakes, Counter(), 0)
    readings = [
        Reading(sources[tag], value, 0, time)
        for tag, value, time in zip(table["tag"], values, times, strict=True)
    ]
    found = {sample.tick * 60: sample.values for sample in keeper.advance(readings, Now(2e9, 0, "boot"))}
    over = expected.times <= max(found)
    samples = [[found.get(time, {}).get(name, math.nan) for name in rules] for time in expected.times[over]]
    assert 0.1 < np.isnan(samples)[:, 0].mean() < 0.9
    np.testing.assert_allclose(samples, expected.samples[over], rtol=1e-6)


def test_a_tick_that_an_earlier_format_left_open_goes_on():
    stored = ClockState(60, 0, started=True).to_json() | {
        "sums": [[1, {"load": [-6.0, 2], "oil": [0, 0, 9e9]}]]
    }
    intakes = {"load": Intake(average="rms"), "oil": Intake()}
    keeper = ReplayTime(Clock(Timing(60)), ClockState.from_json(stored), intakes, Counter(), 0)
    load = Source(name="load", scaling=Scaling())
    (sample,) = keeper.advance([Reading(load, 0, 0, 50), Reading(load, 0, 0, 70)], Now(2e9, 0, "boot"))
    assert (sample.values["load"], sample.rejected) == (pytest.approx(-(6**0.5)), {"oil": 9e9})


def test_a_value_stands_for_its_time_and_not_through_a_restart(factory, tmp_path):
    gateway = Gateway(tmp_path, factory.release(standing=Standing(3 * HOUR)))
    gateway.hours(40, 60)
    gateway.set_clock(5 * HOUR)
    gateway.wait(4 * HOUR)
    assert gateway.column("oil_now") == pytest.approx([40, 50, 60, 60, 60, None], abs=0.01)
    gateway.hours(70)
    gateway.kill()
    gateway.start()
    gateway.wait(HOUR)
    assert gateway.column("oil_now")[-2:] == [70, None]


def test_a_steady_source_is_good_while_its_broker_is_there(root, broker, room):
    room.send("in", 55, retain=True).wait_for_publish()
    with Agent(root, mqtt(broker) + "[channels.oil]\ntopic = 'in'\nstands_s = 600\n"):
        for _ in range(2):
            room.next("result", lambda result: result["status"] == "good")
        assert room.on("result")[-1]["outputs"]["oil_now"] == 55
        broker.stop()
        broker.start()
        room.next("result", lambda result: result["status"] == "invalid")
        room.next("result", lambda result: result["status"] == "good")


def test_probe_takes_a_retained_value_only_where_it_stands(factory, broker, room, tmp_path, monkeypatch):
    monkeypatch.setattr("edgethermo_runtime.agent.protocols.mqtt.LISTEN_S", 0.5)
    room.send("in", 55, retain=True).wait_for_publish()
    (site := tmp_path / "site.toml").write_text(mqtt(broker) + "[channels.oil]\ntopic = 'in'\n")
    probe(site, folder=factory.root(tmp_path / "root", factory.release(standing=Standing(3 * HOUR))).folder)
    with pytest.raises(CheckFailed, match="No usable reading came for oil"):
        probe(site)


def test_a_site_names_the_unit_that_its_equipment_sends(factory, tmp_path):
    gateway = Gateway(tmp_path, factory.release(), channel_keys="unit = 'degF'")
    gateway.hours(212)
    assert gateway.column("oil_now") == [100]
    gateway.kill()
    with pytest.raises(BadInput, match=r"unit cannot be converted to the model's, °C"):
        Gateway(tmp_path, factory.release(), channel_keys="unit = 'kW'")
