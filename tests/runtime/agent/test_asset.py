"""The agent on a made-up clock: ticks, clock steps, restarts, upgrades and the queue."""

import shutil
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import pytest

from edgethermo_runtime import snapshot
from edgethermo_runtime.agent.hub import Hub
from edgethermo_runtime.agent.timekeeping import EMPTY_TICKS
from edgethermo_runtime.errors import BadInput, CheckFailed
from tests.runtime.agent.gateway import DAY, HOUR, START, Gateway


@pytest.fixture
def gateway(factory, tmp_path):
    return Gateway(tmp_path, factory.release())


def test_a_tick_is_the_mean_of_the_readings_up_to_and_at_its_time(gateway):
    gateway.wait(HOUR - 2)
    for oil, stamp in [(1, START), (10, START + 0.001), (30, START + HOUR), (500, START + HOUR + 0.001)]:
        gateway.read(oil, stamp)
    gateway.read(float("nan"))
    gateway.wait(HOUR + 2)
    assert gateway.column("time") == ["2024-06-03T01:00:00+00:00", "2024-06-03T02:00:00+00:00"]
    assert gateway.column("oil_now") == [20, 500]
    assert +gateway.asset.outcomes == {"used": 3, "late": 1, "missing": 1}


def test_old_and_far_future_stamps_neither_count_nor_stall(gateway):
    gateway.read(99, START - DAY)
    gateway.read(99, START + 10 * DAY)
    gateway.wait(HOUR)
    gateway.hours(50)
    assert gateway.column("oil_now") == [None, 50]
    assert gateway.column("status") == ["invalid", "warming_up"]


def test_a_result_goes_invalid_by_itself_if_the_agent_hangs(gateway):
    gateway.hours(90, 90, 90)
    assert gateway.asset.present.at(gateway.now.uptime + HOUR).status == "good"
    stale = gateway.asset.present.at(gateway.now.uptime + 2 * HOUR)
    assert (stale.status, set(stale.outputs.values()), stale.alarms["alarm_hot"]) == ("invalid", {None}, True)


def test_a_site_changes_a_setting(factory, tmp_path):
    gateway = Gateway(tmp_path, factory.release(), "zone = 'UTC'\nsettings.limit = 65")
    gateway.hours(70, 70)
    assert gateway.column("alarm_hot") == [False, True]


@pytest.mark.parametrize(("wall", "by_s"), [(START, -HOUR), (START, DAY), (0, START), (START, -START)])
def test_setting_the_clock_ages_nothing_stalls_nothing_and_keeps_alarm_delays(factory, tmp_path, wall, by_s):
    gateway = Gateway(tmp_path, factory.release(), wall=wall)
    gateway.hours(50, 50, 90)
    gateway.set_clock(by_s)
    assert gateway.column("alarm_hot") == [False] * 3
    gateway.hours(90, 50)
    assert gateway.column("life") == [1, 2, 3, 4, 5]
    assert gateway.column("alarm_hot") == [False, False, False, True, False]
    assert gateway.column("status")[2:] == ["good"] * 3
    assert datetime.fromisoformat(gateway.present.time).timestamp() == gateway.now.wall - 1


def test_a_clock_set_back_by_part_of_a_period_loses_no_reading(gateway):
    gateway.hours(50)
    gateway.set_clock(-1200)
    gateway.read(70)
    gateway.wait(HOUR + 1200)
    assert gateway.column("oil_now") == [50, 70]


@pytest.mark.parametrize(("day", "hours"), [("2024-03-31", 23), ("2024-10-27", 25)])
def test_daylight_saving_keeps_the_grid_regular_and_the_models_clock_local(factory, tmp_path, day, hours):
    wall = datetime.fromisoformat(day + "T00:00Z").timestamp() - 3 * HOUR
    gateway = Gateway(tmp_path, factory.release(), "zone = 'Europe/Berlin'", wall=wall)
    gateway.hours(*[50] * 30)
    times = list(map(datetime.fromisoformat, gateway.column("time")))
    assert {(later - earlier).total_seconds() for earlier, later in pairwise(times)} == {HOUR}
    assert sum(str(time.date()) == day for time in times) == hours
    assert gateway.column("clock") == [time.weekday() * DAY + time.hour * HOUR for time in times]
    assert gateway.column("life")[-1] == 30


def test_a_daily_model_sees_midnight_in_summer_too(factory, tmp_path):
    gateway = Gateway(tmp_path, factory.release(period_s=DAY), "zone = 'Europe/Berlin'")
    gateway.wait(DAY)
    assert gateway.column("time") == ["2024-06-04T01:00:00+02:00"]
    assert gateway.column("clock") == [DAY]


@pytest.mark.parametrize("ticks_before", range(1, 6))
def test_a_kill_between_checkpoints_loses_nothing(gateway, ticks_before):
    oils = [50, 90, 93, 72, 75, 78, 54]
    gateway.hours(*oils[:ticks_before])
    before = gateway.present
    gateway.kill()
    gateway.start()
    assert gateway.present == before
    gateway.hours(*oils[ticks_before:])
    assert gateway.column("mean_of_3")[2:] == pytest.approx([233 / 3, 85, 80, 75, 69])
    assert gateway.column("life") == [1, 2, 3, 4, 5, 6, 7]
    assert [alarm["active"] for alarm in gateway.sent("alarm_hot")] == [False, True, False]


def test_a_clean_stop_keeps_the_readings_of_the_open_tick(gateway):
    gateway.read(40)
    gateway.hub.checkpoint(gateway.now)
    gateway.kill()
    gateway.start()
    gateway.hours(60)
    assert gateway.column("oil_now") == [50]


def test_a_long_outage_takes_bounded_work_and_keeps_life_and_alarms(gateway):
    gateway.hours(90, 90, 90)
    gateway.reboot(gateway.now.wall + 3650 * DAY)
    assert gateway.present.status == "invalid"
    gateway.hours(70)
    assert len(gateway.sent()) == 3 + EMPTY_TICKS + 2
    assert gateway.column("alarm_hot")[1:] == [True] * (EMPTY_TICKS + 4)
    assert (gateway.present.status, gateway.present.outputs["life"]) == ("warming_up", 4)


@pytest.mark.parametrize(
    ("wakes_at", "outage_s", "status"), [(0, 60, "good"), (START + 3 * HOUR + 9, DAY, "warming_up")]
)
def test_a_clock_that_is_set_right_after_a_reboot_shows_the_true_outage(gateway, wakes_at, outage_s, status):
    gateway.hours(50, 50, 50)
    truth = gateway.now.wall + outage_s
    gateway.reboot(wakes_at)
    assert gateway.present.status == "invalid"
    gateway.set_clock(truth - wakes_at)
    gateway.hours(50)
    assert (gateway.present.status, gateway.present.outputs["life"]) == (status, 4)


def test_a_clock_that_stays_in_1970_warms_up_and_goes_on(gateway):
    gateway.hours(50, 50, 50)
    gateway.reboot(1)
    gateway.hours(*[50] * 4)
    assert gateway.column("status")[3:] == ["warming_up", "warming_up", "good"]
    assert gateway.column("life")[3:] == [4, 5, 6]


def test_a_new_release_is_warm_at_once_and_life_is_not_counted_twice(gateway, factory):
    gateway.hours(90, 90, 70, 70, 70, 70)
    gateway.read(60)
    gateway.install(factory.release(2, window=6))
    gateway.hours(80)
    assert gateway.present.status == "good"
    assert gateway.present.outputs["mean_of_6"] == pytest.approx(440 / 6)
    assert gateway.column("life") == [1, 2, 3, 4, 5, 6, 7]
    assert gateway.column("release")[-2:] == [1, 2]
    assert [alarm["active"] for alarm in gateway.sent("alarm_hot")] == [False, True]


def test_life_and_alarms_outlast_a_release_that_has_neither(gateway, factory):
    gateway.hours(90, 90, 70)
    gateway.install(factory.release(3, watchful=False))
    gateway.hours(50)
    gateway.kill()
    gateway.bundle = factory.release()
    gateway.start()
    gateway.hours(70)
    assert gateway.present.outputs["life"] == 4
    assert [alarm["active"] for alarm in gateway.sent("alarm_hot")] == [False, True, None, True]


def test_a_release_with_another_period_keeps_life_and_warms_up(gateway, factory):
    gateway.hours(50, 50, 50)
    gateway.install(factory.release(period_s=DAY))
    gateway.hours(*[50] * 21)
    assert (gateway.present.status, gateway.present.outputs["life"]) == ("warming_up", 4)


def test_a_release_that_would_lose_life_used_is_refused(gateway):
    gateway.kill()
    gateway.hub = Hub(gateway.state, gateway.site)
    gateway.asset = gateway.hub.assets[""]
    gateway.asset.progress.durable = [["life_used", None, [5.0, 0.25]]]
    with pytest.raises(CheckFailed, match="keeps 'life_used' in another form"):
        gateway.install(gateway.bundle)


def test_outputs_keep_their_registers_across_releases(gateway, factory):
    gateway.install(factory.release(2, window=6))
    assert (gateway.state / "points.csv").read_text().splitlines()[-5:] == [
        "200,30201,mean_of_3,float32,ABCD,,not in this release",
        "202,30203,oil_now,float32,ABCD,°C,NaN when empty",
        "204,30205,clock,float32,ABCD,,NaN when empty",
        "206,30207,life,float32,ABCD,,NaN when empty",
        "208,30209,mean_of_6,float32,ABCD,°C,NaN when empty",
    ]


def test_history_primes_the_model_without_ageing_it_or_overriding_what_was_measured(gateway, tmp_path):
    gateway.hours(60)
    rows = [f"2024-06-03 {hour:02}:00,{oil}" for hour, oil in enumerate([30, 999, 999, 999])]
    (tmp_path / "prime.csv").write_text("\n".join(["time,oil", *rows]))
    assert gateway.asset.prime(tmp_path / "prime.csv") == 2
    gateway.hub.checkpoint(gateway.now)
    gateway.kill()
    gateway.start()
    gateway.hours(90)
    assert gateway.column("mean_of_3") == [None, 60]
    assert gateway.column("life") == [1, 2]


def spoil(file, how):
    content = file.read_bytes()
    file.write_bytes({"empty": b"", "cut": content[: len(content) // 2], "zeroed": bytes(len(content))}[how])


@pytest.mark.parametrize("how", ["empty", "cut", "zeroed"])
@pytest.mark.parametrize("names", [["checkpoint.a"], ["checkpoint.b"], ["checkpoint.a", "checkpoint.b"]])
def test_a_damaged_checkpoint_is_flagged_and_costs_neither_life_nor_alarms(gateway, names, how):
    gateway.hours(90, 90, 70, 70, 70, 70)
    gateway.kill()
    for name in names:
        spoil(gateway.state / name, how)
    gateway.start()
    assert sorted(file.name for file in gateway.store.damaged) == names
    gateway.hours(70)
    assert gateway.present.status == "good"
    assert (gateway.present.outputs["life"], gateway.present.alarms["alarm_hot"]) == (7, True)


@pytest.mark.parametrize("how", ["empty", "cut", "zeroed"])
def test_a_damaged_record_is_flagged_and_costs_neither_life_nor_alarms(gateway, how):
    gateway.hours(90, 90, 70, 70)
    gateway.kill()
    for file in (gateway.state / "record").iterdir():
        spoil(file, how)
    gateway.start()
    assert gateway.store.damaged
    gateway.hours(70)
    assert (gateway.present.outputs["life"], gateway.present.alarms["alarm_hot"]) == (5, True)


def test_with_every_copy_damaged_the_agent_stops_rather_than_reset_life(gateway):
    gateway.hours(50, 50, 50)
    gateway.kill()
    for file in filter(Path.is_file, gateway.state.rglob("*")):
        spoil(file, "zeroed")
    for _ in range(2):
        with pytest.raises(BadInput, match="would reset life"):
            gateway.start()
    shutil.rmtree(gateway.state)
    gateway.start()


def test_state_from_a_newer_runtime_is_refused(gateway, monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(snapshot, "FORMAT_VERSION", 3)
        gateway.hub.checkpoint(gateway.now)
    gateway.kill()
    with pytest.raises(BadInput, match="newer runtime"):
        gateway.start()


def test_two_agents_cannot_share_a_state(gateway):
    with pytest.raises(BadInput, match="Another agent"):
        gateway.start()


def test_a_full_queue_drops_the_oldest_results_before_any_alarm_and_counts_them(gateway):
    backlog = gateway.hub.backlog("sink", 6)
    for oil in [90, 90, *[50] * 8]:
        gateway.hours(oil)
        assert backlog.take(0) == []
    gateway.kill()
    gateway.start()
    backlog = gateway.hub.backlog("sink", 6)
    bodies = [entry.body for entry in backlog.take(100)]
    assert [body["active"] for body in bodies if body.get("alarm") == "alarm_hot"] == [False, True, False]
    assert [body["outputs"]["life"] for body in bodies if "outputs" in body] == [9, 10]
    assert (backlog.dropped, backlog.waiting) == (8, 6)


@pytest.mark.parametrize("code", [-999, 9999, -999.9, 32767])
def test_a_logger_s_code_never_enters_a_mean_and_alone_is_a_rejected_sample(gateway, code):
    gateway.read(45)
    gateway.read(code)
    gateway.hours(47, code)
    assert gateway.column("oil_now") == [46, None]
    assert gateway.column("alarm_sensor") == [False, True]
    assert +gateway.asset.outcomes == {"used": 2, "rejected": 2}


def test_renaming_a_column_and_rolling_back_keep_its_latch_and_life_used(factory, tmp_path):
    gateway = Gateway(tmp_path, factory.release(), channels=("oil", "top_oil"))
    gateway.hours(90, 90, 70)
    for release in factory.release(2, channels=("top_oil",)), factory.release():
        gateway.install(release)
        gateway.hours(70)
    assert gateway.column("alarm_hot") == [False, True, True, True, True]
    assert gateway.column("life") == [1, 2, 3, 4, 5]


def test_a_restart_on_another_back_end_primes_from_the_samples(gateway, monkeypatch):
    gateway.hours(90, 90, 70)
    saved = gateway.asset.release.save()
    monkeypatch.setattr(gateway.asset.release, "save", lambda: saved._replace(backend="onnx", state=b"other"))
    gateway.hub.checkpoint(gateway.now)
    gateway.kill()
    gateway.start()
    gateway.hours(80)
    assert (gateway.present.outputs["mean_of_3"], gateway.present.outputs["life"]) == (80, 4)


def test_one_wrong_stamp_cannot_derail_a_replay_and_a_true_gap_is_crossed(factory, tmp_path):
    gateway = Gateway(tmp_path, factory.release(), "zone = 'UTC'\nreplay = true")
    for hour in [900, 1, 2, 5000, 3, 10**6, 2, 7, 8]:
        gateway.read(hour, START - 365 * DAY + hour * HOUR)
    assert gateway.column("oil_now") == [1, 2, 3, None, None, None, 7, 8]
    assert +gateway.asset.outcomes == {"used": 5, "future": 3, "late": 1}


def test_life_used_and_alarms_stay_with_their_asset(factory, tmp_path):
    gateway = Gateway(tmp_path, factory.release(asset="T1"))
    gateway.hours(90, 90)
    for name in "T2", "T1":
        gateway.install(factory.release(asset=name))
        gateway.hours(70)
    assert gateway.column("asset") == ["T1", "T1", "T2", "T1"]
    assert gateway.column("life") == [1, 2, 1, 3]
    assert gateway.column("alarm_hot") == [False, True, False, True]


def test_a_result_says_what_the_model_saw_and_an_alarm_why_it_is_on(factory, tmp_path):
    gateway = Gateway(tmp_path, factory.release(explained=True))
    gateway.hours(90.1, 91, -9999)
    assert gateway.column("samples") == [{"oil": 90.1}, {"oil": 91}, {"oil": None}]
    assert gateway.column("rejected") == [{}, {}, {"oil": -9999}]
    assert [(alarm["cause"], alarm["value"]) for alarm in gateway.sent("alarm_hot")] == [
        (None, None),
        ("oil: above its limit", 91),
    ]
    assert (
        ",why,float32,ABCD,,0 none; 1 oil: above its limit; NaN when empty"
        in (gateway.state / "points.csv").read_text()
    )
