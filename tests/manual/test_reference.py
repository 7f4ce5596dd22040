"""The manual's tables of options and keys, against the code."""

import re
from pathlib import Path

import pytest
import typer.main
from pydantic import BaseModel

from edgethermo.cli import app
from edgethermo.config import Options
from edgethermo.fleet.file import FleetKeys, Placement, Shipping
from edgethermo.models.families import built_in, load_family
from edgethermo.models.learners.features import FeatureOptions
from edgethermo.monitor.options import AlarmOptions, ChannelOptions, IntervalOptions, Nameplate, SensorOptions

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = "".join(page.read_text(encoding="utf-8") for page in DOCS.glob("*.md"))
SECTIONS = (DOCS / "configuration.md").read_text(encoding="utf-8").split("\n## ")[1:]
TABLES = {
    "sensors": SensorOptions,
    "intervals": IntervalOptions,
    "alarms": AlarmOptions,
    "nameplate": Nameplate,
}
COMMANDS = typer.main.get_command(app).commands


def keys(schema):
    return {name: field.get_default() for name, field in schema.model_fields.items()}


@pytest.mark.parametrize(
    "table", [*TABLES, "features", *(name for name in built_in() if name != "persistence")]
)
def test_each_key_is_listed_with_its_default(table):
    schema = (TABLES | {"features": FeatureOptions}).get(table) or load_family(table).OPTIONS
    (section,) = (text for text in SECTIONS if f"`[{table}]`" in text.partition("\n")[0])
    for key, default in (keys(schema) | (keys(ChannelOptions) if table == "sensors" else {})).items():
        lines = [line for line in section.splitlines() if re.search(rf"[`.]{key}[`.]", line)]
        assert lines, key
        if isinstance(default, int | float | str) and not isinstance(default, BaseModel):
            spelt = f"{default:g}" if isinstance(default, float) else str(default).lower()
            assert any(spelt in line for line in lines) or spelt in section.split("|")[0], (key, default)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_option_is_in_the_manual(command):
    options = [option.opts for option in COMMANDS[command].params if option.opts[0].startswith("-")]
    assert not [names for names in options if not any(re.search(rf"{name}\b", MANUAL) for name in names)]


def test_each_key_of_a_fleet_is_listed():
    page = (DOCS / "fleet.md").read_text(encoding="utf-8")
    listed = re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\| `.*? \|", page)))
    assert {*keys(FleetKeys), *keys(Shipping), *keys(Placement)} <= set(listed)


def test_each_option_of_train_is_a_key_too():
    flags = {name for option in COMMANDS["train"].params for name in option.opts}
    assert {f"--{key}" for key in Options.model_fields} <= flags
