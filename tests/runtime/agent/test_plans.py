"""Plans, however they arrive. The model gives back the plan for two hours ahead as `coming`."""

import json
import math
from datetime import datetime

import pytest

from edgethermo_runtime import BadInput, load
from edgethermo_runtime.cli import main
from tests.runtime.agent.gateway import Gateway

PLAN = {"oil": {"2024-06-03T03:00": 30, datetime(2024, 6, 3, 5): 50}}
TABLE = "time,oil,note\n2024-06-03T03:00,30,x\n2024-06-03T04:00,,\n2024-06-03T05:00,50,\n"


@pytest.fixture
def bundle(factory):
    return factory.release(explained=True)


def test_a_plan_is_linear_between_its_points_absent_outside_them_and_can_be_revised(bundle):
    stream = load(bundle)

    def coming(hour, readings=None, plan=None):
        return stream.step(datetime(2024, 6, 3, hour), {"oil": 50} | (readings or {}), plan)["coming"]

    assert [coming(0, plan=PLAN), coming(1), coming(2)] == pytest.approx([math.nan, 30, 40], nan_ok=True)
    assert [coming(3, {"oil@2h": 7}), coming(4, plan={"oil": [("2024-06-03T06:00", 1)]})] == [7, 1]
    assert math.isnan(coming(5, plan={"oil": {}}))


@pytest.mark.parametrize(
    ("plan", "reason"),
    [
        ({"oil": [("2024-06-03T03:00", 30), ("2024-06-03 03:00:00", 31)]}, "both 30 and 31 at 2024-06-03T03"),
        ({"oli": {}}, "no planned column 'oli'. Did you mean 'oil'"),
        ({"oil": {"noon": 1}}, "'noon' is not a time"),
        ({"oil": {0: math.inf}}, "a time and a finite number"),
        ({"oil": [1, 2]}, "a time and a finite number"),
        ([1], "points for each column"),
    ],
)
def test_a_wrong_plan_says_why_and_changes_nothing(bundle, plan, reason):
    stream = load(bundle)
    stream.set_plan(PLAN)
    with pytest.raises(BadInput, match=reason):
        stream.step("2024-06-03T01:00", {"oil": 50}, plan=plan)
    assert stream.step("2024-06-03T01:00", {"oil": 50})["coming"] == 30


def test_run_takes_a_plan_from_a_file_or_from_its_own_columns(bundle, tmp_path, monkeypatch, capsys):
    def run(rows, *options):
        (tmp_path / "rows.csv").write_text(rows)
        with (tmp_path / "rows.csv").open() as file:
            monkeypatch.setattr("sys.stdin", file)
            main(["run", str(bundle), *options])
        return capsys.readouterr()

    (tmp_path / "plan.csv").write_text(TABLE)
    from_file = run(
        "time,oil\n2024-06-03T01:00,50\n2024-06-03T02:00,50\n", "--plan", str(tmp_path / "plan.csv")
    )
    assert from_file == run("time,oil,oil@2h\n2024-06-03T01:00,50,30\n2024-06-03T02:00,50,40\n")
    assert from_file.out.splitlines()[2].endswith(",40,warming_up")


def test_the_agent_follows_its_plan_file_and_a_wrong_plan_stops_no_tick(bundle, tmp_path):
    path = tmp_path / "plan.csv"
    gateway = Gateway(tmp_path, bundle, "zone = 'UTC'\nplan_file = 'plan.csv'")
    for text in TABLE, TABLE + "2024-06-03T05:00,51,\n", None:
        path.write_text(text) if text else path.unlink()
        assert gateway.asset.reread_plan()
        assert ("both 50 and 51" in str(gateway.asset.problems)) == (text not in (TABLE, None))
        gateway.hours(50)
    assert gateway.column("coming") == [30, 40, None]
    assert gateway.column("samples")[1] == {"oil": 50, "oil@2h": 40}


def test_a_plan_by_message_outlasts_nonsense_an_upgrade_and_a_restart(bundle, factory, tmp_path):
    gateway = Gateway(tmp_path, bundle)
    plan = json.dumps({"oil": [["2024-06-03T03:00Z", 30], ["2024-06-03T05:00Z", 50]]}).encode()
    gateway.asset.plans.offered.extend([plan, b"\xff", b"[" * 99_999, b'{"oil": {"5": 1, "5": 2}}'])
    gateway.hours(50)
    assert "twice" in gateway.asset.problems["plan"]
    gateway.install(factory.release(2, explained=True))
    gateway.hours(50)
    gateway.kill()
    gateway.start()
    gateway.hours(50)
    assert gateway.column("coming") == [30, 40, 50]
