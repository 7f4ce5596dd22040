"""The `edgethermo-device` command. The agent is imported on use, to keep `run` quick and small."""

import argparse
import io
import json
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Any, NoReturn, cast

from edgethermo_runtime import DEFAULT_ROOT, load
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.document import Document
from edgethermo_runtime.errors import BadInput, EdgethermoError, Failure
from edgethermo_runtime.root import Root
from edgethermo_runtime.snapshot import kept_in
from edgethermo_runtime.stepping.piping import JsonPipe, Pipe
from edgethermo_runtime.stepping.plan import read_plan
from edgethermo_runtime.version import __version__

INTERRUPTED, PIPE_CLOSED = 130, 141


def run(options: argparse.Namespace) -> None:
    stream = load(options.bundle, dict(options.set))
    _note(stream.runner.notice)
    with kept_in(options.state, stream, _note) if options.state else nullcontext():
        if options.plan:
            stream.set_plan(read_plan(options.plan, stream.interface))
        if options.life_used is not None:
            stream.set_life_used(options.life_used)
        pipe = (
            JsonPipe(stream, options.document, _note)
            if options.json
            else Pipe(stream, sys.stdout.buffer, _note)
        )
        pipe.run(cast(io.BufferedIOBase, sys.stdin.buffer), "Standard input")


def install(options: argparse.Namespace) -> None:
    root = Root(options.root).place_for(Bundle(options.bundle), options.asset)
    slot, notice = root.install(
        Path(options.bundle), options.allow_downgrade, options.allow_other_asset, options.formerly
    )
    _note(notice)
    text = f"Installed release {slot.release}, signed by {slot.signer}."
    _answer(options, text, {"release": slot.release, "signer": slot.signer})


def set_up(options: argparse.Namespace) -> None:
    from edgethermo_runtime.install import installer

    choices = installer.InstallOptions(*(vars(options)[key] for key in installer.InstallOptions._fields))
    done = list(installer.set_up(Path(options.folder), options.root, choices))
    _answer(options, "\n".join(done), {"done": done})


def end_trial(options: argparse.Namespace) -> None:
    with (root := Root(options.root)).locked():
        (root.undo if options.outcome == "undo" else root.keep)()
    options.document.content = {"outcome": options.outcome}


def rollback(options: argparse.Namespace) -> None:
    release = _chosen(options).rollback().release
    _answer(options, f"Rolled back to release {release}.", {"release": release})


def status(options: argparse.Namespace) -> None:
    from edgethermo_runtime.agent.status import Status

    root = Root(options.root)
    agent, assets = Status(_state(options)), dict[str, dict[str, Any]]()
    if root.has_many and not options.asset:
        assets = agent.of_each(root)
        document = {
            "healthy": bool(assets) and all(facts["healthy"] for facts in assets.values()),
            "assets": assets,
        }
    else:
        document = assets[""] = agent.of(_chosen(options))
    _answer(options, "\n\n".join(map(_described, assets.values())) or "No release is installed.", document)


def survey(options: argparse.Namespace) -> None:
    from edgethermo_runtime.agent.status import Status

    found = Status(_state(options)).survey(Root(options.root))
    _answer(options, json.dumps(found), found)


def record(options: argparse.Namespace) -> None:
    from edgethermo_runtime.agent.status import Status
    from edgethermo_runtime.agent.storage import transfer

    if options.json and options.packed and not options.folder:
        raise BadInput("A packed record is not JSON. Leave out --packed, or add --folder.")
    root, agent = Root(options.root), Status(_state(options))
    stored, usual = agent.record(), dict(options.after).get("", 0)
    origins = [agent.progress(_chosen(options)).origin] if options.asset else stored.keys
    after = dict.fromkeys(origins, usual)
    for name, number in options.after:
        if (
            name
            and (origin := name if name in stored.keys else agent.progress(root.choose(name)).origin) in after
        ):
            after[origin] = number
    found = agent.survey(root) if options.folder or options.packed else {"lineages": []}
    found["lineages"] = [each for each in found["lineages"] if each["origin"] in after]
    if options.folder:
        path = transfer.write_file(stored, after, found, options.folder, options.packed)
        _answer(options, f"Wrote {path}.", {"path": path})
    elif options.json:
        options.document.extend(
            "messages", (line.decode().rstrip() for line in transfer.lines(stored, after))
        )
    else:
        content = transfer.packed(stored, after, found) if options.packed else transfer.lines(stored, after)
        sys.stdout.buffer.writelines(content)
    for path in sorted(stored.damaged):
        _note(f"{path} is damaged, so some sequence numbers are missing.")


def life_used(options: argparse.Namespace) -> None:
    from edgethermo_runtime.agent.status import set_life_used

    if applied := set_life_used(_chosen(options), options.hours, options.reason):
        text = f"Life used is now {options.hours:g} h."
    else:
        text = f"The agent will set life used to {options.hours:g} h when it next runs this asset."
    _answer(options, text, {"hours": options.hours, "applied": applied})


def bench(options: argparse.Namespace) -> None:
    from edgethermo_runtime.runners.latency import measure

    stream = load(options.bundle or _chosen(options).open_current().path)
    _note(stream.runner.notice)
    latency = measure(stream.runner, stream.bundle.golden()[0], options.seconds)
    text = (
        f"Per step: min {latency.min_us:.3f} us, median {latency.median_us:.3f} us, "
        f"p99 {latency.p99_us:.3f} us ({stream.runner.backend}, "
        f"{latency.batches} batches of {latency.batch_ticks} ticks)"
    )
    _answer(options, text, {**latency._asdict(), "backend": stream.runner.backend})


def serve(options: argparse.Namespace) -> None:
    from edgethermo_runtime.agent import service

    service.serve(options.root, Path(options.site))


def probe(options: argparse.Namespace) -> None:
    from edgethermo_runtime.agent import probing
    from edgethermo_runtime.root import libraries

    libraries.use(options.root)
    options.document.content = {"channels": (channels := list[dict[str, Any]]())}
    probing.probe(Path(options.site), channels.append, options.root)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        raise BadInput(message)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser("edgethermo-device", description="Installs and runs bundles on a device.")
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument(
        "--root", type=Path, default=DEFAULT_ROOT, metavar="DIR", help="device folder (%(default)s)"
    )
    verbs = parser.add_subparsers(required=True, metavar="COMMAND")

    def verb(action: Callable[[argparse.Namespace], None], text: str) -> Callable[..., object]:
        name = action.__name__.replace("_", "-")
        added = verbs.add_parser(name, help=text, description=text)
        added.set_defaults(action=action)
        added.add_argument("--json", action="store_true", help="print one JSON document, even on failure")
        if action not in (run, serve, probe, survey, end_trial):
            added.add_argument("--asset", metavar="NAME", help="which asset, in a root that holds many")
        if action in (status, record, survey):
            added.add_argument("--replay", action="store_true", help="of the agent that replays history")
        if action in (install, set_up):
            added.add_argument("--allow-downgrade", action="store_true", help="accept an older release")
            added.add_argument(
                "--allow-other-asset", action="store_true", help="accept another asset's bundle"
            )
            added.add_argument(
                "--formerly", action="append", default=[], metavar="NAME", help="the asset's earlier name"
            )
        return added.add_argument

    add = verb(run, "read a CSV of samples on standard input, and write outputs on standard output")
    add("bundle", metavar="BUNDLE", help="the bundle to run; it needs no signature")
    add("--set", action="append", default=[], type=_setting, metavar="NAME=VALUE", help="change a setting")
    add("--state", metavar="FILE", help="go on from the state in this file, and save it there at the end")
    add("--plan", type=Path, metavar="FILE", help="CSV with times and the planned columns' values")
    add("--life-used", type=float, metavar="HOURS", help="start from this much life used")
    add = verb(install, "check a signed bundle and make it the current release")
    add("bundle", metavar="BUNDLE", help="a bundle signed by a key in DIR/allowed_signers")
    add = verb(set_up, "install everything in a folder from `edgethermo deploy --folder`")
    add("folder", metavar="FOLDER", help="the folder, such as a USB stick")
    add("--on-trial", action="store_true", help="keep what it replaces, until `end-trial`")
    add("--allow-unsigned-site", action="store_true", help="accept another site file with no signature")
    add = verb(end_trial, "keep or undo all of a set-up that is on trial, as `deploy` does")
    add("outcome", choices=("keep", "undo"))
    verb(survey, "print what `deploy` and `collect` ask of a gateway, as JSON")
    verb(rollback, "return to the previous release")
    verb(status, "show the installed release, and how the agent is doing")
    add = verb(record, "write the kept results, alarms and corrections as lines of JSON")
    add(
        "--after",
        action="append",
        default=[],
        type=_sequence,
        metavar="[NAME=]N",
        help="skip up to this number",
    )
    add("--folder", type=Path, metavar="DIR", help="write a file there, as on a USB stick")
    add("--packed", action="store_true", help="for `collect` alone, and much quicker than JSON")
    add = verb(life_used, "set or correct the life that the asset has used")
    add("hours", type=float, metavar="HOURS", help="the life used so far")
    add("--reason", metavar="TEXT", help="why, for the log and the record")
    add = verb(bench, "time a step on this machine")
    add("bundle", nargs="?", metavar="BUNDLE", help="default: the installed release")
    add("--seconds", type=_seconds, default=1.0, help="how long to measure (%(default)s)")
    add = verb(serve, "run the installed release on live readings, and publish its outputs")
    add("site", metavar="SITE.toml", help="the site's sources and destinations")
    add = verb(probe, "show raw registers beside their decodings, for commissioning")
    add("site", metavar="SITE.toml", help="the site's sources and destinations")
    return parser


def _setting(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        return name, float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=NUMBER") from None


def _sequence(text: str) -> tuple[str, int]:
    name, _, number = text.rpartition("=")
    if not number.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a sequence number")
    return name, int(number)


def _state(options: argparse.Namespace) -> Path:
    return Root(options.root).state / ("replay" if options.replay else "")


def _chosen(options: argparse.Namespace) -> Root:
    return Root(options.root).choose(options.asset)


def _described(facts: dict[str, Any]) -> str:
    def text(value: Any) -> str:
        if isinstance(value, dict):
            return " ".join(
                f"{key} {item}".removeprefix("alarm ") for key, item in value.items() if item is not None
            )
        return ", ".join(map(text, value)) if isinstance(value, list) else str(value)

    if facts.get("release", 0) is None:
        return "No release is installed."
    return "\n".join(
        f"{key.replace('_', ' '):18}{text(value)}" for key, value in facts.items() if value not in (None, [])
    )


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(text)


def _answer(options: argparse.Namespace, text: str, content: dict[str, Any]) -> None:
    options.document.content = content
    if not options.json:
        print(text)


def _note(message: str | None) -> None:
    if message:
        print(message, file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    document, as_json = Document(), "--json" in (sys.argv if arguments is None else arguments)
    try:
        options = _parser().parse_args(arguments, argparse.Namespace(document=document))
        as_json = options.json
        with warnings.catch_warnings(), redirect_stdout(sys.stderr) if as_json else nullcontext():
            warnings.showwarning = lambda message, *_: _note(str(message))
            options.action(options)
        if as_json:
            document.close()
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Python would try the flush again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(PIPE_CLOSED)
    except (EdgethermoError, OSError) as error:
        failure = Failure.of(error)
        _note(f"Error: {failure.message}")
        if as_json:
            document.close(failure)
        sys.exit(failure.exit_status)
