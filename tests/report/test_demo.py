import pandas as pd
import pytest

from edgethermo.demonstration import demo
from edgethermo_runtime.errors import BadInput


def test_the_demo_catches_its_fault_with_the_bundle(cli, tmp_path):
    printed = cli("demo", "-o", tmp_path / "demo").stdout
    assert "simulated" in printed
    assert "hotter than it should be" in printed
    alarm = pd.read_csv(tmp_path / "demo" / "answers.csv").alarm_residual
    assert 24.5 * 24 <= alarm.idxmax() < 24.5 * 24 + 6
    assert (tmp_path / "demo" / "fault-caught.png").read_bytes().startswith(b"\x89PNG")


def test_the_demo_leaves_another_folder_alone(tmp_path):
    (tmp_path / "history.csv").write_text("mine")
    with pytest.raises(BadInput, match="not an earlier output"):
        demo(tmp_path)
    assert (tmp_path / "history.csv").read_text() == "mine"
