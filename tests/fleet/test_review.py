import json

import numpy as np
import pytest

from edgethermo import BadInput, build_fleet, collect, deploy_fleet, review, run
from edgethermo.fleet.collect.collected import Collected
from edgethermo.fleet.collect.messages import Message, batches_of
from edgethermo.fleet.gateways.survey import DeviceStatus
from edgethermo.fleet.review import sisters
from edgethermo.simulation import transformer
from edgethermo_runtime import disk

HOSTILE = "</td><img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>\x1b[2J"
DEFAULTS = '[defaults]\nhistory = "{asset}.csv"\npredict = "top_oil"\nload = "load"\nambient = "ambient"\n'


def log(seed, load=1.0, warmer=0.0, fault=0.0):
    """The same transformer under another load and in another climate."""
    rows = transformer.history(90, seed, dropouts=False)
    per_unit = rows["load"] / transformer.RATED_CURRENT
    extra = transformer.steady_rise(load * per_unit) - transformer.steady_rise(per_unit)
    oil = rows["top_oil"] + extra.ewm(alpha=0.55).mean() + warmer
    return rows.assign(
        load=load * rows["load"], ambient=rows["ambient"] + warmer, top_oil=oil + fault, probe=oil
    )


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("review")
    logs = {
        "busy": log(0, load=1.3),
        "faulty": log(1, load=0.8, fault=9),
        "plain": log(2),
        "warm": log(3, warmer=15),
    }
    logs["plain"].loc[2000, "top_oil"] = 3000
    for name, rows in logs.items():
        rows.to_csv(folder / f"{name}.csv", index=False)
    fleet = folder / "fleet.toml"
    fleet.write_text(f'assets = {[*logs, "lost"]}\n{DEFAULTS}phase = ["top_oil", "probe"]')
    status = {"release": 3, "healthy": True, "alarms": [{"alarm": "alarm_sensor", "cause": HOSTILE}]}
    with Collected(folder / "fleet-collected/warm").changing() as contact:
        contact.status = DeviceStatus.model_validate(status)
    return review(fleet)


def test_only_heat_that_load_and_ambient_do_not_explain_counts(reviewed):
    assets = json.loads(reviewed.page.with_suffix(".json").read_text())["assets"]
    assert list(assets)[:3] == ["faulty", "warm", "lost"]
    assert "lost.csv" in assets.pop("lost")["why"]
    for name, entry in assets.items():
        expected = {"top_oil": 9 * (name == "faulty"), "probe": 0}
        assert entry["over_sisters"] == pytest.approx(expected, abs=1), name
    assert "\x1b" not in str(reviewed)


def test_assets_with_another_nameplate_are_no_sisters(tmp_path):
    plate = "cooling = 'ONAN', top_oil_rise = 55, hot_spot_gradient = 23, loss_ratio = 6, rated_load"
    tables = ""
    for seed, (name, rating) in enumerate({"small": 600, "one": 1000, "two": 1000}.items()):
        log(seed, fault=9 * (name == "small")).to_csv(tmp_path / f"{name}.csv", index=False)
        tables += f"[assets.{name}]\nnameplate = {{ {plate} = {rating} }}\n"
    (tmp_path / "fleet.toml").write_text(DEFAULTS + tables)
    assets = json.loads(review(tmp_path / "fleet.toml").page.with_suffix(".json").read_text())["assets"]
    assert assets["small"]["over_sisters"] == {}
    assert assets["one"]["over_sisters"] == pytest.approx({"top_oil": 0}, abs=1)


def test_the_drift_is_the_devices_or_else_a_replays(tmp_path):
    rows, fleet = transformer.history(120, dropouts=False), tmp_path / "fleet.toml"
    fleet.write_text(f'assets = ["north"]\n{DEFAULTS}virtual = true\nmodel = "thermal"')
    rows[:720].to_csv(tmp_path / "north.csv", index=False)
    build_fleet(fleet, workers=1).require()

    rise = (rows["top_oil"] - rows["ambient"]) * np.where(rows.index < 720, 1, 1.3)
    rows.assign(top_oil=rows["ambient"] + rise).to_csv(tmp_path / "north.csv", index=False)
    drift = run(tmp_path / "fleet-bundles/north/north.etb", tmp_path / "north.csv")["top_oil_drift"].iloc[-1]
    worn = review(fleet).assets["north"]
    assert worn["over_training"] == {
        "top_oil": {"percent": pytest.approx(drift, abs=0.1), "source": "replay"}
    }
    assert 10 < drift < 30
    assert worn["why"] == f"top_oil runs {drift:.0f} % hotter than when it was trained."

    said = {"kind": "result", "origin": "a", "samples": {"top_oil": 50}, "outputs": {"top_oil_drift": 12.2}}
    message = Message(sequence=1, time=rows["time"].iloc[-1].tz_localize("UTC"), **said)
    Collected(tmp_path / "fleet-collected/north").add([*batches_of([message])])
    assert review(fleet).assets["north"]["why"] == "top_oil runs 12 % hotter than when it was trained."
    page = (tmp_path / "fleet-review/review.html").read_text()
    assert "Drift of top_oil" in page
    assert "set <code>repaired</code>" in page
    assert "`" not in page.partition("<script>")[0]


def test_an_asset_is_not_compared_at_a_load_that_no_sister_has_carried():
    times, wave = 3600.0 * np.arange(500), 1 + 0.1 * np.sin(np.arange(500) / 4)
    heats = [sisters.fit(times, sisters.conditions(k * wave, 0 * wave, 3600), 40 * wave) for k in (1, 1, 5)]
    assert [bool(one) for one in sisters.compare(heats)] == [True, True, False]


def test_a_steady_ambient_counts_degree_for_degree():
    times, load = 3600.0 * np.arange(500), 1 + 0.1 * np.sin(np.arange(500) / 4)
    rooms = [np.full(500, 20.1) + 1e-12 * load, np.full(500, 35.3)]
    heats = [sisters.fit(times, sisters.conditions(load, room, 3600), room + 40 * load) for room in rooms]
    assert [one.kelvins for one in sisters.compare(heats)] == pytest.approx([0, 0], abs=0.01)


def test_the_page_sorts_searches_and_keeps_a_devices_text_as_text(reviewed, browser):
    browser.get(reviewed.page.as_uri())

    def shown():
        return [cell.text for cell in browser.find_elements("css selector", "th[data-key]") if cell.text]

    assert shown() == list(reviewed.assets)
    browser.find_element("xpath", "//button[.='Asset']").click()
    assert shown() == sorted(reviewed.assets)
    browser.find_element("xpath", "//button[.='Over sisters, K']").click()
    assert shown()[::4] == ["faulty", "lost"]
    assert browser.find_element("css selector", "figure polyline").size["width"] > 300
    browser.find_element("id", "search").send_keys("ONERROR sensor")
    assert shown() == ["warm"]
    assert HOSTILE[:40] in browser.find_element("tag name", "body").text
    assert browser.title.startswith("Review of 5")
    assert not browser.get_log("browser")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('hots = "b"', "assets.b.*Did you mean 'host'"),
        ('host = "-oProxyCommand=x"', "assets.b.host"),
        ('canary = "perhaps"', "b.canary"),
        ('repaired = "last week"', "b.repaired"),
        ('patience = "long"', "assets.b: patience"),
        ("sensor.hold = 3", "Did you mean 'sensors'"),
        ('site = "none.toml"', "assets.b.site: Cannot read"),
        ('site = "field.toml"', "fields.address"),
        ('host = "a"', "assets.b.site.*needs the same site file"),
    ],
)
@pytest.mark.parametrize("verb", [deploy_fleet, collect])
def test_a_wrong_key_is_named_before_any_host_is_touched(verb, keys, message, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    (tmp_path / "site.toml").write_text('mqtt.topic = "{asset}"')
    (tmp_path / "field.toml").write_text('modbus.relay.host = "{address}"')
    fleet = tmp_path / "fleet.toml"
    fleet.write_text(f'{DEFAULTS}host = "{{asset}}"\nsite = "site.toml"\n[assets.a]\n[assets.b]\n{keys}')
    with pytest.raises(BadInput, match=message):
        verb(fleet)
    assert not (tmp_path / "fleet-collected").exists()


@pytest.mark.parametrize("writes", [0, 1, 2])
def test_a_crash_between_the_tables_doubles_nothing(writes, tmp_path, monkeypatch):
    lines = [
        {"kind": kind, "time": "2024-01-01T00:00+01:00", "samples": {"time": 1}}
        for kind in ("result", "alarm") * 3
    ]
    messages = [Message(origin="a", sequence=at, **line) for at, line in enumerate(lines, 1)]
    collected, allowed = Collected(tmp_path), iter([disk.write_durably] * writes)
    collected.add([*batches_of(messages[:2])])
    with monkeypatch.context() as patch:
        patch.setattr(disk, "write_durably", lambda *given: next(allowed)(*given))
        with pytest.raises(StopIteration):
            collected.add([*batches_of(messages[2:4])])
    collected.add([*batches_of(messages)])
    numbers = [collected.table(name)["sequence"].tolist() for name in ("samples", "results", "alarms")]
    assert numbers == [[1, 3, 5], [1, 3, 5], [2, 4, 6]]
    assert collected.table("samples")["time (device)"].tolist() == [1, 1, 1]
