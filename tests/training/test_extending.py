"""Runs the examples of docs/extending.md as they stand on the page."""

import re
import shlex
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

from edgethermo.cli import app
from edgethermo.running import run
from edgethermo_runtime.bundle import Bundle

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")


def test_a_family_and_a_board_each_take_one_file(tmp_path, monkeypatch, installed):
    installed("qemu-system-arm")
    monkeypatch.chdir(tmp_path)
    for text, name in re.findall(r"```(?:python|toml)\n(# (\S+)\n.*?)```", PAGE, re.DOTALL):
        Path(name).write_text(text, encoding="utf-8")
    for command in re.findall(r"^edgethermo (.+)$", PAGE, re.MULTILINE):
        result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
        assert result.exit_code == 0, result.output
    assert Bundle("relay.etb").manifest.target.name == "relay"

    history = np.genfromtxt("history.csv", delimiter=",", names=True, max_rows=100)["top_oil"]
    forecast = run("model", "history.csv")["top_oil+6h"][:100]
    expected = history[24:] + 0.9 * (history[6:-18] - history[:-24])
    known = np.isfinite(expected)
    np.testing.assert_allclose(forecast[24:][known], expected[known], atol=1e-3)
