from datetime import datetime

import pytest

from edgethermo_runtime import BadInput
from edgethermo_runtime.interface import Timing
from edgethermo_runtime.stepping.clock import Clock


def test_a_tick_holds_the_period_up_to_and_including_it():
    clock = Clock(Timing(600, 120))
    stamps = ["2024-01-01T10:02:00", "2024-01-01 10:02:00.001", "2024-01-01T10:12"]
    labels = [clock.stamp(clock.time(clock.tick(clock.seconds(stamp)))) for stamp in stamps]
    assert labels == ["2024-01-01T10:02:00", "2024-01-01T10:12:00", "2024-01-01T10:12:00"]


@pytest.mark.parametrize("period", [0.001, 0.1, 0.25, 1 / 3, 0.7, 90, 86400])
@pytest.mark.parametrize("zone", [None, "-03:30", "Europe/Berlin"])
def test_every_tick_survives_its_stamp(period, zone):
    clock = Clock(Timing(period, 0, zone))
    start = clock.tick(1_729_990_000)
    ticks = range(start, start + 500)
    assert [clock.tick(clock.seconds(clock.stamp(clock.time(tick)))) for tick in ticks] == list(ticks)


@pytest.mark.parametrize(
    ("zone", "stamp"),
    [(None, "2024-07-02T06:00"), ("Europe/Berlin", "2024-07-02T04:00Z"), ("+08:00", "2024-07-01T22:00+0000")],
)
def test_the_clock_input_counts_wall_time_from_monday(zone, stamp):
    clock = Clock(Timing(3600, 0, zone))
    assert clock.input(clock.tick(clock.seconds(stamp))) == 30 * 3600


def test_the_repeated_hour_is_told_apart_by_order_and_the_skipped_one_is_refused():
    clock, times = Clock(Timing(3600, 0, "Europe/Berlin")), [0]
    for hour in (1, 2, 2, 3):
        times.append(clock.seconds(datetime(2024, 10, 27, hour), after=times[-1]))
    stamps = [clock.stamp(time)[11:] for time in times[1:]]
    assert stamps == ["01:00:00+02:00", "02:00:00+02:00", "02:00:00+01:00", "03:00:00+01:00"]
    with pytest.raises(BadInput, match="does not exist"):
        clock.seconds("2024-03-31T02:30")


def test_a_wall_clock_model_refuses_a_zone_it_cannot_place():
    with pytest.raises(BadInput, match="without a zone"):
        Clock(Timing(3600)).seconds("2024-01-01T00:00:00Z")


@pytest.mark.parametrize("zone", ["Mars/Olympus", "../etc", "+25:00"])
def test_an_unknown_zone_is_named(zone):
    with pytest.raises(BadInput, match="unknown"):
        Clock(Timing(60, 0, zone))
