"""Public exports give their known readings."""

import pytest

from edgethermo.data import ReadOptions, match_column
from edgethermo.inspection import inspect
from edgethermo_runtime.errors import BadInput


@pytest.mark.parametrize(
    ("name", "column", "count", "mean", "period_s", "start"),
    [
        ("exports/hobo.csv", "Water Temp", 2976, 16.1416, 1800, "2017-07-26T17:00:00-04:00"),
        ("exports/air_quality.csv", "T", 3498, 22.2436, 3600, "2004-03-10T18:00:00"),
        ("data/ETTh1.csv", "OT", 17420, 13.3247, 3600, "2016-07-01T00:00:00"),
        ("data/chiller.csv", "Outside Temperature", 13615, 83.1040, 1800, "2019-08-18T00:00:00+08:00"),
        ("data/gpu_server.txt", "tempave", 15277, 47.2140, 3600, "2024-01-20T10:00:00"),
        ("data/machine_failure.csv", "value", 22695, 85.9265, 300, "2013-12-02T21:15:00"),
        ("data/distribution_transformer", "OTI", 20316, 30.0561, 900, "2019-06-25T13:06:00"),
        ("data/inverters/*.parquet", "T_U0((47596))", 17415, 28.6009, 300, "2014-08-01T00:05:00"),
        ("data/tclab", "T1", 2703, 52.6637, 1, "1970-01-01T00:00:00"),
        ("data/gas_turbine", "TAT", 14542, 547.1326, None, None),
    ],
)
def test_an_export_needs_no_options(name, column, count, mean, period_s, start, real_data):
    found = inspect(real_data / name)
    channel = found["channels"][match_column(column, found["channels"])]
    assert (channel["count"], found["period_s"], found["start"]) == (count, period_s, start)
    assert channel["mean"] == pytest.approx(mean, abs=1e-4)


def test_one_day_of_wincc_needs_its_date_order(real_data):
    with pytest.raises(BadInput, match=r"ambiguous.*--date-order dmy"):
        inspect(real_data / "exports/wincc_long.csv")
    found = inspect(real_data / "exports/wincc_long.csv", ReadOptions(date_order="dmy"))
    channel = found["channels"]["TempExt_RCEa"]
    assert (channel["count"], round(channel["mean"], 4), found["start"]) == (
        106,
        6.5486,
        "2025-11-10T00:00:57",
    )


def test_a_gateways_workbook_is_keyed_on_two_columns(real_data):
    channels = inspect(real_data / "exports/substation_room.xlsx")["channels"]
    assert (len(channels), sum(channel["count"] for channel in channels.values())) == (35, 6917)


def test_known_troubles_are_found(real_data):
    assert (
        inspect(real_data / "data/ETTh1.csv")["channels"]["OT"]["frozen"]["longest"][0]["start"][8:10] == "31"
    )
    transformer = inspect(real_data / "data/distribution_transformer")
    assert transformer["gaps"]["longest"][0]["ticks"] // 96 == 33
    assert transformer["channels"]["OTI"]["implausible"]["count"] > 0
    groups = [group["channels"] for group in inspect(real_data / "data/gpu_server.txt")["copies"]]
    assert ["tempave", "tempmin", "tempmax"] in groups
