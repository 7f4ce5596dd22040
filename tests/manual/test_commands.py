"""Runs the manual's commands as they stand on its pages, on a short simulated history."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main
from typer.testing import CliRunner

import edgethermo
from edgethermo.cli import app
from edgethermo.models.nets.architectures import Lstm
from edgethermo.models.nets.export import to_onnx

ROOT = Path(__file__).parents[2]
PAGES = {
    page.name: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
RUN = re.compile(r"edgethermo|mkdir|echo|cd |cc |arm-none|qemu|unzip|native/")
# These need a gateway, a broker or a cluster, or take long. Their own tests provide that, so here only
# their options are checked.
ELSEWHERE = re.compile(
    r"edgethermo (deploy|fleet|collect|review|demo)|.* (serve|probe) "
    r"|.*(stacked-forest|relay[-/]|\bcell\b)"
)


def blocks(page, language):
    return [
        text for kind, text in re.findall(r"```(\w*)\n(.*?)```", PAGES[page], re.DOTALL) if kind in language
    ]


def commands(page):
    lines = "".join(blocks(page, ("sh", ""))).replace("\\\n", " ").splitlines()
    lines += re.findall(r"^\$ (.*)", "".join(blocks(page, ("console",))), re.MULTILINE)
    return [line for line in lines if RUN.match(line) and "DATA..." not in line]


@pytest.fixture(scope="module")
def given(tmp_path_factory, installed):
    """What the pages take for granted."""
    folder = tmp_path_factory.mktemp("given")
    history = folder / "history.csv"
    edgethermo.simulate("transformer", history, days=20)
    edgethermo.train(history, predict="top_oil", model="linear", output=folder / "model")
    subprocess.run(
        [installed("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", folder / "release-key"], check=True
    )
    edgethermo.export(folder / "model", folder / "oil.etb", sign=folder / "release-key")
    edgethermo.export(folder / "model", folder / "released/oil.etb", target="aarch64")
    (folder / "logs").mkdir()
    for copy in ("samples.csv", "june.csv", "logs/2024.csv"):
        shutil.copy(history, folder / copy)
    (folder / "net.onnx").write_bytes(to_onnx(Lstm(2, 1, (4,)), 6, 2).SerializeToString())
    return folder


# extending.md has a test of its own.
@pytest.mark.parametrize(
    "page", [page for page in sorted(PAGES) if commands(page) and page != "extending.md"]
)
def test_a_pages_commands_work(page, given, tmp_path, monkeypatch, installed):
    for program in ("qemu-aarch64", "qemu-system-arm", "arm-none-eabi-gcc", "cc", "unzip"):
        installed(program)
    monkeypatch.chdir(shutil.copytree(given, tmp_path / "work"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("BUILD_NUMBER", "7")
    monkeypatch.setenv("SIGNING_KEY", "release-key")
    for command in commands(page):
        # test_packaging.py shows that the light command's verbs are these.
        command = command.replace("edgethermo-export ", "edgethermo ")
        program, *arguments = shlex.split(command, comments=True)
        if ELSEWHERE.match(command):
            if program == "edgethermo":
                group = typer.main.get_command(app)
                known = {name for option in group.commands[arguments[0]].params for name in option.opts}
                assert {word for word in arguments if word.startswith("-")} <= known, command
        elif program == "cd":
            monkeypatch.chdir(*arguments)
        elif program == "edgethermo" and not re.search(r"[$<>*]", command):
            # `auto` takes four times as long, so only two pages train it.
            if (
                arguments[0] == "train"
                and "--model" not in arguments
                and page not in ("tutorial.md", "sensorless.md")
            ):
                arguments += ["--model", "linear"]
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert result.exit_code == 0, (command, result.output)
        else:
            result = subprocess.run(
                command, shell=True, capture_output=True, text=True, stdin=subprocess.DEVNULL
            )
            assert result.returncode == 0, (command, result.stderr)


def test_links_between_pages_lead_somewhere():
    for page, text in PAGES.items():
        folder = ROOT if page == "README.md" else ROOT / "docs"
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = folder / (file or page)
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", PAGES[target.name], re.MULTILINE)
                assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}, (
                    page,
                    anchor,
                )


def test_the_readme_lists_every_page_and_the_reference_every_function():
    assert not [page for page in PAGES if page != "README.md" and f"docs/{page}" not in PAGES["README.md"]]
    assert not [
        name
        for name in edgethermo.__all__
        if not getattr(edgethermo, name) or f"`{name}" not in PAGES["api.md"]
    ]
