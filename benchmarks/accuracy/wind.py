"""A wind turbine: CNN-LSTM on a real busbar, and the graph net on a generator."""

from pathlib import Path

from benchmarks.accuracy.study import SHORT, STEPS, Study, table
from benchmarks.extremes.real import AIR, GENERATOR, POWER, turbine

ROLES = {
    "load": POWER,
    "ambient": AIR,
    "input": ["Nac_Temp_Avg", "Gen_RPM_Avg"],
    "horizon": "1h",
    "virtual": True,
}


def section(data: Path, folder: Path) -> str:
    months = turbine(data, "T11").loc["2017-06":"2017-10"].reset_index()
    tables = []
    for column, family in (("Grd_Busbar_Temp_Avg", "cnn-lstm"), (GENERATOR, "graph-lstm")):
        study = Study(folder / f"wind {family}", months, predict=column, **ROLES)
        rows = {"Persistence; the training mean for the estimate": study.persistence()}
        rows |= {
            f"`{family}`": study.shipped(family, family, SHORT),
            "`linear`": study.shipped("linear", "linear"),
        }
        tables.append(table(rows))
    return f"""## The nets on a wind turbine

Turbine T11 from June to October 2017, every ten minutes, in K (EDP Open Data, CC BY-SA 4.0). The inputs are
power, rotor speed, and the air outside and in the nacelle. The nets have {STEPS:,} optimiser steps. The first
table is of the busbar, and the second of the generator's first phase.

{tables[0]}

{tables[1]}
"""
