"""The manual's tables of options and keys, against the code."""

import json
import re
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest
import typer.main
from pydantic import BaseModel

from edgethermo.cli import app
from edgethermo.config import TrainOptions
from edgethermo.fleet.file import FleetKeys, Placement, Shipping
from edgethermo.models.families import built_in, load_family
from edgethermo.models.learners.features import FeatureOptions
from edgethermo.monitor.options import AlarmOptions, ChannelOptions, IntervalOptions, Nameplate, SensorOptions
from edgethermo_runtime.cli import _parser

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


def every_key(schema):
    """With those of inner tables, as `gan.steps`. A table of other tables' keys is described in words."""
    found = keys(schema)
    if "channels" in found:
        found |= {f"channels.NAME.{key}": own for key, own in keys(ChannelOptions).items()}
        del found["channels"]
    if "gan" in found:
        found |= {f"gan.{key}": own for key, own in vars(found.pop("gan")).items()}
    return found


def literal(text):
    """What TOML makes of a default, with or without its quotes. Words such as "Required" are None."""
    for spelling in (text.strip("`"), *[text.replace("`", '"')] * text.startswith("`")):
        with suppress(tomllib.TOMLDecodeError):
            value = tomllib.loads(f"value = {spelling}")["value"]
            return tuple(value) if isinstance(value, list) else value
    return None


def documented(section, table):
    """Each key of a section's table, with the default that stands at its own place in the next cell."""
    found = {}
    for names, cell in re.findall(r"(?m)^\| (`.*?) \|(.*?)\|", section):
        names = re.findall(r"`(.*?)`", names)
        names = [names[0].rpartition(".")[0] + name if name[0] == "." else name for name in names]
        usual, _, for_graph = cell.partition("; for the graph ")
        cell = (table == "graph-lstm" and for_graph) or usual
        values = [literal(part.strip()) for part in re.findall(r"(?:`.*?`|[^,`])+", cell)]
        found |= dict(
            zip(names, values if len(values) == len(names) else values[:1] * len(names), strict=True)
        )
    return found


SCHEMAS = TABLES | {"features": FeatureOptions}


def schema_of(table):
    return SCHEMAS.get(table) or load_family(table).OPTIONS


@pytest.mark.parametrize("table", [*SCHEMAS, *(name for name in built_in() if name != "persistence")])
def test_each_key_is_listed_with_its_default_and_no_other_is(table):
    (section,) = (text for text in SECTIONS if f"`[{table}]`" in text.partition("\n")[0])
    listed, real = documented(section, table), every_key(schema_of(table))
    for key, default in real.items():
        if key not in listed:
            assert f"`{key}`" in section
            is_plain = default is not None and not isinstance(default, BaseModel)
            assert not is_plain or f"`{key}`, by default `{json.dumps(default)}`" in section, key
        elif listed[key] is not None or isinstance(default, int | float | str):
            assert (key, listed[key], type(listed[key]) is bool) == (key, default, type(default) is bool)
    sharing = re.findall(r"`\[(.*?)\]`", section.partition("\n")[0])
    assert listed.keys() <= {key for each in sharing for key in every_key(schema_of(each))}


def flags_of(verb):
    return {
        name for option in verb.params for name in (*option.opts, *option.secondary_opts) if name[0] == "-"
    }


@pytest.mark.parametrize("command", COMMANDS)
def test_each_option_is_in_the_manual(command):
    named = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", MANUAL))
    options = [option.opts for option in COMMANDS[command].params if option.opts[0].startswith("-")]
    assert not [names for names in options if named.isdisjoint(names)]


def test_each_option_in_the_manual_s_tables_exists():
    device = _parser()._subparsers._group_actions[0].choices.values()
    real = {flag for verb in COMMANDS.values() for flag in flags_of(verb)}
    real |= {flag for verb in device for flag in verb._option_string_actions}
    listed = re.findall(r"(?<![\w-])--[a-z][\w-]*", "".join(re.findall(r"(?m)^\| `.*? \|", MANUAL)))
    assert len(listed) > 50
    assert set(listed) <= real


def test_each_key_of_a_fleet_is_listed():
    page = (DOCS / "fleet.md").read_text(encoding="utf-8")
    listed = re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\| `.*? \|", page)))
    assert {*keys(FleetKeys), *keys(Shipping), *keys(Placement)} <= set(listed)


def test_each_option_of_train_is_a_key_too():
    assert {f"--{key}" for key in TrainOptions.model_fields} <= flags_of(COMMANDS["train"])
