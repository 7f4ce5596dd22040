"""A power cut leaves what the disk held at that moment: here, a copy of a loop-mounted ext4 image.

Killing a process proves nothing, since the kernel still writes out whatever it was given.
"""

import os
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import pytest

from edgethermo_runtime import EdgethermoError, disk
from edgethermo_runtime.agent.storage.store import StateStore
from edgethermo_runtime.root import Root
from edgethermo_runtime.runners import open_runner
from edgethermo_runtime.runners.selftest import golden_parity
from edgethermo_runtime.stepping.stream import SavedState

STEPS = {
    "open",
    "write",
    "flush",
    "close",
    "fchmod",
    "fsync",
    "fdatasync",
    "mkdir",
    "replace",
    "rename",
    "unlink",
}
# The journal commits only when asked, and ext4 does not make up for a rename without an fsync.
UNFORGIVING = "loop,commit=600,noauto_da_alloc"


@contextmanager
def mounted(image):
    folder = image.with_suffix(".mount")
    folder.mkdir(exist_ok=True)
    if subprocess.run(["mount", "-o", UNFORGIVING, image, folder], capture_output=True).returncode:
        if image.name == "cut.img":
            pytest.fail("the file system does not survive the cut")
        pytest.skip("mounting a loop device needs root")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
        folder.rmdir()


class Disk:
    def __init__(self, image, folder):
        self.image, self.folder = image, folder

    def outcomes(self, action, observe, eager_journal):
        """What `observe` finds after a cut at each file-system step of `action`, in order, and at its end.

        An eager journal commits names and sizes at every step, ahead of the data, as another program's
        fsync makes it do.
        """
        subprocess.run(["sync", "--file-system", self.folder], check=True)
        images, listings = [], [{}]

        def cut():
            if eager_journal:
                with open(self.folder / "neighbour", "ab", buffering=0) as neighbour:
                    os.fchmod(neighbour.fileno(), 0o600)
                    os.fsync(neighbour.fileno())
            images.append(self.image.read_bytes())

        def after_call(frame, event, function):
            if event == "c_return" and function.__name__ in STEPS:
                listings.append({path: path.stat().st_size for path in self.folder.rglob("*")})
                if function in (os.fsync, os.fdatasync) or listings[-1] != listings[-2]:
                    cut()

        cut()
        sys.setprofile(after_call)
        try:
            action(self.folder)
        finally:
            sys.setprofile(None)
        cut()
        return [self._after_reboot(content, observe) for content in dict.fromkeys(images)]

    def _after_reboot(self, content, observe):
        copy = self.image.with_name("cut.img")
        copy.unlink(missing_ok=True)
        copy.write_bytes(content)
        with mounted(copy) as folder:
            try:
                return observe(folder)
            except EdgethermoError:
                return "broken"


@pytest.fixture
def flash(tmp_path, installed, keys):
    image = tmp_path / "flash.img"
    options = ["-q", "-b", "1024", "-m", "0", "-O", "has_journal", "-E", "lazy_itable_init=0"]
    subprocess.run([installed("mkfs.ext4"), *options, image, "3M"], check=True, capture_output=True)
    with mounted(image) as folder:
        (folder / "allowed_signers").write_text(keys.signers)
        yield Disk(image, folder)


def working_releases(folder):
    root, numbers = Root(folder), []
    for slot in filter(None, root.slots()[:2]):
        bundle = root.open(slot)
        assert golden_parity(bundle, open_runner(bundle)).passed
        numbers.append(bundle.manifest.release)
    return numbers


def saved_state(folder):
    with closing(StateStore(folder)) as store:
        return "broken" if store.damaged else store.assets[""].saved.state[:3]


def write_state(folder, word):
    with closing(StateStore(folder)) as store:
        store.assets[""].progress.bundle = "one"
        store.commit([], [""])
        store.checkpoint({"": SavedState("", "", None, {}, word * 2000)})


def assert_old_then_new(outcomes, old, new):
    assert (outcomes[0], outcomes[-1]) == (old, new)
    assert outcomes == [old] * outcomes.count(old) + [new] * outcomes.count(new)


@pytest.mark.parametrize("eager_journal", [False, True])
def test_a_cut_at_any_step_leaves_the_old_or_the_new(flash, releases, eager_journal):
    def check(action, observe, old, new):
        assert_old_then_new(flash.outcomes(action, observe, eager_journal), old, new)

    check(lambda folder: Root(folder).install(releases[1]), working_releases, [], [1])
    Root(flash.folder).install(releases[2])
    check(lambda folder: Root(folder).install(releases[3]), working_releases, [2, 1], [3, 2])
    check(lambda folder: Root(folder).rollback(), working_releases, [3, 2], [2])
    write_state(flash.folder, b"1st")
    write_state(flash.folder, b"old")
    check(lambda folder: write_state(folder, b"new"), saved_state, b"old", b"new")


def test_a_tick_that_the_agent_has_committed_survives_a_cut(flash):
    def last_step(folder):
        with closing(StateStore(folder)) as recovered:
            return "broken" if recovered.damaged else recovered.assets[""].progress.step

    def commit(step):
        store.assets[""].progress.step = step
        store.commit([], [""])

    with closing(StateStore(flash.folder)) as store:
        commit(1)
        assert_old_then_new(flash.outcomes(lambda _: commit(2), last_step, False), 1, 2)


def test_the_cuts_catch_a_file_that_is_not_synced(flash, releases, monkeypatch):
    def commit_without_fsync(file, path):
        file.flush()
        os.replace(file.name, path)
        disk.sync_folder(path.parent)

    Root(flash.folder).install(releases[1])
    write_state(flash.folder, b"old")
    monkeypatch.setattr(disk, "commit", commit_without_fsync)
    assert "broken" in flash.outcomes(lambda at: Root(at).install(releases[2]), working_releases, False)
    assert "broken" in flash.outcomes(lambda at: write_state(at, b"new"), saved_state, False)


def test_the_cuts_catch_a_folder_that_is_not_synced(flash, releases, monkeypatch):
    Root(flash.folder).install(releases[1])
    monkeypatch.setattr(disk, "sync_folder", lambda path: None)
    assert flash.outcomes(lambda at: Root(at).install(releases[2]), working_releases, False)[-1] == [1]


def test_a_full_disk_loses_nothing_and_an_install_works_once_there_is_room(flash, releases, device):
    root, filler = Root(flash.folder), flash.folder / "filler"
    root.install(releases[1])
    root.install(releases[2])
    with filler.open("wb") as file, suppress(OSError):
        while True:
            os.posix_fallocate(file.fileno(), filler.stat().st_size, 1024)
    files = sorted(root.releases.iterdir())
    assert "No space left" in device("--root", flash.folder, "install", releases[3], status=2).err
    assert sorted(root.releases.iterdir()) == files
    # Room for the bundle, give or take a block, so that the disk fills at each later write in turn.
    os.truncate(filler, filler.stat().st_size - releases[3].stat().st_size)
    while root.slots().current.release == 2:
        assert working_releases(flash.folder) == [2, 1]
        os.truncate(filler, filler.stat().st_size - 1024)
        with suppress(EdgethermoError):
            root.install(releases[3])
    assert working_releases(flash.folder) == [3, 2]
