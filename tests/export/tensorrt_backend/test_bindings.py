"""The stand-in offers nothing that NVIDIA's own bindings lack, in versions 8.6, 10.3 and 11.4.

The bindings are on PyPI but their libraries are not. Empty functions under the libraries' names are enough
to import them and read their names and signatures.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from tests.conftest import GATEWAY

HERE = Path(__file__).parent


@pytest.mark.parametrize("version", ["8.6", "10.3", "11.4"])
def test_every_name_and_parameter_of_the_stand_in_is_real(version, installed, tmp_path):
    folder = GATEWAY / "tensorrt-bindings" / version
    if not folder.is_dir():
        pytest.skip(f"TensorRT's bindings are not in {folder}; see docs/jetson.md")
    with (folder / "tensorrt_bindings" / "tensorrt.so").open("rb") as file:
        elf = ELFFile(file)
        needed = [tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")]
        wanted = [
            s.name for s in elf.get_section_by_name(".dynsym").iter_symbols() if s["st_shndx"] == "SHN_UNDEF"
        ]
    empty = "".join(
        f"long {n}(void) {{ return 0; }}" for n in wanted if re.match(r"(create|get|init)[A-Z]|_ZN\d+nv", n)
    )
    for library in (name for name in needed if name.startswith("libnv")):
        command = [installed("gcc"), "-shared", "-xc", "-", "-o", tmp_path / library]
        subprocess.run(command, input=empty, text=True, check=True)

    environment = {"PYTHONPATH": str(folder), "LD_LIBRARY_PATH": str(tmp_path), "STAND_IN_VERSION": version}
    result = subprocess.run(
        [GATEWAY / "bin/python", HERE / "stand_in" / "surface.py"],
        env=os.environ | environment | {"ORT_DISABLE_TELEMETRY": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    assert {"IExecutionContext.execute_async_v3", "BuilderFlag.TF32"} < set(result.stdout.split())
