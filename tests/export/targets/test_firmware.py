"""One image from arm-none-eabi-gcc serves two units, on a core whose own arithmetic may lose NaN."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import treelite
from sklearn.ensemble import RandomForestRegressor

from edgethermo_export import signals as s
from edgethermo_export.assembly import build
from edgethermo_export.build.artefacts import footprint
from edgethermo_export.build.targets import load_target
from edgethermo_export.exporting import export
from edgethermo_export.program import identity
from edgethermo_export.program.model import GoldenTrace, Model
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Channel, Output
from tests.export.backends.engines import stream
from tests.export.targets.conftest import WINDOW, lstm

INPUTS = stream(40, 2)
INPUTS[[20, 25], [1, 2]] = np.nan
BLOCK_ADDRESS = 0x30000
CORES = {
    "cortex-m4f": ["-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"],
    "cortex-m0plus": [
        "-mcpu=cortex-m0plus",
        *(f"-Wl,--wrap=__aeabi_f{n}" for n in ("add", "sub", "mul", "div")),
    ],
}
LINKING = ["-nostartfiles", "-Wl,-e,start,--section-start=.vectors=0,-Ttext=0x100,-Tdata=0x20000000"]


def unit(seed):
    random = np.random.default_rng(seed)
    oil, load, rise = s.channel("oil"), s.channel("load"), s.Feedback(s.parameter(random.normal()))
    recent = s.window(s.concat([oil, load]), WINDOW)
    heat = abs(load) ** s.parameter(1 + random.random()) * s.exp(oil / 9)
    values = [
        rise.feed(s.fill(rise + (heat - rise) / s.parameter(5 + seed), rise)),
        s.where(s.any_of(s.isnan(recent)), np.nan, s.net(lstm(4, random), recent).reshape()),
        (recent[-3:].reshape(-1) @ s.parameter(random.normal(size=(6, 2))))[1],
        s.tanh(oil) + 1 / s.sqrt(abs(load)) + s.sin(load) * 0,
        s.number(oil > s.setting("limit", seed, "")),
    ]
    program = build([Channel("oil"), Channel("load")], [(Output(f"y{i}"), y) for i, y in enumerate(values)])
    return Model(program, GoldenTrace.record(program, INPUTS), {"family": "test", "trained_at": seed})


@pytest.mark.parametrize("target", CORES)
def test_one_image_gives_a_second_unit_its_own_answers(target, installed, tmp_path):
    gcc, qemu, units = installed("arm-none-eabi-gcc"), installed("qemu-system-arm"), [unit(0), unit(1)]
    for model, folder in zip(units, [tmp_path, tmp_path / "second"], strict=True):
        export(model, folder / "oil.etb", target=target, sdk=folder / "sdk", parameters=folder / "oil.bin")
    assert (tmp_path / "sdk/oil.c").read_bytes() == (tmp_path / "second/sdk/oil.c").read_bytes()
    rows = ",".join("{" + ",".join(map(hex, row)) + "}" for row in INPUTS.view(np.uint32))
    (tmp_path / "rows.h").write_text(f"static const uint32_t rows[][OIL_INPUTS] = {{{rows}}};")
    main = [Path(__file__).with_name("firmware.c"), "-I.", "-Isdk", f"-DBLOCK_ADDRESS={BLOCK_ADDRESS}"]
    machine = ["-M", load_target(target).emulated_board, "-nographic", "-semihosting", "-kernel", "a.out"]
    flashed = ["-device", f"loader,file=second/oil.bin,addr={BLOCK_ADDRESS}"]
    for code in (["sdk/oil.c", "sdk/oil_parameters.c"], ["sdk/liboil.a"]):
        subprocess.run([gcc, "-O2", *CORES[target], *LINKING, *main, *code], cwd=tmp_path, check=True)
        said = subprocess.run(
            [qemu, *machine, *flashed], cwd=tmp_path, capture_output=True, text=True, timeout=60
        )
        printed = bytes.fromhex(said.stderr)
        assert printed[:16].decode() == identity(units[1].program) != identity(units[0].program)
        answers = np.frombuffer(printed[16:-8], np.float32).reshape(len(INPUTS), 2, -1).swapaxes(0, 1)
        np.testing.assert_allclose(answers, [model.golden.outputs for model in units], atol=1e-4)
    used, bound = np.frombuffer(printed[-8:], np.uint32)
    assert 0 < used <= bound


def test_short_of_flash_the_step_is_stored_as_instructions(model_of, emulator, tmp_path):
    def chain(x):
        for gain in np.linspace(0.5, 1.5, 150):
            x = s.where(x > s.parameter(gain), x * s.parameter(1 / gain), x + 0.25)
        return x

    emulator("cortex-m0plus")
    target = load_target("cortex-m0plus")
    fastest = footprint(model_of(chain).program, target).flash
    small = target.model_copy(update={"flash": fastest - 1000})
    export(model_of(chain), tmp_path / "oil.etb", target=small, sdk=tmp_path / "sdk")
    assert "uint16_t code_0[" in (tmp_path / "sdk/oil.c").read_text()


def test_a_small_forest_s_branches_pass_on_a_cortex_m4f(model_of, emulator, tmp_path):
    emulator("cortex-m4f")
    x = np.linspace(1, 2, 200)[:, None]
    trees = treelite.sklearn.import_model(
        RandomForestRegressor(3, max_depth=5, random_state=0).fit(x, np.sin(9 * x[:, 0]))
    )
    export(
        model_of(lambda x: s.forest(trees, x)[0]),
        tmp_path / "oil.etb",
        target="cortex-m4f",
        sdk=tmp_path / "sdk",
    )
    assert "et_walk_branching((" in (tmp_path / "sdk/oil.c").read_text()


def test_the_block_replaces_nothing_that_is_needed(tmp_path):
    for parameters in (tmp_path, tmp_path / "oil.etb"):
        with pytest.raises(BadInput):
            export(unit(0), tmp_path / "oil.etb", parameters=parameters)
    assert not list(tmp_path.iterdir())
