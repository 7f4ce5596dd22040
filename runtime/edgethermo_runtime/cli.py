"""The `edgethermo-device` command. The agent is imported on use, to keep `run` quick and small."""

import argparse
import io
import json
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import cast

from edgethermo_runtime import DEFAULT_ROOT, load
from edgethermo_runtime.errors import BadInput, EdgethermoError
from edgethermo_runtime.root import Root
from edgethermo_runtime.snapshot import kept_in
from edgethermo_runtime.stepping.piping import Pipe
from edgethermo_runtime.version import __version__

INTERRUPTED, PIPE_CLOSED = 130, 141


def run(options: argparse.Namespace) -> None:
    stream = load(options.bundle, dict(options.set))
    _note(stream.runner.notice)
    with kept_in(options.state, stream, _note) if options.state else nullcontext():
        Pipe(stream, sys.stdout.buffer, _note).run(
            cast(io.BufferedIOBase, sys.stdin.buffer), "Standard input"
        )


def install(options: argparse.Namespace) -> None:
    slot, notice = Root(options.root).install(Path(options.bundle), options.allow_downgrade)
    _note(notice)
    print(f"Installed release {slot.release}, signed by {slot.signer}.")


def set_up(options: argparse.Namespace) -> None:
    from edgethermo_runtime import installer

    print(*installer.set_up(Path(options.folder), options.root, options.allow_downgrade), sep="\n")


def rollback(options: argparse.Namespace) -> None:
    print(f"Rolled back to release {Root(options.root).rollback().release}.")


def status(options: argparse.Namespace) -> None:
    facts = Root(options.root).status()
    if options.json:
        print(json.dumps(facts))
    elif facts["release"] is None:
        print("No release is installed.")
    else:
        for name, value in facts.items():
            if value is not None:
                print(f"{name.replace('_', ' '):18}{', '.join(value) if isinstance(value, list) else value}")


def bench(options: argparse.Namespace) -> None:
    from edgethermo_runtime.runners.latency import measure

    stream = load(options.bundle or Root(options.root).open_current().path)
    _note(stream.runner.notice)
    latency = measure(stream.runner, stream.bundle.golden()[0], options.seconds)
    if options.json:
        print(json.dumps({**latency._asdict(), "backend": stream.runner.backend}))
    else:
        print(
            f"Per step: min {latency.min_us:.3f} us, median {latency.median_us:.3f} us, "
            f"p99 {latency.p99_us:.3f} us ({stream.runner.backend}, "
            f"{latency.batches} batches of {latency.batch_ticks} ticks)"
        )


def serve(options: argparse.Namespace) -> None:
    from edgethermo_runtime.agent import service

    service.serve(options.root, Path(options.site))


def probe(options: argparse.Namespace) -> None:
    from edgethermo_runtime.agent import probing

    probing.probe(Path(options.site))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "edgethermo-device", description="Installs and runs bundles on a device."
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument(
        "--root", type=Path, default=DEFAULT_ROOT, metavar="DIR", help="device folder (%(default)s)"
    )
    verbs = parser.add_subparsers(required=True, metavar="COMMAND")

    def verb(action: Callable[[argparse.Namespace], None], text: str) -> Callable[..., object]:
        name = action.__name__.replace("_", "-")
        added = verbs.add_parser(name, help=text, description=text)
        added.set_defaults(action=action)
        return added.add_argument

    add = verb(run, "read a CSV of samples on standard input, and write outputs on standard output")
    add("bundle", metavar="BUNDLE", help="the bundle to run; it needs no signature")
    add("--set", action="append", default=[], type=_setting, metavar="NAME=VALUE", help="change a setting")
    add("--state", metavar="FILE", help="go on from the state in this file, and save it there at the end")
    add = verb(install, "check a signed bundle and make it the current release")
    add("bundle", metavar="BUNDLE", help="a bundle signed by a key in DIR/allowed_signers")
    add("--allow-downgrade", action="store_true", help="accept a release older than the installed one")
    add = verb(set_up, "install everything in a folder from `edgethermo deploy --folder`")
    add("folder", metavar="FOLDER", help="the folder, such as a USB stick")
    add("--allow-downgrade", action="store_true", help="accept a release older than the installed one")
    verb(rollback, "return to the previous release")
    add = verb(status, "show the installed release")
    add("--json", action="store_true", help="print JSON")
    add = verb(bench, "time a step on this machine")
    add("bundle", nargs="?", metavar="BUNDLE", help="default: the installed release")
    add("--seconds", type=_seconds, default=1.0, help="how long to measure (%(default)s)")
    add("--json", action="store_true", help="print JSON")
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


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(text)


def _note(message: str | None) -> None:
    if message:
        print(message, file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    try:
        options.action(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Python would try the flush again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(PIPE_CLOSED)
    except EdgethermoError as error:
        _note(f"Error: {error}")
        sys.exit(error.exit_status)
    except OSError as error:
        _note(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}.")
        sys.exit(BadInput.exit_status)
