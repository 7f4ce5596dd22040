"""Files in each stored format, which every later release must open. Never make them again.

The models are tiny, have a nameplate, and were trained on a simulated transformer. The first is an
arima-lstm-xgboost, so it has every kind of node, and the second has a plan and causes for its alarms. In the
third, the ambient is stored on change. Each device ran its model for 60 hours of a steady 90 °C, above
its limit, and then lost power.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

import edgethermo
import edgethermo_runtime
from edgethermo.data.durations import parse_duration
from edgethermo.inspection.display import display
from edgethermo.simulation import transformer
from edgethermo.training.recipe import Recipe
from edgethermo_export.program.model import Model
from edgethermo_export.program.reference import Reference
from edgethermo_runtime import snapshot
from edgethermo_runtime.agent.hub import Hub
from edgethermo_runtime.agent.protocols import read_site
from edgethermo_runtime.agent.release import Release
from edgethermo_runtime.agent.sampling import Reading
from edgethermo_runtime.agent.uptime import Now
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle.machine import this_machine
from edgethermo_runtime.bundle.parity import compare
from edgethermo_runtime.bundle.signing import require_trusted
from edgethermo_runtime.root import Root

HOUR = 3600
STOPPED_AT = 1_717_372_800 + 60 * HOUR
LIFE_USED = {"version-1": 50.4708, "version-2": 50.4708, "version-3": 326.7885}
READINGS = {"top_oil": 90.0, "load": 900.0, "ambient": 20.0}


@pytest.fixture(params=["version-1", "version-2", "version-3"])
def stored(request):
    return Path(__file__).with_name(request.param)


@pytest.fixture
def device(stored, tmp_path):
    if this_machine().architecture != "x86_64":
        pytest.skip("the bundle holds x86-64 code")
    return Root(shutil.copytree(stored / "device", tmp_path / "device"))


def test_the_model_keeps_its_meaning_and_still_exports(stored, tmp_path):
    model = Model.load(stored / "model")
    outputs = Reference(model.program).replay(model.golden.inputs)
    assert compare(model.program.interface.outputs, model.golden.outputs.flat, outputs.flat).passed
    edgethermo.export(stored / "model", tmp_path / "again.etb")
    edgethermo.verify(tmp_path / "again.etb").require()
    if stored.name == "version-1":
        # That format kept real readings in the golden trace.
        shipped = np.reshape(Bundle(tmp_path / "again.etb").golden()[0], (-1, model.golden.inputs.shape[1]))
        assert np.isin(shipped[:, 1:], model.golden.inputs[:, 1:]).mean() < 0.01


def test_the_heat_balance_of_format_2_still_answers_a_what_if():
    history = transformer.history(5, dropouts=False)
    model = Path(__file__).with_name("version-2") / "model"
    # What the release that wrote it answers.
    assert edgethermo.what_if(model, history, load=1300, duration="8h").peaks["top_oil"] == pytest.approx(
        76.6, abs=1
    )


def test_the_interface_has_roles(stored):
    interface = Model.load(stored / "model").program.interface
    assert {c.name: c.role for c in interface.channels[:3]} == {
        "load": "load",
        "ambient": "ambient",
        "top_oil": "predicted",
    }
    assert [c.name for c in interface.channels if c.average == "rms"] == ["load"] * (
        stored.name == "version-3"
    )
    stands_s = {c.name: c.standing.stands_s for c in interface.channels if c.standing}
    assert stands_s == ({"ambient": 6 * HOUR} if stored.name == "version-3" else {})
    forecast, low, high = interface.outputs[:3]
    assert [forecast.role, low.role, high.role] == ["forecast", "low", "high"]
    assert (high.column, high.horizon_s) == ("top_oil", parse_duration(forecast.name.partition("+")[2]))


def test_the_bundle_is_still_trusted_and_runs_on_the_standard_library_alone(device, installed):
    installed("ssh-keygen")
    assert require_trusted(device.open_current(), device.allowed_signers) == "releases"
    check = (
        "import sys; sys.path.insert(0, sys.argv[1])\n"
        "from edgethermo_runtime import bundle, runners\n"
        "from edgethermo_runtime.runners import selftest\n"
        "stored = bundle.Bundle(sys.argv[2])\n"
        "print(selftest.golden_parity(stored, runners.open_runner(stored)).passed)"
    )
    arguments = [Path(edgethermo_runtime.__file__).parents[1], device.open_current().path]
    assert subprocess.check_output([sys.executable, "-IS", "-c", check, *arguments], text=True) == "True\n"


def test_a_saved_state_and_the_agents_state_both_go_on_where_they_stopped(stored, device):
    stream = edgethermo_runtime.load(device.open_current().path)
    assert snapshot.restore(stream, device.folder / "saved.state")
    expected = stream.step(STOPPED_AT + HOUR, READINGS)
    assert expected["alarm_limit"] == 1
    assert expected["life_used"] == pytest.approx(LIFE_USED[stored.name] + expected["ageing_rate"], abs=1e-3)

    site, now = read_site(device.folder / "site.toml")[0], Now(STOPPED_AT + HOUR / 2, 30, "a later boot")
    # The second start finds format 2 alone.
    for _ in range(2):
        hub = Hub(device.state, site)
        asset = hub.assets[""]
        asset.take_up(Release(device.open_current(), asset.site), now)
        hub.checkpoint(now)
        hub.store.close()
        assert not hub.store.damaged
    hub.advance(
        [Reading(asset.site.sources[name], value, now.uptime) for name, value in READINGS.items()], now
    )
    now = now._replace(wall=now.wall + HOUR / 2 + 1, uptime=now.uptime + HOUR / 2 + 1)
    hub.advance([], now)
    result = asset.present.at(now.uptime)
    assert result.alarms["alarm_limit"]
    numbers = {name: value for name, value in result.outputs.items() if isinstance(value, float)}
    assert numbers == pytest.approx({name: expected[name] for name in numbers})
    assert {"life_used", "hot_spot"} <= numbers.keys()
    waiting = hub.backlog("mqtt", 1000).take(1000)
    assert [entry.body["sequence"] for entry in waiting] == list(range(1, len(waiting) + 1))
    assert sum(entry.kind == "result" for entry in waiting) == 61
    if stored.name == "version-1":
        assert asset.progress.points["registers values"]["life_used"] == 210


def test_life_used_carries_over_to_a_release_that_counts_what_is_estimated(stored, device):
    stream = edgethermo_runtime.load(next(Path(__file__).parent.glob("version-3/device/releases/*.etb")))
    snapshot.restore(stream, device.folder / "saved.state")
    found = stream.step(STOPPED_AT + HOUR, READINGS)
    assert found["life_used"] == pytest.approx(LIFE_USED[stored.name] + found["ageing_rate"], abs=1e-3)
    assert (found["life_estimated"] == 0) == (stored.name != "version-3")


def test_inspect_shows_the_scores_of_each_version(stored, tmp_path):
    model = shutil.copytree(stored / "model", tmp_path / "model")
    # Version 1's are of a linear model, and were stored later.
    shutil.copy(next(stored.rglob("metrics.json")), model)
    with (console := Console(width=100)).capture() as shown:
        console.print(display(edgethermo.inspect(model)))
    assert "Scored on" in shown.get()


def test_the_choices_of_a_stored_recipe_are_taken_for_another_asset(tmp_path, monkeypatch):
    # A later release may build another monitor around the same choices.
    monkeypatch.setattr(Recipe, "require_structure", lambda *_: None)
    first = shutil.copytree(Path(__file__).with_name("recipe-1"), tmp_path / "first")
    (first / "model.json").touch()
    trained = edgethermo.train(transformer.history(30, 2), like=first, output=tmp_path / "second")
    assert trained.metrics["details"]["chosen"] == {
        "top_oil+1h": "50% xgboost, 50% linear",
        "top_oil_estimate": "linear",
    }
    assert trained.metrics["outputs"]["top_oil_estimate"]["mae"] < 0.6
