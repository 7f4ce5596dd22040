import subprocess
import sys

HEAVY = {"numpy", "pandas", "torch", "xgboost", "pmdarima", "sklearn", "onnx", "pydantic"}


def imported_by(*arguments):
    script = "import sys\nfrom edgethermo.cli import app\napp(standalone_mode=False)\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).split())


def test_help_loads_no_heavy_library():
    assert not imported_by("--help") & HEAVY
    assert not imported_by("train", "--help") & HEAVY
