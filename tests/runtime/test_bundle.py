import json
import random
import stat
import subprocess
import sys
import tracemalloc
import warnings
import zipfile
from pathlib import Path

import pytest

from edgethermo_runtime import BadInput, CheckFailed, EdgethermoError, load
from edgethermo_runtime.bundle import Bundle, pack
from edgethermo_runtime.bundle import manifest as names
from edgethermo_runtime.stepping.clock import Clock
from edgethermo_runtime.stepping.rows import RowFormat


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def repack(bundle, tmp_path):
    """Rewrites the bundle with another zip writer. `more` members come on top, duplicates included."""

    def write(changes=None, more=(), compression=zipfile.ZIP_DEFLATED):
        path = tmp_path / "repacked.etb"
        path.unlink(missing_ok=True)
        with zipfile.ZipFile(path, "w", compression) as archive, warnings.catch_warnings(action="ignore"):
            for name, content in [*(members_of(bundle) | (changes or {})).items(), *more]:
                if content is not None:
                    archive.writestr(name, content)
        return path

    return write


def test_the_same_members_in_any_order_give_the_same_bytes(bundle):
    opened = Bundle(bundle)
    members = {name: opened.read(name) for name in reversed(opened.manifest.files)}
    assert pack(opened.manifest, members) == bundle.read_bytes()


def test_a_bundle_is_an_ordinary_zip_file(bundle, repack, program):
    assert Bundle(repack()).manifest == Bundle(bundle).manifest
    assert Bundle(bundle).manifest.interface == program.interface
    assert members_of(bundle)[names.SHARED_LIBRARY] == Bundle(repack()).read(names.SHARED_LIBRARY)


def test_a_deflated_member_of_many_chunks_reads_back(make_bundle, tmp_path):
    content = random.Random(0).randbytes(150_000) + bytes(1_000_000)
    with zipfile.ZipFile(tmp_path / "deflated.etb", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members_of(make_bundle(members={"large": content})).items():
            archive.writestr(name, member)
    assert Bundle(tmp_path / "deflated.etb").read("large") == content


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_truncated_bundle_is_bad_input(bundle, tmp_path, share):
    content = bundle.read_bytes()
    (tmp_path / "cut.etb").write_bytes(content[: int(share * len(content))])
    with pytest.raises(BadInput, match=r"cut\.etb .* truncated"):
        Bundle(tmp_path / "cut.etb")


@pytest.mark.parametrize("name", [names.SHARED_LIBRARY, names.HEADER, names.GOLDEN_OUTPUTS])
def test_an_altered_member_is_named_even_if_it_would_not_be_used(bundle, repack, name):
    content = bytearray(members_of(bundle)[name])
    content[100] ^= 1
    for change in (bytes(content), None, b"short"):
        with pytest.raises(CheckFailed, match=name):
            Bundle(repack({name: change}))


def test_code_with_the_right_checksum_and_the_wrong_hash_never_loads(bundle, repack):
    manifest = json.loads(members_of(bundle)[names.MANIFEST])
    manifest["files"][names.SHARED_LIBRARY]["sha256"] = "0" * 64
    with pytest.raises(CheckFailed, match="altered"):
        load(repack({names.MANIFEST: json.dumps(manifest)}))


def test_a_member_outside_the_manifest_is_refused(repack):
    with pytest.raises(CheckFailed, match=r"extra\.so"):
        Bundle(repack({"extra.so": b"x"}))


@pytest.mark.parametrize("name", ["../up", "/etc/abs", "a/../../up", "a\\b", "C:/x", ".hidden", "folder/"])
def test_a_path_that_could_escape_is_refused(repack, name):
    with pytest.raises(BadInput, match="not a plain relative path"):
        Bundle(repack({name: b""}))


def test_links_duplicates_and_crowds_are_refused(repack):
    link = zipfile.ZipInfo("link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    for more, reason in [
        ([(link, b"target")], "is a link"),
        ([(names.MANIFEST, b"{}")], "duplicate"),
        ([(f"m{number}", b"") for number in range(300)], "over 256 members"),
    ]:
        with pytest.raises(BadInput, match=reason):
            Bundle(repack(more=more))


def test_oversized_members_are_refused_in_little_memory(bundle, repack, tmp_path):
    declared = len(members_of(bundle)[names.HEADER]).to_bytes(4, "little")
    bomb = repack({names.HEADER: bytes(20 << 20)}).read_bytes()
    true_size = (20 << 20).to_bytes(4, "little")
    (tmp_path / "understated").write_bytes(bomb.replace(true_size, declared))
    (tmp_path / "huge").write_bytes(bomb.replace(true_size, (4_000_000_000).to_bytes(4, "little")))
    long_manifest = repack({names.MANIFEST: b" " * (20 << 20)})
    tracemalloc.start()
    for path, reason in [("understated", "altered"), ("huge", "over 256 MiB"), (long_manifest, "over 1 MiB")]:
        with pytest.raises(EdgethermoError, match=reason):
            Bundle(tmp_path / path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 << 20


def test_a_later_format_asks_for_an_upgrade(repack):
    with pytest.raises(BadInput, match=r"format 4.*Upgrade"):
        Bundle(repack({names.MANIFEST: '{"format_version": 4}'}))


def test_fuzzed_bytes_are_refused_cleanly_or_change_nothing(bundle, repack, tmp_path):
    chance, path, refused = random.Random(1), tmp_path / "fuzzed.etb", 0
    originals, identity = [bundle.read_bytes(), repack().read_bytes()], Bundle(bundle).identity
    for _ in range(3000):
        content = bytearray(chance.choice(originals))
        for _ in range(chance.randint(1, 3)):
            # Half of the cuts go to the directory at the end.
            at = chance.randrange(chance.choice([0, len(content) - 400]), len(content))
            patch = chance.choice([chance.randbytes(4), b"\xff" * 4, bytes(4)])[: chance.randint(1, 4)]
            content[at : at + (len(patch) if chance.random() < 0.9 else 9)] = patch
        path.unlink(missing_ok=True)
        path.write_bytes(content)
        try:
            assert Bundle(path).identity == identity
        except EdgethermoError:
            refused += 1
    assert 2000 < refused < 3000


def places_in(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places_in(item)


def test_any_wrong_field_in_a_manifest_is_refused_cleanly_or_usable(bundle, repack):
    manifest, refused = json.loads(members_of(bundle)[names.MANIFEST]), 0
    wrong = [
        None,
        -1,
        0,
        1.5,
        10**400,
        float("nan"),
        float("inf"),
        "",
        "\ud800",
        [],
        [[]],
        {},
        {"x": 1},
        True,
    ]
    for holder, key in list(places_in(manifest)):
        right = holder[key]
        for holder[key] in wrong:
            try:
                opened = Bundle(
                    repack({names.MANIFEST: json.dumps(manifest)}, compression=zipfile.ZIP_STORED)
                )
                interface = opened.manifest.interface
                RowFormat(interface).header().encode()
                assert all(abs(float(setting.default)) >= 0 for setting in interface.settings)
                assert not interface.timing or Clock(interface.timing).input(1) >= 0
            except EdgethermoError:
                refused += 1
        holder[key] = right
    assert refused > 900


def test_a_deeply_nested_manifest_is_refused(repack):
    with pytest.raises(BadInput, match="damaged"):
        Bundle(repack({names.MANIFEST: "[" * 500_000}))


def test_running_needs_python_3_10_and_its_standard_library_alone(bundle, oldest_python):
    runtime = Path(names.__file__).parents[2]
    script = f"""
import sys
sys.path.insert(0, {str(runtime)!r})
from edgethermo_runtime.cli import main
main(["run", {str(bundle)!r}])
"""
    for python in {oldest_python, sys.executable}:
        rows = "time,oil,load\n2024-01-01 00:00:00.0,60,0\n"
        result = subprocess.run([python, "-IS", "-c", script], input=rows, capture_output=True, text=True)
        assert result.stdout.splitlines()[1:] == ["2024-01-01T00:00:00,60,0.06,0,warming_up"], result
