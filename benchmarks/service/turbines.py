"""Real wind turbines that are trained on one month, and then meet hotter ones."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.extremes.real import AIR, GENERATOR, POWER, turbine
from benchmarks.figures import Figure, outputs_of, trained_on
from benchmarks.service.scoring import call_outs

COLUMNS = (GENERATOR, "HVTrafo_Phase2_Temp_Avg")
# None of these is near a failure in the operator's log.
MONTHS = {"T01": ("2016-05",), "T06": ("2017-05",), "T11": ("2016-05", "2017-05")}


def hot_spell(folder: Path) -> Iterator[Figure]:
    calls = dict.fromkeys(("alarm_residual", "alarm_sensor"), 0)
    assets = [
        (name, pd.Period(month), column) for name in MONTHS for month in MONTHS[name] for column in COLUMNS
    ]
    for name, month, column in assets:
        frame = turbine(folder, name)[[column, POWER, AIR]]
        options = {"predict": column, "virtual": True, "horizon": "1h", "load": POWER, "ambient": AIR}
        trained = trained_on(frame.loc[str(month)].reset_index(), **options)
        later = frame.loc[str(month + 1) : str(month + 2)]
        outputs = outputs_of(trained, later.reset_index())
        calls["alarm_residual"] += call_outs(outputs.alarm_residual)
        # The file's publisher cut out stops and calms, and a monitor rightly reports those as missing.
        calls["alarm_sensor"] += call_outs(
            outputs.alarm_sensor & ~outputs.sensor_cause.str.endswith("missing")
        )
    data = f"{len(assets)} turbine parts, a month of history"
    residual, sensor = calls.values()
    yield Figure(data, "`alarm_residual` call-outs in two hotter months", str(residual), "1", residual <= 1)
    yield Figure(data, "`alarm_sensor` call-outs, with a real day of frozen rows on four parts", str(sensor))
