"""The files that a firmware project takes: C source, a header, a library, a self-test and an example."""

import json
import math
import re
from array import array
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from edgethermo_export.backends import native
from edgethermo_export.backends.native.emit.text import c_float, c_string
from edgethermo_export.build import toolchain
from edgethermo_export.build.artefacts import Compiled
from edgethermo_export.build.packed_trace import PackedTrace
from edgethermo_export.build.selftest import short_selftest
from edgethermo_export.build.targets import Target
from edgethermo_export.program import Program
from edgethermo_runtime.bundle import manifest as members
from edgethermo_runtime.errors import BadInput

MARKER = "edgethermo-sdk.json"
FORMAT_VERSION = 1
EXAMPLE_TICKS = 8

# Names that the generated code or its kernels already have.
_RESERVED = re.compile("(et|edgethermo|golden|example)(_|$)")
_BUILD_FACTS = """\
#define {upper}_RELEASE {release}

/* No function of the model in lib{prefix}.a uses more stack. Another compiler's code may. */
#define {upper}_STACK_BYTES {stack}
"""
_READY_MADE = {
    members.STATIC_PROGRAM: "{}",
    members.SELF_TEST: "{}_selftest.elf",
    members.SELF_TEST_IMAGE: "{}_selftest.bin",
    members.SELF_TEST_HEX: "{}_selftest.hex",
}


def default_prefix(name: str) -> str:
    """A C identifier made from a bundle's name."""
    prefix = "_".join(re.findall("[a-z0-9]+", name.lower()))
    return (
        prefix if re.match("[a-z]", prefix) and not _RESERVED.match(prefix) else f"model_{prefix}".rstrip("_")
    )


def require_prefix(prefix: str) -> None:
    if not re.fullmatch("[a-z][a-z0-9_]{0,99}", prefix) or _RESERVED.match(prefix):
        raise BadInput(f"{prefix!r} cannot start C names. Try --prefix {default_prefix(prefix[:90])}.")


def require_one_target(folder: Path, target: Target) -> None:
    """The models in a folder are built together, and its flags are those of them all."""
    try:
        earlier = json.loads((folder / MARKER).read_bytes())["target"]
    except (OSError, ValueError, LookupError, TypeError):
        return
    if earlier != target.name:
        raise BadInput(
            f"{folder} is an SDK for {earlier}, and cannot also hold one for {target.name}. "
            "Give each target a folder of its own."
        )


def sdk_files(
    program: Program,
    compiled: Compiled,
    bundled: Mapping[str, bytes],
    golden: PackedTrace,
    target: Target,
    prefix: str,
    release: int,
) -> dict[str, bytes]:
    """Every file and C name starts with `prefix`, so that several models can share a folder and an image."""
    selftest = bundled.get(members.SELF_TEST_SOURCE, b"").decode() or short_selftest(program, golden)
    generated = native.generate(program, replace(compiled.options, prefix=prefix)).files
    written = toolchain.sources("selftest.h", "example.c") | {"selftest.c": selftest}
    written = {name: _renamed(text, prefix) for name, text in written.items()} | {
        "example.h": _example(golden, prefix)
    }
    own = f"{prefix}.h"
    body, guard_end, rest = generated[own].rpartition("#endif")
    built = _BUILD_FACTS.format(upper=prefix.upper(), prefix=prefix, release=release, stack=compiled.stack)
    included = {own: f"{body}{built}{written['selftest.h']}\n{guard_end}{rest}"}
    included[f"{prefix}_parameters.c"] = generated[f"{prefix}_parameters.c"]
    sources = {
        f"{prefix}.c": generated[f"{prefix}.c"],
        f"{prefix}_selftest.c": written["selftest.c"],
    }
    objects = {
        f"{name[:-2]}.o": toolchain.compile_object({name: text, **included}, target)
        for name, text in sources.items()
    }
    facts = {
        "format_version": FORMAT_VERSION,
        "target": target.name,
        "compiler_flags": [*target.flags, "-O2", "-ffp-contract=off"],
    }
    texts = {
        **included,
        **sources,
        f"{prefix}_example.c": _with_includes(
            "example.c", {n: written[n] for n in ("example.c", "example.h")}
        ),
        **toolchain.sources("CMakeLists.txt"),
        MARKER: json.dumps(facts, indent=1) + "\n",
    }
    return {
        **{name: text.encode() for name, text in texts.items()},
        f"lib{prefix}.a": toolchain.static_library(objects, target),
        **{name.format(prefix): bundled[member] for member, name in _READY_MADE.items() if member in bundled},
    }


def _renamed(text: str, prefix: str) -> str:
    names = {"model": prefix, "MODEL": prefix.upper()}
    return re.sub(r"\b(model|MODEL)(?=_|\.h)", lambda found: names[found[1]], text)


def _with_includes(name: str, files: Mapping[str, str]) -> str:
    """One file with those others that it includes written out in place, once each."""
    unused = dict(files)

    def include(found: re.Match[str]) -> str:
        return expand(unused.pop(found[1], "")) if found[1] in files else found[0]

    def expand(text: str) -> str:
        return re.sub(r'^#include "(.+)"\n', include, text, flags=re.MULTILINE)

    return expand(unused.pop(name))


def _example(golden: PackedTrace, prefix: str) -> str:
    """A stand-in for the sensors: the first samples of the golden trace."""
    rows = [array("f", row) for row in golden.rows[:EXAMPLE_TICKS]]
    cells = [", ".join(c_float(value) if math.isfinite(value) else "NAN" for value in row) for row in rows]
    samples = "".join(f"        {{{row}}},\n" for row in cells)
    names = "".join(f"    {c_string(output.name)},\n" for output in golden.interface.outputs)
    upper = prefix.upper()
    return f"""\
#define EXAMPLE_TICKS {len(rows)}

static const char *const output_names[{upper}_OUTPUTS] = {{
{names}}};

/* The clock, then the channels. The {upper}_IN_ constants give their positions. */
static void read_sensors(unsigned long tick, float *inputs) {{
    static const float recorded[EXAMPLE_TICKS][{upper}_INPUTS] = {{
{samples}    }};
    memcpy(inputs, recorded[tick], sizeof recorded[tick]);
}}
"""
