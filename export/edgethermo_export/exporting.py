"""From a model to a bundle, which is written only after its own machine code has passed the golden trace."""

import math
import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from edgethermo_export.atomic import Location, atomic_file, atomic_folder, require_apart, require_replaceable
from edgethermo_export.backends import native
from edgethermo_export.build import elf, toolchain
from edgethermo_export.build.artefacts import Compiled, Footprint, compile_to_fit
from edgethermo_export.build.golden import golden_trace
from edgethermo_export.build.image import bootable_image
from edgethermo_export.build.packed_trace import PackedTrace
from edgethermo_export.build.sbom import bill_of_materials
from edgethermo_export.build.sdk import MARKER, default_prefix, require_one_target, require_prefix, sdk_files
from edgethermo_export.build.selftest import short_selftest
from edgethermo_export.build.static_program import static_program
from edgethermo_export.build.targets import HOST, Target, host_for_integers, load_target, target_file
from edgethermo_export.passes.rounding import rounded
from edgethermo_export.passes.weights import Form
from edgethermo_export.program import Graph, Program
from edgethermo_export.program.model import Model
from edgethermo_export.verify.junit import Check
from edgethermo_export.verify.verification import check_code
from edgethermo_runtime.bundle import Bundle, pack, signing
from edgethermo_runtime.bundle import manifest as members
from edgethermo_runtime.bundle.manifest import Hardware, Manifest
from edgethermo_runtime.bundle.parity import Tolerance
from edgethermo_runtime.errors import BadInput, CheckFailed, unknown
from edgethermo_runtime.interface import StateLayout
from edgethermo_runtime.version import __version__

# The most that rounding the weights may move a temperature, in kelvins, unless the user says otherwise.
ROUNDING_TOLERANCES: dict[Form, float] = {"float16": 0.05, "int8": 0.5}


class Rounding(NamedTuple):
    form: Form
    cost: float
    """The most that it moved a temperature on the golden trace, in kelvins."""
    tolerance: float
    obstacles: tuple[str, ...] = ()
    """What keeps any net from computing in integers."""

    def __str__(self) -> str:
        return (
            f"Rounding the weights to {self.form} moves a temperature by up to {self.cost:.2g} K, "
            f"and the tolerance is {self.tolerance:g} K."
        )


@dataclass(frozen=True)
class Exported:
    path: Path
    target: Target
    backend: str
    release: int
    footprint: Footprint
    checks: tuple[Check, ...]
    warnings: tuple[str, ...]
    rounding: Rounding | None = None
    sdk: Path | None = None
    parameters: Path | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "path": str(self.path),
            "sdk": self.sdk and str(self.sdk),
            "parameters": self.parameters and str(self.parameters),
            "target": self.target.name,
            "backend": self.backend,
            "release": self.release,
            "flash_bytes": self.footprint.flash,
            "ram_bytes": self.footprint.ram,
            "rounding_kelvins": self.rounding and self.rounding.cost,
            "checks": [check._asdict() for check in self.checks],
            "warnings": list(self.warnings),
        }

    def __str__(self) -> str:
        uses = self.footprint.describe(self.target)
        lines = [
            f"Wrote {self.path} for {self.target.name}: {self.backend}, release {self.release}.",
            f"Uses {uses}.",
        ]
        sdk = self.sdk and f"Wrote the SDK to {self.sdk}."
        block = self.parameters and f"Wrote the parameters to {self.parameters}."
        return "\n".join([*lines, *map(str, filter(None, [self.rounding, *self.checks, sdk, block]))])


@dataclass
class _Contents:
    """A bundle's members, and what its manifest says about them."""

    files: dict[str, bytes] = field(default_factory=dict)
    compiled: Compiled | None = None
    accelerated_state: StateLayout | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def footprint(self) -> Footprint:
        if self.compiled:
            return self.compiled.footprint
        return Footprint(len(self.files[members.ONNX_MODEL]), len(self.files[members.ONNX_STATE]))


def export(
    model: Location | Model,
    output: Location,
    *,
    target: Location | Target = "host",
    backend: str = "native",
    sign: Location | None = None,
    release: int | None = None,
    float16: bool = False,
    int8: bool = False,
    tolerance: float | None = None,
    sdk: Location | None = None,
    prefix: str | None = None,
    asset: str | None = None,
    parameters: Location | None = None,
) -> Exported:
    """Compiles a model for a target, runs the result on the golden trace, and writes the bundle.

    `sign` is an OpenSSH private key. `release` defaults to the time of training, in Unix seconds. `sdk` is
    a folder for the C files, whose names start with `prefix`: by default the bundle's own name.
    `parameters` is a file for the block of numbers, which the code of any model with this structure can load.
    `float16` and `int8` round the nets' weights, which may move a temperature by `tolerance` kelvins.
    With `int8`, native code also multiplies in integers.
    No time in what it writes is later than SOURCE_DATE_EPOCH, if that is set.
    A device that holds another `asset` refuses the bundle.
    Raises CheckFailed, and writes nothing, when the code is wrong, over budget or over that tolerance.
    """
    files = [
        None if isinstance(model, Model) else model,
        None if isinstance(target, Target) else target_file(target),
        *(() if sign is None else (sign, f"{sign}.pub")),
    ]
    require_apart(output, *files, sdk)
    require_apart(sdk, *files)
    require_apart(parameters, *files, output)
    if parameters is not None and Path(parameters).is_dir():
        raise BadInput(f"{parameters} is a folder. Give --parameters the name of a file, such as oil.bin.")
    is_host = target == HOST
    output, target = Path(output), load_target(target)
    _require_sense(output, target, backend, release)
    form, epoch = _weight_form(float16, int8, tolerance), _source_date_epoch()
    if asset is not None and not members.is_asset_name(asset):
        raise BadInput("--asset must be a printable name of up to 64 bytes, with no space at either end.")
    if prefix is not None and sdk is None:
        raise BadInput("--prefix names the files of an SDK. Add --sdk DIR.")
    if sdk is not None:
        prefix = default_prefix(output.stem) if prefix is None else prefix
        require_prefix(prefix)
        require_replaceable(Path(sdk), MARKER)
        require_one_target(Path(sdk), target)
    model = model if isinstance(model, Model) else Model.load(Path(model))
    if epoch is not None and model.provenance["trained_at"] > epoch:
        model = replace(model, provenance=model.provenance | {"trained_at": epoch})
    if model.golden.is_measured:
        model = replace(model, golden=golden_trace(model.program, model.golden.inputs[:, 1:]))
    model, rounding = _round(model, form, tolerance, backend, target) if form else (model, None)
    if is_host and any(isinstance(node, Graph) and node.in_integers for node in model.program.nodes):
        target = host_for_integers()
    inputs, outputs = (rows.astype("<f4").tobytes() for rows in (model.golden.inputs, model.golden.outputs))
    golden = PackedTrace(model.program.interface, inputs, outputs, Tolerance())

    contents = _build(model.program, golden, target, backend, form, sdk is not None, parameters is not None)
    _require_fit(contents.footprint, target, model.program, form)
    if target.bare_metal and not (image := Footprint(*elf.sizes(contents.files[members.SELF_TEST]))).fits(
        target
    ):
        contents.warnings.append(
            f"The model fits, but its bootable self-test needs {image.describe(target)}."
        )
    manifest = _manifest(model, golden, contents, target, backend, release, rounding)._replace(asset=asset)
    time = int(model.provenance["trained_at"]) if epoch is None else epoch
    contents.files[members.BILL_OF_MATERIALS] = bill_of_materials(manifest, contents.files, time)
    checks = _check(pack(manifest, contents.files), output)
    if form and not _has_nets(model.program):
        contents.warnings.append(f"--{form} changes nothing, as the model has no net.")
    for obstacle in rounding.obstacles if rounding else ():
        contents.warnings.append(f"A net keeps 8-bit weights but computes in float32, as it has {obstacle}.")
    not_run = list(dict.fromkeys(check.detail for check in checks if check.result == "not run"))
    results = {check.name: check.result for check in checks}
    overall = "not run" if not_run else "passed"
    bundle = pack(manifest._replace(check={"result": overall, "artefacts": results}), contents.files)
    if sign is not None:
        bundle = signing.sign(bundle, Path(sign))

    if sdk is not None and prefix and contents.compiled:
        kit = sdk_files(
            model.program, contents.compiled, contents.files, golden, target, prefix, manifest.release
        )
        kit[f"{prefix}.cdx.json"] = bill_of_materials(manifest._replace(backend="native"), kit, time)
        _write_sdk(Path(sdk), kit)
    with atomic_file(output) as draft:
        draft.write_bytes(bundle)
    if parameters is not None and contents.compiled:
        with atomic_file(Path(parameters)) as draft:
            draft.write_bytes(contents.compiled.sources.block)
    warnings = [*contents.warnings, *(f"A check was not run: {reason}." for reason in not_run)]
    return Exported(
        output,
        target,
        backend,
        manifest.release,
        contents.footprint,
        checks,
        tuple(warnings),
        rounding,
        None if sdk is None else Path(sdk),
        None if parameters is None else Path(parameters),
    )


def _require_sense(output: Path, target: Target, backend: str, release: int | None) -> None:
    if backend not in members.BACKENDS:
        raise unknown("back end", backend, members.BACKENDS)
    if backend != "native" and target.bare_metal:
        raise BadInput(
            f"The {backend} back end needs Linux, which {target.name} lacks. Use --backend native."
        )
    if release is not None and not 0 <= release < 2**63:
        raise BadInput(f"The release {release} is out of range. Give a whole number from 0 to 2^63 - 1.")
    if output.is_dir():
        raise BadInput(f"{output} is a folder. Give the name of the bundle, such as {output / 'model.etb'}.")


def _source_date_epoch() -> int | None:
    if not (text := os.environ.get("SOURCE_DATE_EPOCH")):
        return None
    if not re.fullmatch("[0-9]{1,11}", text):
        raise BadInput(f"SOURCE_DATE_EPOCH is {text!r:.40}. Set it to a time in whole Unix seconds.")
    return int(text)


def _weight_form(float16: bool, int8: bool, tolerance: float | None) -> Form | None:
    if float16 and int8:
        raise BadInput("The weights are stored in one form. Give either --float16 or --int8.")
    if tolerance is not None and not ((float16 or int8) and 0 <= tolerance < math.inf):
        raise BadInput(
            "--tolerance is the kelvins that --int8 or --float16 may cost: 0 or more, with one of them."
        )
    return "int8" if int8 else "float16" if float16 else None


def _round(
    model: Model, form: Form, tolerance: float | None, backend: str, target: Target
) -> tuple[Model, Rounding]:
    # An accelerator rounds in its own way, so only native code computes in integers.
    integers = form == "int8" and backend == "native"
    model, cost, obstacles = rounded(model, form, integers, native.Options.for_target(target).soft_float)
    rounding = Rounding(
        form, cost, ROUNDING_TOLERANCES[form] if tolerance is None else tolerance, tuple(obstacles)
    )
    if not cost <= rounding.tolerance:
        other = "use --float16" if form == "int8" else "keep float32 weights"
        raise CheckFailed(f"{rounding} Nothing was written. Raise --tolerance, or {other}.")
    return model, rounding


def _build(
    program: Program,
    golden: PackedTrace,
    target: Target,
    backend: str,
    form: Form | None,
    for_sdk: bool,
    for_block: bool,
) -> _Contents:
    contents = _Contents({members.GOLDEN_INPUTS: golden.inputs, members.GOLDEN_OUTPUTS: golden.outputs})
    if backend == "onnx":
        from edgethermo_export.backends import onnx

        step = onnx.emit(program)
        contents.files[members.ONNX_MODEL] = step.model.SerializeToString(deterministic=True)
        contents.files[members.ONNX_STATE] = step.initial_state.astype("<f4").tobytes()
        contents.accelerated_state = step.state
    elif backend == "tensorrt":
        from edgethermo_export.backends import tensorrt

        options = native.Options.for_target(target)
        if target.architecture not in tensorrt.ARCHITECTURES:
            raise BadInput(
                f"There is no TensorRT for {target.name}. Use --target jetson-orin, or --backend native."
            )
        nets, sources = tensorrt.emit(program, options)
        library = toolchain.shared_library(toolchain.compile_object(sources.files, target), target)
        contents.files |= nets | {members.TENSORRT_LIBRARY: library}
        contents.accelerated_state = sources.state
    try:
        contents.compiled = compile_to_fit(
            program, target, narrow_weights=form is not None, trees_as_data=for_block
        )
    except BadInput as refusal:
        reason = str(refusal).partition(". ")[0]
        if isinstance(refusal, native.Unsupported) and target.bare_metal:
            raise BadInput(
                f"{reason}, and {target.name} runs native code alone. Build the model from what "
                "docs/operators.md lists, or export it for a Linux target with --backend onnx."
            ) from None
        if backend != "onnx" or for_sdk or for_block:
            raise
        contents.warnings.append(f"The bundle needs ONNX Runtime, and has no native fallback. {reason}.")
    else:
        contents.files |= _native_members(program, contents.compiled, golden, target)
    return contents


def _native_members(
    program: Program, compiled: Compiled, golden: PackedTrace, target: Target
) -> dict[str, bytes]:
    code, header = compiled.code, compiled.sources.files["model.h"]
    files = {members.SOURCES + name: text.encode() for name, text in compiled.sources.files.items()}
    files[members.STATIC_LIBRARY] = toolchain.static_library({"model.o": code}, target)
    if target.bare_metal:
        selftest = short_selftest(program, golden)
        image = bootable_image(files[members.STATIC_LIBRARY], header, selftest, compiled.stack, target)
        return files | {
            members.SELF_TEST_SOURCE: selftest.encode(),
            members.SELF_TEST: image,
            members.SELF_TEST_IMAGE: elf.flash_image(image),
            members.SELF_TEST_HEX: elf.intel_hex(image),
        }
    return files | {
        members.SHARED_LIBRARY: toolchain.shared_library(code, target),
        members.STATIC_PROGRAM: static_program(code, header, golden, target),
    }


def _has_nets(program: Program) -> bool:
    return any(isinstance(node, Graph) and node.is_net for node in program.nodes)


def _require_fit(used: Footprint, target: Target, program: Program, form: Form | None) -> None:
    if used.fits(target):
        return
    ways = []
    if target.flash is not None and used.flash > target.flash:
        if form != "int8" and _has_nets(program):
            ways.append(
                "store the nets' weights in a quarter of the room with --int8"
                + " or half with --float16" * (not form)
            )
        ways.append("train a smaller model (fewer or shallower trees, or a narrower net)")
    if target.ram is not None and used.ram > target.ram:
        ways.append("train with a shorter window or fewer inputs")
    raise CheckFailed(
        f"The model does not fit {target.name}: it needs {used.describe(target)} "
        f"({used.flash:,} and {used.ram:,} bytes). To make it fit, {', or '.join(ways)}. "
        "If the board has more room, raise `flash` or `ram` in a target file of your own."
    )


def _manifest(
    model: Model,
    golden: PackedTrace,
    contents: _Contents,
    target: Target,
    backend: str,
    release: int | None,
    rounding: Rounding | None,
) -> Manifest:
    compiled, used = contents.compiled, contents.footprint
    build = {"edgethermo": __version__, "flash_bytes": used.flash, "ram_bytes": used.ram}
    if rounding:
        build |= {"weights": rounding.form, "rounding_kelvins": rounding.cost}
    if compiled:
        build |= {
            "target": target.model_dump(mode="json", exclude={"description"}),
            "stack_bytes": compiled.stack,
            "streaming": compiled.options.streaming,
        }
    state = compiled.sources.state if compiled else contents.accelerated_state
    assert state is not None
    return Manifest(
        target=target.hardware if compiled else Hardware("any", "any"),
        backend=backend,
        release=int(model.provenance["trained_at"]) if release is None else release,
        interface=model.program.interface,
        state=state,
        accelerated_state=contents.accelerated_state,
        provenance=model.provenance,
        check={"result": "not run"},
        tolerance=golden.tolerance,
        build=build,
    )


def _check(bundle: bytes, output: Path) -> tuple[Check, ...]:
    with tempfile.NamedTemporaryFile(prefix="edgethermo-", suffix=".etb") as trial:
        trial.write(bundle)
        trial.flush()
        checks = check_code(Bundle(trial.name, label=str(output)))
    for check in checks:
        if check.result == "failed":
            raise CheckFailed(
                f"The {check.name} fails the golden trace: {check.detail}. Nothing was written. "
                "Try another --backend, or train the model again."
            )
    return checks


def _write_sdk(folder: Path, files: Mapping[str, bytes]) -> None:
    with atomic_folder(folder, MARKER) as draft:
        for name, content in files.items():
            (draft / name).write_bytes(content)
            if content.startswith(b"\x7fELF"):
                (draft / name).chmod(0o755)
