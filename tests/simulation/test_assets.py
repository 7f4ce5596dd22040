import shlex

import numpy as np
import pandas as pd
import pytest

from edgethermo.simulation import relay, simulate, switchgear, transformer, valve
from edgethermo.simulation.plate import Plate
from edgethermo.simulation.surroundings import Surroundings
from edgethermo_runtime.errors import BadInput


def test_the_lag_is_the_exact_step_response():
    site = Surroundings(days=1, period_s=900, seed=0)
    step = (site.day > 0).astype(float)
    np.testing.assert_allclose(site.lagged(step, 4500), 1 - np.exp(-site.day * 86400 / 4500), atol=1e-12)


@pytest.mark.parametrize("period_s", [60, 3600])
def test_the_weather_varies_alike_at_any_period(period_s):
    assert Surroundings(365, period_s, seed=0).wander(7200).std() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("asset", "column"), [(transformer, "top_oil"), (switchgear, "contact"), (valve, "outlet")]
)
def test_a_fault_raises_the_rise_by_a_quarter_and_changes_nothing_before_it(asset, column):
    healthy, faulty = asset.history(60, 3), asset.history(60, 3, fault_from_day=30)
    half = len(healthy) // 2
    pd.testing.assert_frame_equal(healthy[:half], faulty[:half])
    rises = [(table[column] - table["ambient"])[half + 48 :].mean() for table in (healthy, faulty)]
    assert rises[1] / rises[0] == pytest.approx(1.25, abs=0.01)


def test_a_seed_fixes_the_rows_and_a_few_are_missing():
    table = transformer.history(365, seed=1)
    pd.testing.assert_frame_equal(table, transformer.history(365, seed=1))
    assert not table.equals(transformer.history(365, seed=2))
    assert 0 < table.isna().any(axis=1).mean() < 0.01
    assert not transformer.history(365, dropouts=False).isna().any(axis=None)


def test_the_valve_keeps_to_its_ranges_until_a_stress_case():
    usual = valve.history(60)
    ranges = {"voltage": (450, 550), "current": (250, 350), "flow": (2, 3), "ambient": (20, 35)}
    for column, (low, high) in ranges.items():
        assert usual[column].dropna().between(low, high).all()
    start = int(0.85 * len(usual))
    stressed = {s: valve.history(60, stress=s) for s in ("high-load", "low-temperature", "disturbances")}
    for table in stressed.values():
        pd.testing.assert_frame_equal(table[:start], usual[:start])
    assert stressed["high-load"]["current"][start:].median() == pytest.approx(400, abs=3)
    assert stressed["low-temperature"]["ambient"][start:].median() == pytest.approx(10, abs=1)
    assert 0.02 < ((stressed["disturbances"] - usual)["current"][start:].abs() > 30).mean() < 0.3


def test_the_plate_converges_on_a_known_solution():
    # A cosine of heat on an insulated rectangle gives a cosine of temperature.
    size, conductance, film = (0.2, 0.16), (0.05, 0.03), 16.0
    waves = 2 * np.pi / size[0], np.pi / size[1]

    def error(cell, quadratic):
        plate = Plate(size, cell, quadratic=quadratic)
        shape = np.cos(waves[0] * plate.x) * np.cos(waves[1] * plate.y)
        exact = 25 + 200 / film + 900 * shape / (film + np.dot(conductance, np.square(waves)))
        return np.abs(plate.solve(conductance, film, 25, 200 + 900 * shape) - exact).max()

    assert error(0.01, False) < 0.15
    assert error(0.01, False) / error(0.005, False) == pytest.approx(4, rel=0.1)
    assert error(0.01, True) < 0.005


def test_a_perfect_conductor_sheds_the_boards_power_evenly():
    point = relay.Point(ambient=30, power=8, altitude=0, conductivity=1e8)
    board_rise = 8 / (2 * 8 * 0.2 * 0.16)
    expected = [30 + board_rise + 8 * c.share * c.resistance for c in relay.COMPONENTS.values()]
    np.testing.assert_allclose(
        relay.CircuitBoard(Plate(relay.BOARD, 0.01)).simulated(point), expected, atol=0.001
    )


@pytest.mark.parametrize("physics", ["simulated", "measured"])
def test_the_board_runs_hotter_with_ambient_power_and_altitude_and_cooler_with_copper(physics):
    solve = getattr(relay.CircuitBoard(Plate(relay.BOARD, 0.01)), physics)
    usual = relay.CHAMBER[1]
    for change in ({"ambient": 60}, {"power": 9}, {"altitude": 3000}, {"conductivity": 20}):
        assert (solve(usual._replace(**change)) > solve(usual)).all(), change


def test_the_file_is_plain_csv_that_says_simulated(tmp_path):
    made = simulate("transformer", tmp_path / "my plant.csv", days=10, period="15min")
    table = pd.read_csv(tmp_path / "my plant.csv", parse_dates=["time"])
    assert len(table) == 960
    assert set(table["source"]) == {"simulated"}
    assert shlex.split(made.next_command)[:3] == ["edgethermo", "train", str(tmp_path / "my plant.csv")]
    simulate("valve", tmp_path / "my plant.csv", days=1)


@pytest.mark.parametrize(("kind", "output"), [("transformer", "chamber.csv"), ("relay", ".")])
def test_real_measurements_are_never_overwritten(tmp_path, kind, output):
    (tmp_path / "chamber.csv").write_text("ambient,CPU\n30,61\n")
    with pytest.raises(BadInput, match="not simulated data"):
        simulate(kind, tmp_path / output)
    assert (tmp_path / "chamber.csv").read_text() == "ambient,CPU\n30,61\n"


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("transfomer", {}, "Did you mean 'transformer'"),
        ("transformer", {"days": 1e9}, "5,000,000 rows"),
        ("transformer", {"days": float("nan")}, "outside the limits"),
        ("transformer", {"days": 10, "fault_from_day": 10}, "--fault-from-day"),
        ("transformer", {"seed": -1}, "--seed"),
        ("switchgear", {"stress": "high-load"}, "Only the valve"),
        ("valve", {"stress": "cold"}, "low-temperature"),
        ("relay", {"days": 3}, "no time axis"),
    ],
)
def test_bad_options_are_named_and_write_nothing(tmp_path, kind, options, message):
    with pytest.raises(BadInput, match=message):
        simulate(kind, tmp_path / "out", **options)
    assert not any(tmp_path.iterdir())
