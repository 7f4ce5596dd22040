"""The static program's CSV, decimal and calendar code under ASan and UBSan, against the Python runtime.

EDGETHERMO_FUZZ_CASES asks for a longer run.
"""

import io
import os
import random
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from edgethermo_export import signals as s
from edgethermo_export.assembly import build
from edgethermo_export.build.packed_trace import PackedTrace
from edgethermo_export.build.static_program import program_sources
from edgethermo_export.exporting import export
from edgethermo_export.program.model import GoldenTrace, Model
from edgethermo_runtime import BadInput, load
from edgethermo_runtime.bundle.manifest import HEADER, SOURCES
from edgethermo_runtime.interface import Channel, Output, Timing
from edgethermo_runtime.stepping.piping import Pipe

CASES = int(os.environ.get("EDGETHERMO_FUZZ_CASES", 600))
SEEDS = [
    b'time,x,note\n2024-10-27T02:30:00,61.5,"a,""b"""\r\n2024-10-27 02:30,-1.25e-3,\n',
    b'\xef\xbb\xbfX ,"Date"\n1e38,20240229T235959.999+0100\nN/A,2024-03-01T01:00Z\n',
    b"time,x\n1970-01-01T12:00:00.000001-03:30,0.000000000000000000000000000000000000000000001401298464324817\n",
    b"time,x\n2099-12-30,340282346638528859811704183484516925440\n2099-12-30T01,16777217\n",
]
PIECES = [
    *(bytes([byte]) for byte in b'0123456789,"\r\n.eE+-:TZ \t_\0\xff'),
    b"9" * 250,
    b"0" * 250,
    b"e-99999999999",
    b"nan",
]


def mutated(chance):
    text = bytearray(chance.choice(SEEDS))
    for _ in range(chance.choice([1, 1, 2, 5])):
        at = chance.randrange(len(text))
        text[at : at + chance.choice([0, 1, 1, 4])] = chance.choice([*PIECES, b""])
    return bytes(text)


@pytest.fixture
def bundle(tmp_path):
    outputs = [(Output("y"), s.channel("x") + 0), (Output("clock"), s.clock())]
    program = build([Channel("x")], outputs, Timing(1800, 0, "Europe/Berlin"))
    model = Model(program, GoldenTrace.record(program, np.ones((4, 2), np.float32)), {"trained_at": 1})
    return export(model, tmp_path / "echo.etb").path


def sanitized(stream, compiler, folder):
    bundle = stream.bundle
    golden = PackedTrace(stream.interface, *map(bytes, bundle.golden()), bundle.manifest.tolerance)
    files = {
        name.removeprefix(SOURCES): bundle.read(name).decode()
        for name in bundle.manifest.files
        if name.startswith(SOURCES)
    }
    files |= program_sources(bundle.read(HEADER).decode(), golden)
    files["linux.h"] = Path(__file__).with_name("sanitized_linux.h").read_text()
    for name, text in files.items():
        (folder / name).write_text(text)
    checks = [
        "-fsanitize=address,undefined,float-cast-overflow",
        "-fno-sanitize-recover=all",
        "-ffp-contract=off",
    ]
    subprocess.run(
        [compiler, "-O1", *checks, "program.c", "model.c", "-lm", "-o", "program"], cwd=folder, check=True
    )
    return folder / "program"


def test_no_input_breaks_the_static_program_or_is_read_otherwise_than_in_python(bundle, installed, tmp_path):
    stream, chance = load(bundle), random.Random(0)
    cases = [*SEEDS, b"time,x" + b"," * 20_000, *(mutated(chance) for _ in range(CASES))]
    packed = b"".join(len(case).to_bytes(4, "little") + case for case in cases)
    result = subprocess.run(sanitized(stream, installed("gcc"), tmp_path), input=packed, capture_output=True)
    answers = re.findall(rb"([^\0]*)\0(.)", result.stdout)
    assert not re.search(rb"Sanitizer|runtime error", result.stderr), result.stderr[-3000:]
    assert {status for _, status in answers} == {b"0", b"2"}
    beyond_its_years = 0
    for case, (output, status) in zip(cases, answers, strict=True):
        stream.tick, sink = None, io.BytesIO()
        try:
            Pipe(stream, sink, lambda note: None).run(io.BytesIO(case), "input")
        except BadInput:
            assert status == b"2", case
        else:
            if status == b"2":
                beyond_its_years += 1
                years = [int(line[:4]) for line in sink.getvalue().splitlines()[1:]]
                assert not 1970 <= min(years) <= max(years) <= 2099, case
            else:
                assert output == sink.getvalue(), case
    assert beyond_its_years <= result.stderr.count(b"outside the years")
