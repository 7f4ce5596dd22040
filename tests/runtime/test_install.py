import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest

from edgethermo_runtime import BadInput, CheckFailed
from edgethermo_runtime.bundle import manifest as names
from edgethermo_runtime.bundle.manifest import Hardware
from edgethermo_runtime.root import Root
from edgethermo_runtime.runners import selftest


@pytest.fixture
def root(tmp_path, keys):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/allowed_signers").write_text(keys.signers)
    return Root(tmp_path / "root")


@pytest.fixture
def on_device(device, root):
    return partial(device, "--root", root.folder)


def installed(on_device):
    status = json.loads(on_device("status", "--json").out)
    return status["release"], status.get("previous_release")


def files_in(root):
    return {path: path.read_bytes() for path in root.folder.rglob("*") if path.is_file()}


def test_install_upgrade_and_roll_back(on_device, releases, root):
    assert installed(on_device) == (None, None)
    for number in (1, 2, 3, 3):
        assert f"release {number}, signed by releases" in on_device("install", releases[number]).out
    assert installed(on_device) == (3, 2)
    assert len(list(root.releases.glob("*.etb"))) == 2
    on_device("rollback")
    assert installed(on_device) == (2, None)
    assert "rolled back from  3" in on_device("status").out
    assert "no previous release" in on_device("rollback", status=2).err
    on_device("install", releases[3])
    assert installed(on_device) == (3, 2)


def test_an_older_release_needs_the_option_that_the_refusal_names(on_device, releases):
    on_device("install", releases[2])
    assert "--allow-downgrade" in on_device("install", releases[1], status=1).err
    on_device("install", releases[1], "--allow-downgrade")
    assert installed(on_device) == (1, 2)


def test_a_refused_bundle_changes_no_file(
    on_device, root, releases, make_bundle, keys, crashing, expected, tmp_path
):
    signed, too_warm = partial(make_bundle, 5, keys.trusted), expected[:64].copy()
    too_warm[:, 0] += 0.01
    with zipfile.ZipFile(releases[1]) as old, zipfile.ZipFile(tmp_path / "renumbered.etb", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'"release": 1', b'"release": 9'))
    on_device("install", releases[2])
    before = files_in(root)
    for bundle, reason in [
        (make_bundle(5), "no signature"),
        (make_bundle(5, keys.stranger), "unknown key"),
        (tmp_path / "renumbered.etb", "signature of"),
        (signed(target=Hardware("cortex-m7", "cortex-m")), "target cortex-m7"),
        (signed(members=crashing), "it died"),
        (
            signed(members={names.GOLDEN_OUTPUTS: too_warm.tobytes()}),
            "'oil+1h' at row",
        ),
    ]:
        assert reason in on_device("install", bundle, status=1).err
        assert files_in(root) == before


def test_code_that_hangs_is_refused(root, make_bundle, keys, library, monkeypatch):
    endless = "void model_reset(void) { for (;;); } void model_step(void) {} void model_replay(void) {}"
    monkeypatch.setitem(selftest.TIME_LIMITS, "native", 0.5)
    with pytest.raises(CheckFailed, match="no answer"):
        root.install(make_bundle(1, keys.trusted, {names.SHARED_LIBRARY: library(**{"model.c": endless})}))


def test_every_principal_is_trusted_within_its_namespace(root, releases, keys):
    key, other = (path.with_suffix(".pub").read_text() for path in (keys.trusted, keys.stranger))
    root.allowed_signers.write_text(f"# Keys\nanna {other}\n*@plant.example,ops {key}")
    assert root.install(releases[1])[0].signer == "*@plant.example"
    root.allowed_signers.write_text(f'ops namespaces="git" {key}')
    with pytest.raises(CheckFailed, match="signature"):
        root.install(releases[2])


def test_a_device_refuses_another_asset_s_bundle_unless_told(on_device, make_bundle, keys, releases):
    on_device("install", make_bundle(2, keys.trusted, asset="T1"))
    on_device("install", releases[3])
    other = make_bundle(1, keys.trusted, asset="T2")
    assert "is for 'T2', and this is the asset 'T1'" in on_device("install", other, status=1).err
    on_device("install", other, "--allow-other-asset")
    assert json.loads(on_device("status", "--json").out)["asset"] == "T2"


def test_an_ssh_keygen_that_crashes_is_named_as_the_cause(on_device, releases, tmp_path, monkeypatch):
    (tmp_path / "ssh-keygen").write_text("#!/bin/sh\nkill -SEGV $$\n")
    (tmp_path / "ssh-keygen").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "ssh-keygen crashed (Segmentation fault)" in on_device("install", releases[1], status=2).err


def test_no_flipped_bit_in_the_index_changes_a_release_in_silence(root, releases):
    root.install(releases[1])
    root.install(releases[2])
    index, right = root.releases / "slots.json", root.slots()
    content = index.read_bytes()
    for at in range(len(content)):
        for bit in (1, 2, 3):
            index.write_bytes(content[:at] + bytes([content[at] ^ bit]) + content[at + 1 :])
            with suppress(BadInput):
                assert root.slots() == right


def test_a_folder_without_trust_is_no_root(device, tmp_path, releases):
    assert "allowed_signers" in device("--root", tmp_path, "install", releases[1], status=2).err
    assert not any(tmp_path.iterdir())


def test_two_installs_at_once_lose_nothing(root, releases):
    root.install(releases[1])
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda number: root.install(releases[number], allow_downgrade=True), (2, 3)))
    slots = root.slots()
    assert {root.open(slot).manifest.release for slot in (slots.current, slots.previous)} == {2, 3}


def test_a_rollback_decided_before_an_install_does_not_undo_it(root, releases):
    root.install(releases[1])
    root.install(releases[2])
    seen = root.slots()
    root.install(releases[3])
    with pytest.raises(CheckFailed, match="came first"):
        root.rollback(expected=seen)
    assert root.slots().current.release == 3


def test_a_damaged_release_is_reported_and_is_never_the_way_back(on_device, root, releases):
    root.install(releases[1])
    damaged = root.releases / root.install(releases[2])[0].file
    damaged.write_bytes(damaged.read_bytes()[:-1])
    assert "damaged" in on_device("status", status=2).err
    root.install(releases[3])
    assert installed(on_device) == (3, 1)
    (root.releases / root.slots().previous.file).write_bytes(b"")
    on_device("rollback", status=2)
    assert installed(on_device) == (3, 1)
