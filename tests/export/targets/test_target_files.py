import re
from pathlib import Path

import pytest

from edgethermo_export.build.targets import Target, load_target, target_file, target_names
from edgethermo_runtime.errors import BadInput


def test_the_command_lists_every_target_with_its_budgets(cli):
    lines = {line.split()[0]: line for line in cli("targets").stdout.splitlines()[1:]}
    assert set(lines) == {
        *(
            "host",
            "portable",
            "x86-64-v2",
            "x86-64-v3",
            "x86-64-v4",
            "aarch64",
            "raspberry-pi-5",
            "jetson-orin",
        ),
        *(
            "armv7",
            "riscv64",
            "riscv32",
            "cortex-m0plus",
            "cortex-m4f",
            "cortex-m7",
            "cortex-m33",
            "cortex-m55",
        ),
    }
    assert "1 MiB" in lines["cortex-m4f"]
    assert "128 KiB" in lines["cortex-m4f"]


def test_host_is_a_named_level_that_this_cpu_runs():
    host = load_target("host")
    assert host == load_target(host.name)
    assert host.name != "host"
    assert host.runs_here()


def test_a_copy_of_a_built_in_file_is_a_target_of_its_own(tmp_path):
    for name in target_names():
        (tmp_path / "mine.toml").write_text(target_file(name).read_text())
        assert load_target(tmp_path / "mine.toml") == load_target(name).model_copy(update={"name": "mine"})


def test_a_board_states_only_what_differs_from_the_target_it_extends(tmp_path):
    (tmp_path / "relay.toml").write_text('extends = "cortex-m4f"\nflash = "256 KiB"\nram = 40000')
    board = load_target(tmp_path / "relay.toml")
    assert (board.name, board.flash, board.ram) == ("relay", 256 * 1024, 40000)
    assert board.flags == load_target("cortex-m4f").flags


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("extends = ", "not TOML"),
        ('extends = "cortex-m4"', "Did you mean 'cortex-m4f'"),
        ('extends = "armv7"\nflahs = 1', "Did you mean 'flash'"),
        ('extends = "armv7"\nram = "plenty"', "ram"),
        ('extends = "armv7"\nlanes = 3', "lanes"),
        ('extends = "armv7"\nflags = ["-o/tmp/elsewhere"]', "flags"),
        ("lanes = 4", "architecture"),
    ],
)
def test_a_bad_file_is_refused_by_key(tmp_path, text, complaint):
    (tmp_path / "board.toml").write_text(text)
    with pytest.raises(BadInput, match=f"board.toml.*{complaint}"):
        load_target(tmp_path / "board.toml")


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(BadInput, match="Did you mean 'raspberry-pi-5'"):
        load_target("raspberrypi5")


def test_the_manual_lists_every_target_and_key():
    page = (Path(__file__).parents[3] / "docs" / "targets.md").read_text(encoding="utf-8")
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", page, re.MULTILINE))
    listed = {name for name in re.findall("`(.*?)`", first_cells) if not name.startswith("--")}
    assert listed == {*target_names(), *Target.model_fields, "extends"}
