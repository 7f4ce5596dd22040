"""ETTh1 through a broker and the agent gives what `edgethermo run` gives."""

import csv
import io

import pytest

from edgethermo.training import train
from edgethermo_export.exporting import export
from tests.runtime.agent.peers import Agent, free_port, mbpoll, until

ROWS = 600


def test_a_replay_gives_the_outputs_of_run(real_data, factory, broker, room, installed, cli, tmp_path):
    header, *lines = (real_data / "data" / "ETTh1.csv").read_text().splitlines()
    (tmp_path / "past.csv").write_text("\n".join([header, *lines[:3000]]))
    train(
        tmp_path / "past.csv",
        predict=["OT"],
        horizon=["1h", "6h"],
        model=["linear"],
        output=tmp_path / "model",
    )
    export(tmp_path / "model", tmp_path / "oil.etb", sign=factory.key)

    recent = lines[3000 : 3000 + ROWS]
    del recent[400:430], recent[200:202]
    recent[100] = recent[100].rpartition(",")[0] + ","
    (tmp_path / "recent.csv").write_text("\n".join([header, *recent]))
    cli("run", tmp_path / "oil.etb", tmp_path / "recent.csv", "-o", tmp_path / "run.csv")
    expected = list(csv.DictReader(io.StringIO((tmp_path / "run.csv").read_text())))

    root, registers = factory.root(tmp_path / "root", tmp_path / "oil.etb"), free_port()
    names = header.split(",")[1:]
    site = [
        "zone = '+08:00'\nreplay = true",
        f"mqtt = {{ host = '127.0.0.1', port = {broker.port}, topic = 'plant' }}",
        f"registers.port = {registers}",
        *(f"channels.{name} = {{ topic = 'in', field = '{name}', time_field = 'date' }}" for name in names),
    ]
    with Agent(root, "\n".join(site)) as agent:
        agent.says("Connected")
        for row in csv.DictReader([header, *recent]):
            room.send("in", {name: cell or None for name, cell in row.items()})
        until(lambda: len(room.on("result")) == ROWS)
        points = {
            row["name"]: row
            for row in csv.DictReader((root.state / "replay/points.csv").read_text().splitlines())
        }
        (polled,) = mbpoll(installed("mbpoll"), registers, points["OT+6h"]["address"], "3:float")

    assert polled == pytest.approx(float(expected[-1]["OT+6h"]), abs=1e-3)
    assert {"good", "held"} <= {row["status"] for row in expected}
    for result, row in zip(room.on("result"), expected, strict=True):
        assert (result["time"], result["status"]) == (row.pop("time") + "+08:00", row.pop("status"))
        assert result["outputs"] | result["alarms"] == {
            name: (cell if ": " in cell else float(cell)) if cell else None for name, cell in row.items()
        }
