"""The manual names every key and verb that the code has."""

import re
from pathlib import Path

from edgethermo_runtime.agent.asset import OUTCOMES
from edgethermo_runtime.agent.protocols import every_protocol, read_site
from edgethermo_runtime.agent.section import Section
from edgethermo_runtime.cli import _parser

DOCS = Path(__file__).parents[2] / "docs"
EVERY_KIND_OF_TABLE = """
[modbus]
tcp.host = "127.0.0.1"
rtu.serial = "/dev/ttyUSB0"
[opcua_source.plc]
host = "127.0.0.1"
[channels]
a = { modbus = "tcp", register = 0, type = "int16" }
b = { topic = "in" }
c = { opcua = "plc", node = "i=1" }
[mqtt]
host = "127.0.0.1"
topic = "out"
[assets.T1]
device_id = 1
common_address = 1
dnp3_block = 0
"""


def words_in_code(*pages):
    text = "".join((DOCS / page).read_text(encoding="utf-8") for page in pages)
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))))


def test_every_key_of_the_site_file_is_described(tmp_path, monkeypatch):
    keys, allow = set(OUTCOMES), Section.allow
    monkeypatch.setattr(
        Section, "allow", lambda self, *own: keys.update(" ".join(own).split()) or allow(self, *own)
    )
    tables = [
        table
        for kind in every_protocol()
        for table in kind.tables
        if f"[{table}" + "]" not in EVERY_KIND_OF_TABLE
    ]
    (tmp_path / "site.toml").write_text(EVERY_KIND_OF_TABLE + "".join(f"[{table}]\n" for table in tables))
    read_site(tmp_path / "site.toml")
    assert len(keys) > 60
    assert keys - words_in_code("site.md", "substation.md") == set()


def test_the_manual_s_site_files_are_sound(tmp_path):
    for page in "agent.md", "substation.md":
        for text in re.findall(r"```toml\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL):
            (tmp_path / "site.toml").write_text(text)
            assert read_site(tmp_path / "site.toml")[0].assets


def test_every_verb_and_option_of_the_device_is_described():
    verbs = _parser()._subparsers._group_actions[0].choices
    options = {option for verb in verbs.values() for option in verb._option_string_actions} - {"-h", "--help"}
    assert {*verbs, *options} - words_in_code("gateway.md") == set()
