"""No output takes the place of something that the command reads, or of a part of a model."""

import itertools
import shutil
from pathlib import Path

import pytest

from edgethermo_export.atomic import atomic_folder
from edgethermo_export.build.targets import target_file
from edgethermo_export.exporting import export
from edgethermo_export.verify.benchmarking import bench
from edgethermo_export.verify.verification import verify
from edgethermo_runtime.errors import BadInput


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def folder(model_of, exported, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model_of(lambda x: x).save(tmp_path / "m")
    for name in ("key", "key.pub"):
        (tmp_path / name).write_text(name)
    (tmp_path / "link").symlink_to("key")
    shutil.copy(target_file("host"), "board.toml")
    for name in ("a.etb", "b.etb"):
        shutil.copy(exported().path, name)
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        lambda: export("m", "key", sign="key"),
        lambda: export("m", "link", sign="key"),
        lambda: export("m", "key.pub", sign="key"),
        lambda: export("m", "board.toml", target="board.toml"),
        lambda: export("m", "m/model.json"),
        lambda: export("m", "m/program/golden-inputs.f32"),
        lambda: export("m", "c.etb", sdk="m/program/sdk"),
        lambda: export("m", "c", sdk="c"),
        lambda: verify("a.etb", junit="m/../a.etb"),
        lambda: verify("a.etb", junit="m/metrics.json"),
        lambda: bench("a.etb", junit="a.etb"),
        lambda: bench("a.etb", "b.etb", junit="b.etb"),
    ],
)
def test_an_output_over_an_input_is_refused(command, folder):
    before = contents(folder)
    with pytest.raises(BadInput, match=r"would replace|among the files"):
        command()
    assert contents(folder) == before


def test_a_bundle_may_lie_beside_the_model_s_files(folder):
    assert export("m", "m/oil.etb").path.is_file()


@pytest.mark.parametrize("renames", range(6))
def test_an_interrupt_while_a_folder_is_replaced_leaves_it_as_it_was(tmp_path, monkeypatch, renames):
    before = {"marker": "old", "code.c": "old", "library.a": "old", "notes.txt": "mine"}
    (tmp_path / "sdk").mkdir()
    for name, text in before.items():
        (tmp_path / "sdk" / name).write_text(text)
    rename, calls = Path.rename, itertools.count()

    def interrupted(path, target):
        assert path.name != "notes.txt"
        if next(calls) == renames:
            raise KeyboardInterrupt
        return rename(path, target)

    def replace():
        with atomic_folder(tmp_path / "sdk", "marker") as draft:
            for name in ("marker", "code.c", "library.a"):
                (draft / name).write_text("new")

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        replace()
    assert {path.name: path.read_text() for path in (tmp_path / "sdk").iterdir()} == before
