"""Every verb of every command prints one JSON document under --json, whatever happens."""

import json
import sys

import pytest
import typer.main

from edgethermo import cli as whole
from edgethermo_export import cli as light
from edgethermo_runtime import cli as device

VERBS = {
    whole: typer.main.get_command(whole.app).commands,
    light: typer.main.get_command(light.app).commands,
    device: device._parser()._subparsers._group_actions[0].choices,
}
# For each verb, arguments that pass the parser and then fail.
BAD = {
    "demo": "-o file",
    "simulate": "toaster",
    "inspect": "none.csv",
    "train": "none.csv --predict oil -o model",
    "import": "none.onnx --input a --predict b -o model",
    "evaluate": "none none.csv",
    "run": "none none.csv -o out.csv",
    "what-if": "none none.csv",
    "targets": "toaster",
    "export": "none -o none.etb",
    "verify": "none.etb",
    "bench": "none.etb",
    **dict.fromkeys(("fleet", "deploy", "collect", "review"), "none.toml"),
}


@pytest.fixture
def ask(monkeypatch, capsys, tmp_path):
    """The document and the exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)

    def run(command, words):
        monkeypatch.setattr(sys, "argv", ["command", *words.split()])
        try:
            command.main()
            status = 0
        except SystemExit as stop:
            status = stop.code
        printed, said = capsys.readouterr()
        if "--json" not in words:
            return printed, status
        document = json.loads(printed, parse_constant=pytest.fail)
        assert status == 0 or document["error"]["message"][:20] in said
        return document, status

    return run


@pytest.mark.parametrize("command", VERBS, ids=lambda command: command.__name__)
def test_a_wrong_option_is_a_document(command, ask):
    for verb in VERBS[command]:
        document, status = ask(command, f"{verb} --json --no-such-option")
        assert status == document["error"]["exit_status"] == 2
        assert "--json" in ask(command, f"{verb} --help")[0]


@pytest.mark.parametrize("verb", VERBS[whole])
def test_bad_input_is_a_document_with_the_same_status(verb, ask, tmp_path):
    (tmp_path / "file").touch()
    assert ask(whole, f"{verb} {BAD[verb]}") == ("", 2)
    document, status = ask(whole, f"{verb} {BAD[verb]} --json")
    assert status == document["error"]["exit_status"] == 2


def test_the_light_command_has_the_same_options():
    for name, verb in VERBS[light].items():
        assert [option.opts for option in verb.params] == [each.opts for each in VERBS[whole][name].params]


def test_a_job_from_start_to_end_in_documents(ask, monkeypatch, tmp_path):
    def answer(words, command=whole):
        document, status = ask(command, f"{words} --json")
        assert (status, document.get("error")) == (0, None)
        return document

    assert answer("simulate transformer -o h.csv --days 20")["files"] == [{"path": "h.csv", "rows": 480}]
    assert answer("inspect h.csv")["kind"] == "data"
    trained = answer("train h.csv --predict top_oil --load load --model linear --limit 95 -o model")
    assert trained == {"path": "model", **json.loads((tmp_path / "model/metrics.json").read_text())}
    assert answer("what-if model h.csv --load 1.2 --for 2h")["peaks"]["top_oil"] > 0
    assert {"host", "cortex-m4f"} < {target["name"] for target in answer("targets", light)["targets"]}
    assert answer("targets cortex-m4f", light)["flash"] == 1 << 20
    assert answer("export model -o oil.etb", light)["flash_bytes"] > 0
    assert answer("verify oil.etb", light)["passed"] is True
    ran = answer("run oil.etb h.csv -o out.csv")

    with (tmp_path / "h.csv").open("a") as file:
        file.write("no time,1,2,3\n")
    with (tmp_path / "h.csv").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        piped, status = ask(device, "run oil.etb --json")
    assert status == piped["error"]["exit_status"] == 2
    assert (len(piped["rows"]), list(piped["rows"][0])) == (ran["rows"], ran["columns"])
    for (name, value), cell in zip(
        piped["rows"][-1].items(), (tmp_path / "out.csv").read_text().splitlines()[-1].split(","), strict=True
    ):
        assert value == (cell if isinstance(value, str) else float(cell) if cell else None), name

    (tmp_path / "root").mkdir()
    (tmp_path / "root/allowed_signers").touch()
    assert answer("--root root status", device)["release"] is None
    assert answer("--root root record", device) == {"messages": []}
    assert ask(device, "--root root rollback --json")[0]["error"]["exit_status"] in (1, 2)
