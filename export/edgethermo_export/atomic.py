"""Outputs appear whole or not at all, and a failure leaves the earlier output as it was."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from edgethermo_runtime.errors import BadInput

# What a model's folder holds. The first is the sign of one.
MODEL_FILES = ("model.json", "metrics.json", "report.html", "program")

Location = str | os.PathLike[str]


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yields a draft to write, which takes the place of `path` when the block succeeds."""
    if path.is_dir():
        raise BadInput(f"{path} is a folder. Give the name of a file to write.")
    if path.exists() and not path.is_file():
        # Renaming over a device or a pipe would replace it.
        yield path
        return
    path = path.resolve()
    with _workspace(path) as workspace:
        draft = workspace / path.name
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(path)


@contextmanager
def atomic_folder(path: Path, marker: str) -> Iterator[Path]:
    """Yields an empty draft folder, whose entries take their places in `path` when the block succeeds.

    An existing folder is written to only if it holds `marker`, the sign of an earlier output. Entries that
    the draft has no counterpart for, such as the user's notes, never move.
    """
    require_replaceable(path, marker)
    path = path.resolve()
    with _workspace(path) as workspace:
        draft = workspace / "new"
        draft.mkdir()
        yield draft
        if path.exists():
            _exchange(sorted(draft.iterdir(), key=lambda entry: entry.name == marker), path, workspace)
        else:
            draft.rename(path)


def _exchange(entries: list[Path], folder: Path, workspace: Path) -> None:
    """Moves the entries into the folder, or if that is interrupted, puts back what they replaced."""
    try:
        for entry in entries:
            with suppress(FileNotFoundError):
                (folder / entry.name).rename(workspace / f"old-{entry.name}")
            entry.rename(folder / entry.name)
    except BaseException:
        for entry in entries:
            if not entry.exists():
                (folder / entry.name).rename(entry)
            with suppress(FileNotFoundError):
                (workspace / f"old-{entry.name}").rename(folder / entry.name)
        raise


def require_replaceable(path: Path, marker: str) -> None:
    """Lets long work fail before it starts."""
    if path.resolve() == Path.cwd().resolve():
        raise BadInput("The output cannot be the current folder. Name a new folder.")
    if path.exists() and not (path.is_dir() and ((path / marker).exists() or not any(path.iterdir()))):
        raise BadInput(f"{path} exists and is not an earlier output of this command. Choose another name.")


def require_apart(output: Location | None, *inputs: Location | None) -> None:
    """Refuses an output that is one of the inputs, by any name or link, or among a model's own files."""
    if output is None:
        return
    path = Path(output).resolve()
    for given in map(Path, filter(None, inputs)):
        if path == given.resolve() or (path.is_file() and given.exists() and path.samefile(given)):
            raise BadInput(f"Writing {output} would replace {given}, which is needed. Choose another name.")
    for place in (path, *path.parents):
        if place.name in MODEL_FILES and (place.parent / MODEL_FILES[0]).is_file():
            raise BadInput(f"{output} is among the files of the model {place.parent}. Choose another name.")


@contextmanager
def _workspace(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".edgethermo-") as folder:
        yield Path(folder)
