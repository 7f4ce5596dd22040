"""A fleet in one process, on a clock that the test moves, with a small real disk for each gateway.

`deploy`, `collect`, the installer, the agent and its record are the real ones. Stand-ins are the shell that
ssh would reach, the agent's threads, and the child process that tests a release. A release counts one hour
of life for each tick with a reading.
"""

import io
import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import zipfile
from collections import Counter
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import edgethermo
import edgethermo_runtime.root
from edgethermo.fleet.deploy import assets, installers, rollout
from edgethermo.fleet.gateways.gateway import Gateway
from edgethermo_runtime import CheckFailed, cli
from edgethermo_runtime.agent import service, updater, uptime
from edgethermo_runtime.agent.sampling import Reading
from edgethermo_runtime.agent.section import read_toml
from edgethermo_runtime.agent.status import Status
from edgethermo_runtime.install import runtime
from edgethermo_runtime.root import Root

HOUR = 3600
SITE = 'zone = "UTC"\nrecord.megabytes = 0.1\nmodbus.relay.host = "127.0.0.1"\n'
OIL = 'channels.oil = { modbus = "relay", register = 0, type = "int16" }\n'


class Box:
    """A gateway. `assets` has the name that each of its assets has now, by the name that it had first."""

    def __init__(self, world, host):
        self.world, self.host, self.assets = world, host, {}
        self.disk = world.folder / host
        self.root, self.agent, self.is_blind = self.disk / "root", None, False
        self.dead = set()
        """The assets whose own sensor gives nothing."""
        self.disk.mkdir()
        if subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=6m", "tmpfs", self.disk], capture_output=True
        ).returncode:
            pytest.skip("mounting a small disk needs root")
        world.callback(subprocess.run, ["umount", "--lazy", self.disk], check=True)
        world.callback(self.kill)

    def device(self, *words):
        """What `edgethermo-device` prints."""
        printed, errors = io.TextIOWrapper(io.BytesIO()), io.StringIO()
        try:
            with redirect_stdout(printed), redirect_stderr(errors):
                cli.main([f"--root={self.root}", *map(str, words)])
        except SystemExit:
            raise CheckFailed(errors.getvalue().strip().removeprefix("Error: ")) from None
        return printed.detach().getvalue()

    def start(self):
        if not self.agent and (self.root / "site.toml").exists():
            seen = service.Deployed.at(self.root)
            setup = service.Setup(read_toml(self.root / "site.toml"), seen.mark)
            self.agent = service.Service(self.root, setup, seen, SimpleNamespace(stop=False))
            self.world.watch(self, self.agent._hub)
            self.attend()

    def kill(self):
        if self.agent:
            self.agent._hub.store.close()
        self.agent = None

    def attend(self):
        """Lets the agent notice what has changed."""
        for _ in range(3 if self.agent else 0):
            self.agent._look_at = 0
            self.agent._look_around(uptime.read_clocks())
            if self.agent._is_over:
                self.agent._hub.checkpoint(uptime.read_clocks())
                self.kill()
                return self.start()

    def read(self, oil):
        if self.agent:
            hub, now = self.agent._hub, uptime.read_clocks()
            seeing = [
                asset for asset in hub.assets.values() if not self.is_blind and asset.name not in self.dead
            ]
            sources = {source for asset in seeing for source in asset.site.sources.values()}
            hub.advance([Reading(source, oil, now.uptime) for source in sources], now)

    def fill(self):
        with (self.disk / "filler").open("ab", buffering=0) as file, suppress(OSError):
            os.posix_fallocate(
                file.fileno(), os.fstat(file.fileno()).st_size, shutil.disk_usage(self.disk).free
            )

    def free(self):
        (self.disk / "filler").unlink(missing_ok=True)

    def back_up(self):
        return shutil.copytree(self.root, self.world.folder / f"backup-{next(self.world.numbers)}")

    def replace(self, backup=None):
        """With an empty gateway, or with what a backup holds."""
        self.kill()
        self.free()
        shutil.rmtree(self.root, ignore_errors=True)
        if backup:
            shutil.copytree(backup, self.root)
            self.start()

    def stick(self, *options):
        self.device(
            "record", "--folder", folder := self.world.folder / f"stick-{next(self.world.numbers)}", *options
        )
        return folder

    def status(self, name):
        return Status(self.root / "state").of(Root(self.root).choose(name))


class World(ExitStack):
    def __init__(self, folder, factory):
        super().__init__()
        self.folder, self.factory, self.fleet = folder, factory, folder / "fleet.toml"
        self.boxes, self.names, self.numbers = {}, {}, itertools.count(1)
        self.release, self.seconds, self.keys = 1, 1_717_372_801.0, {}

    def __enter__(self):
        patch = self.enter_context(pytest.MonkeyPatch.context())
        clock = SimpleNamespace(
            time=lambda: self.seconds, clock_gettime=lambda _: self.seconds, CLOCK_BOOTTIME=0
        )
        patch.setattr(uptime, "time", clock)
        patch.setattr(Gateway, "stream", lambda *given: self._shell(*given))
        patch.setattr(rollout, "POLL_S", 0)
        patch.setattr(assets, "note", lambda _: None)
        patch.setattr(installers, "build_zipapp", lambda: b"a runtime")
        patch.setattr(runtime, "_compiled", bytes)
        at_once = SimpleNamespace(put=lambda job: job[0].set_result(job[1]()))
        patch.setattr(updater, "_jobs", lambda: at_once)
        for module in updater, edgethermo_runtime.root:
            patch.setattr(module, "require_self_test", lambda *_, **__: None)
        return self

    def watch(self, box, hub):
        """Called for each agent that starts."""

    def add(self, name, host):
        box = self.boxes.get(host) or self.boxes.setdefault(host, Box(self, host))
        box.assets[name], self.names[name] = name, [name]
        return box

    def rename(self, first, name):
        self.names[first].insert(0, name)
        self.box_of(first).assets[first] = name

    def box_of(self, first):
        return next(box for box in self.boxes.values() if first in box.assets)

    def build(self):
        """The fleet's file, its site files, and the bundles as `edgethermo fleet` would leave them."""
        text = f'sign = "{self.factory.key}"\n[defaults]\npatience = "20ms"\nhistory = "none.csv"\n'
        for host, box in self.boxes.items():
            tables = [f"[assets.{name}]\n{OIL}" for name in box.assets.values()] * (len(box.assets) > 1)
            (self.folder / f"{host}.toml").write_text(SITE + ("".join(tables) or OIL))
            for first, name in box.assets.items():
                text += f'[assets.{name}]\nhost = "{host}"\nroot = "{box.root}"\nsite = "{host}.toml"\n'
                text += f"formerly = {json.dumps(self.names[first][1:])}\n{self.keys.get(first, '')}\n"
                (own := self.folder / "fleet-bundles" / name / "model").mkdir(parents=True, exist_ok=True)
                shutil.copy(self.factory.release(self.release, asset=name), own.with_name(f"{name}.etb"))
        self.fleet.write_text(text)

    def deploy(self, **options):
        self.build()
        return self.again(**options)

    def again(self, **options):
        """Deploys the files as they are, and starts any agent that is not running."""
        done = edgethermo.deploy_fleet(self.fleet, jobs=1, **options)
        for box in self.boxes.values():
            box.start()
        return {outcome.asset: outcome for outcome in done.outcomes}

    def collect(self, folder=None):
        return {o.asset: o for o in edgethermo.collect(self.fleet, folder=folder, jobs=1).outcomes}

    def hours(self, *oils):
        for oil in oils:
            self.seconds += HOUR / 2
            for box in self.boxes.values():
                box.read(float(oil))
            self.seconds += HOUR / 2
            for box in self.boxes.values():
                if box.agent:
                    box.agent._hub.advance([], uptime.read_clocks())
                    box.attend()

    def table(self, name, table="results"):
        paths = sorted((self.folder / "fleet-collected" / name / table).glob("*.parquet"))
        return pd.concat(map(pd.read_parquet, paths)) if paths else pd.DataFrame()

    @contextmanager
    def _shell(self, gateway, script, timeout_s, given=b""):
        box = self.boxes[gateway.host]
        box.attend()
        if (box.root / "undo.json").exists():
            box.read(50.0)
        box.attend()
        if given:
            with zipfile.ZipFile(io.BytesIO(given)) as archive:
                archive.extractall(here := self.folder / f"installer-{next(self.numbers)}")
            words = ["set-up", here, *shlex.split(script.partition('set-up "$here"')[2])]
            # Over ssh it is the installer's own runtime that runs.
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(
                    "edgethermo_runtime.install.installer.__file__",
                    str(Path(here, installers.contents.RUNTIME, "x")),
                )
                printed = box.device(*words)
        elif " survey" in script and not (box.root / "edgethermo-device").exists():
            printed = b"{}"
        else:
            printed = box.device(*shlex.split(re.search(r'"\$device" --root=\S+ ([^;]*)', script)[1]))
        box.attend()
        yield io.BytesIO(printed)


def numbers_in(outcomes, words):
    """The counts that the outcomes' messages give before these words, by asset."""
    return Counter(
        {
            name: int(found[1].replace(",", ""))
            for name, o in outcomes.items()
            if (found := re.search(rf"([\d,]+) {words}", o.message))
        }
    )
