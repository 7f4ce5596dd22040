import json
import os
import re
import subprocess
import sys
import time
import zipfile
from importlib.util import find_spec

import pandas as pd
import pytest

from edgethermo.fleet.deploy import installers
from edgethermo.fleet.deploy.hosts import deploy
from edgethermo_runtime import BadInput, CheckFailed
from edgethermo_runtime.bundle.manifest import Hardware
from edgethermo_runtime.install import installer, runtime
from edgethermo_runtime.interface import Timing
from edgethermo_runtime.root import Root, libraries
from tests.runtime.agent.peers import Process, free_port
from tests.sshd import sshd

SITE = """
zone = "Europe/Berlin"
[modbus.rtu]
host = "127.0.0.1"
port = {port}
[channels]
oil = {{ modbus = "rtu", register = 0, type = "int16" }}
load = {{ modbus = "rtu", register = 1, type = "int16" }}
"""


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def ssh_config(installed, keys, tmp_path_factory):
    with sshd(installed("sshd"), tmp_path_factory.mktemp("sshd"), keys.stranger, keys.trusted) as config:
        yield config


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site.toml").write_text(SITE.format(port=free_port()))
    return tmp_path / "site.toml"


def test_each_host_gets_its_own_result(cli, ssh_config, releases, keys, tmp_path):
    root = tmp_path / "it's $HOME"
    options = ("--ssh-config", ssh_config, "--root", root, "--python", sys.executable, "--json")
    hosts = ("gateway", "off", "impostor")
    result = cli("deploy", releases[2], *hosts, "--trust", f"{keys.trusted}.pub", *options, status=1)
    gateway, off, impostor = json.loads(result.stdout)
    assert [host["succeeded"] for host in (gateway, off, impostor)] == [True, False, False]
    assert "Installed release 2, signed by trusted" in gateway["message"]
    assert "refused" in off["message"]
    assert "fingerprint" in impostor["message"]
    assert json.loads(output_of(root / "edgethermo-device", "status", "--json"))["release"] == 2

    (older,) = deploy(releases[1], ["gateway"], root=str(root), ssh_config=ssh_config, python=sys.executable)
    assert not older.succeeded
    assert "--allow-downgrade" in older.message


def test_a_usb_stick_sets_up_a_bare_python_3_10(make_bundle, keys, oldest_python, site, tmp_path):
    output_of(oldest_python, "-m", "venv", "--without-pip", tmp_path / "bare")
    python, root = tmp_path / "bare/bin/python", tmp_path / "root"
    bundle = make_bundle(1, keys.trusted, timing=Timing(3600, 0, "Europe/Berlin"))
    times = pd.date_range(end=pd.Timestamp.now("UTC").floor("h"), periods=30, freq="h")
    history = pd.DataFrame({"time": times, "load": 2.5, "oil": range(30)})
    options = {"trust": [f"{keys.trusted}.pub"], "site": site, "history": history, "python": str(python)}
    deploy(bundle, folder=tmp_path / "stick", root=str(root), **options)
    assert "Installed release 1" in output_of("sh", tmp_path / "stick/install.sh")

    no_system_zones, primer = {"PYTHONTZPATH": ""}, root / "state/prime.csv"
    rows = output_of(root / "edgethermo-device", "run", bundle, input=primer.read_text(), env=no_system_zones)
    assert rows.splitlines()[-1].startswith(times[-1].tz_convert("Europe/Berlin").isoformat())
    (zipapp,) = (root / "runtime").iterdir()
    imports = f"import sys; sys.path[0] = {str(zipapp)!r}; import paho.mqtt.client, pymodbus.server, serial"
    imports += ", prometheus_client"
    assert "pyz/serial/__init__.pyc" in output_of(python, "-c", f"{imports}; print(serial.__file__)")

    command = [root / "edgethermo-device", "serve", root / "site.toml"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=no_system_zones) as agent:
        while primer.exists() and agent.poll() is None:
            time.sleep(0.05)
        agent.terminate()
        assert "Primed the model" in agent.stderr.read()


@pytest.fixture
def stick(keys, tmp_path, monkeypatch):
    """Makes an installer. Its runtime is compiled in the tests above, which is too slow to repeat."""
    monkeypatch.setattr(runtime, "_compiled", bytes)

    def make(bundle, **options):
        usual = {"trust": [f"{keys.trusted}.pub"]}
        deploy(bundle, folder=tmp_path / "stick", **usual | options)
        return tmp_path / "stick"

    return make


def test_a_later_deployment_cannot_widen_trust(stick, releases, make_bundle, keys, tmp_path):
    with pytest.raises(BadInput, match="--trust"):
        installer.set_up(stick(releases[1], trust=()), tmp_path / "root")
    installer.set_up(stick(releases[1]), tmp_path / "root")
    with pytest.raises(CheckFailed, match="unknown key"):
        installer.set_up(
            stick(make_bundle(2, keys.stranger), trust=[f"{keys.stranger}.pub"]), tmp_path / "root"
        )


def test_a_site_that_cannot_feed_the_model_stops_the_install(stick, releases, keys, site, tmp_path):
    installer.set_up(stick(releases[1], site=site), tmp_path / "root")
    sound = site.read_text()
    site.write_text(sound.replace("load =", "lode ="))
    with pytest.raises(BadInput, match=r"site\.toml: .*load"):
        installer.set_up(stick(releases[2], site=site, sign=keys.trusted), tmp_path / "root")
    assert (tmp_path / "root/site.toml").read_text() == sound
    assert [path.name[0] for path in (tmp_path / "root/releases").glob("*.etb")] == ["1"]
    assert not (stick(releases[2]) / "site.toml").exists()


def test_the_service_is_hardened_and_restarts_only_for_more_than_a_release(
    stick, releases, make_bundle, keys, site, tmp_path, monkeypatch, installed
):
    analyze, root, log = installed("systemd-analyze"), tmp_path / "root", tmp_path / "calls"
    # Stand-ins, since a test must not add a user or a service to the machine that it runs on.
    for program in ("systemctl", "systemd-sysusers", "chown"):
        (tmp_path / program).write_text(f'#!/bin/sh\necho {program} "$@" >> {log}\n')
        (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    verbs = []
    for number, service, addition in [(1, True, ""), (2, True, ""), (3, False, "# Changed")]:
        site.write_text(site.read_text() + addition)
        installer.set_up(
            stick(releases[number], site=site, service=service, sign=keys.trusted), root, units=tmp_path
        )
        verbs.append(log.read_text().split()[-2])
    assert verbs == ["restart", "start", "try-restart"]
    unit = tmp_path / "edgethermo.service"
    assert f"ReadWritePaths={root}/state\n" in unit.read_text()
    assert {"DeviceAllow=char-188 rw", "DeviceAllow=char-166 rw", "WatchdogSec=2min"} < set(
        unit.read_text().splitlines()
    )
    assert output_of(analyze, "verify", unit, timeout=60) == ""
    output_of(analyze, "security", "--offline=true", "--threshold=20", unit)
    assert not (gpu := tmp_path / "edgethermo.service.d/gpu.conf").exists()
    monkeypatch.setattr(Root, "stage", lambda self, _, slots, *more: (slots, None))
    installer.set_up(stick(make_bundle(4, keys.trusted, backend="tensorrt")), root, units=tmp_path)
    assert "DevicePolicy=auto\nDeviceAllow=\n" in gpu.read_text()
    assert log.read_text().split()[-2] == "try-restart"
    assert output_of(analyze, "verify", unit, timeout=60) == ""


def test_an_installed_device_takes_another_site_from_a_stick_only_under_a_signature(
    stick, releases, keys, site, tmp_path
):
    root, first = tmp_path / "root", site.read_text()
    for number in 1, 2:
        installer.set_up(stick(releases[number], site=site), root)
    site.write_text(first + "# Changed")
    with pytest.raises(CheckFailed, match="another site file"):
        installer.set_up(stick(releases[3], site=site), root)
    assert (root / "site.toml").read_text() == first
    installer.set_up(stick(releases[3], site=site, sign=keys.trusted), root)
    assert (root / "site.toml").read_text() == site.read_text()
    site.write_text(first)
    output_of("sh", stick(releases[3], site=site, root=str(root)) / "install.sh")
    assert (root / "site.toml").read_text() == first


def test_two_hosts_never_share_a_topic(ssh_config, releases, keys, site, tmp_path):
    options = {
        "site": site,
        "ssh_config": ssh_config,
        "root": str(tmp_path / "root"),
        "python": sys.executable,
    }
    site.write_text(site.read_text() + "[mqtt]\nhost = '127.0.0.1'\ntopic = 'north/t1'")
    with pytest.raises(BadInput, match=r"mqtt\.topic would be the same on every host. Put \{host\}"):
        deploy(releases[1], ["gateway", "off"], **options)
    site.write_text(site.read_text().replace("/t1", "/{host}"))
    assert deploy(releases[1], ["gateway", "off"], trust=[f"{keys.trusted}.pub"], **options)[0].succeeded
    assert "topic = 'north/gateway'" in (tmp_path / "root/site.toml").read_text()


def test_bundles_find_their_assets_in_a_site_of_many(
    stick, make_bundle, releases, keys, site, device, tmp_path
):
    site.write_text(site.read_text() + "[assets.T1]\n[assets.'bay 2/..']")
    root = tmp_path / "root"
    for bundle, refusal in (
        (releases[1], "names none"),
        (make_bundle(1, keys.trusted, asset="T9"), "no asset 'T9'"),
    ):
        with pytest.raises(BadInput, match=refusal):
            installer.set_up(stick(bundle, site=site), root)
    assert not root.exists()
    installer.set_up(stick(make_bundle(5, keys.trusted, asset="T1"), site=site), root)
    installer.set_up(stick(releases[2]), root, installer.InstallOptions(asset="bay 2/.."))
    assets = json.loads(device("--root", root, "status", "--json").out)["assets"]
    assert {name: facts["release"] for name, facts in assets.items()} == {"T1": 5, "bay 2/..": 2}
    assert "--asset" in device("--root", root, "rollback", status=2).err


def test_deploy_brings_a_site_s_libraries_or_says_what_is_missing_and_changes_nothing(
    releases, keys, oldest_python, site, tmp_path
):
    site.write_text(site.read_text() + f"[dnp3]\nport = {free_port()}\n[iec104]\nport = {free_port()}")
    root, options = (
        tmp_path / "root",
        {"trust": [f"{keys.trusted}.pub"], "site": site, "folder": tmp_path / "stick"},
    )
    results = []
    for number, python in enumerate([oldest_python, sys.executable]):
        output_of(python, "-m", "venv", "--without-pip", tmp_path / f"bare-{number}")
        deploy(releases[1], root=str(root), python=f"{tmp_path}/bare-{number}/bin/python", **options)
        assert not root.exists()
        results.append(subprocess.run(["sh", tmp_path / "stick/install.sh"], capture_output=True, text=True))
    assert [result.returncode for result in results] == [2, 0], results
    assert re.search(
        "This site needs (py1815|hat-drivers), which does not load on Python 3.10", results[0].stderr
    )
    with Process([root / "edgethermo-device", "serve", root / "site.toml"], tmp_path / "log") as agent:
        agent.says("Serving IEC 104")


@pytest.mark.parametrize(
    ("own", "tag", "winner"),
    [
        ("9.0", f"cp310-abi3-manylinux_2_5_{os.uname().machine}", "libraries"),
        ("10.1", "py3-none-any", "system"),
        ("9.0", "cp310-abi3-manylinux_2_5_s390x", "system"),
        ("9.0", f"cp39-cp39-manylinux_2_5_{os.uname().machine}", "system"),
        ("9.0", f"cp310-abi3-manylinux_2_999_{os.uname().machine}", "system"),
    ],
)
def test_a_library_that_suits_the_gateway_beats_an_older_one_of_its_own(
    own, tag, winner, tmp_path, monkeypatch
):
    """Debian 12 has a `cryptography` that is too old for asyncua, and pip may not replace it."""
    for place, version in (tmp_path / "system", own), (tmp_path / "libraries/some-library/digest", "10.0"):
        (facts := place / f"some_library-{version}.dist-info").mkdir(parents=True)
        (facts / "METADATA").write_text(f"Name: some-library\nVersion: {version}\n")
        (facts / "WHEEL").write_text(f"Tag: {tag}\n")
        (place / "some_library.py").touch()
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "system")])
    libraries.use(tmp_path)
    assert find_spec("some_library").origin.startswith(str(tmp_path / winner))


def test_an_installed_device_takes_new_code_from_a_stick_only_under_a_signature(
    stick, releases, keys, tmp_path, monkeypatch
):
    root, other = tmp_path / "root", tmp_path / "other.pyz"
    installer.set_up(stick(releases[1]), root)
    with zipfile.ZipFile(other, "w") as archive:
        archive.writestr("__main__.py", "print('The other runtime ran.')")
    for key in None, keys.trusted:
        folder = stick(releases[2], sign=key, root=str(root))
        (folder / "edgethermo-device.pyz").write_bytes(other.read_bytes())
        result = subprocess.run(["sh", folder / "install.sh"], capture_output=True, text=True)
        assert (result.returncode, result.stdout, "altered" in result.stderr) == (1, "", True)
    monkeypatch.setattr(installers, "build_zipapp", other.read_bytes)
    for key, refusal in (None, "--sign"), (keys.stranger, "unknown key"):
        with pytest.raises(CheckFailed, match=refusal):
            installer.set_up(stick(releases[2], sign=key), root)
    listed = stick(releases[2], sign=keys.trusted) / "contents.json"
    assert installer.set_up(listed.parent, root) == ["The other runtime ran."]
    listed.write_text(listed.read_text().replace('"service": false', '"service": true'))
    with pytest.raises(CheckFailed, match="not valid"):
        installer.set_up(listed.parent, root)


def test_wheels_that_cannot_work_are_refused_by_cause(stick, releases, site, tmp_path, monkeypatch):
    (wheels := tmp_path / "wheels").mkdir()
    (wheel := wheels / "hat_drivers-0.6.17-py3-none-any.whl").touch()
    with pytest.raises(BadInput, match=r"is 0\.6\.17, and the runtime needs 'hat-drivers.*>=0\.10\.10"):
        stick(releases[1], libraries=wheels)
    wheel.unlink()
    with zipfile.ZipFile(wheels / "asyncua-2.2.0-py3-none-any.whl", "w") as archive:
        archive.writestr("asyncua-2.2.0.dist-info/METADATA", "Requires-Python: >=3.99\n")
    site.write_text(site.read_text() + "[opcua]")
    folder = stick(releases[1], libraries=wheels, site=site)
    for name in "asyncua", "edgethermo_runtime.agent.protocols.opcua.server":
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(BadInput, match=r"needs Python 3\.99"):
        installer.set_up(folder, tmp_path / "root")


def test_mistakes_are_refused_before_any_host_is_asked(bundle, make_bundle, releases, keys, tmp_path):
    folder = tmp_path / "stick"
    with pytest.raises(BadInput, match="microcontroller"):
        deploy(make_bundle(1, keys.trusted, target=Hardware("riscv32", "riscv32")), folder=folder)
    with pytest.raises(CheckFailed, match="--sign"):
        deploy(bundle, folder=folder)
    with pytest.raises(CheckFailed, match="keys given with --trust"):
        deploy(releases[1], folder=folder, trust=[f"{keys.stranger}.pub"])
    with pytest.raises(BadInput, match="not an OpenSSH public key"):
        deploy(releases[1], folder=folder, trust=[keys.trusted])
    with pytest.raises(BadInput, match="not a host"):
        deploy(releases[1], ["-V"])
    with pytest.raises(BadInput, match="one or more hosts"):
        deploy(releases[1])
    assert not folder.exists()
