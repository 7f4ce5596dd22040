import subprocess
import sys

HEAVY = {"numpy", "pandas", "torch", "xgboost", "pmdarima", "sklearn", "onnx"}


def imported_by(*arguments):
    script = "import sys\nfrom edgethermo.cli import app\napp(standalone_mode=False)\nprint(*sys.modules, file=sys.stderr)"
    return set(
        subprocess.run(
            [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
        ).stderr.split()
    )


def test_help_loads_no_heavy_library():
    assert not imported_by("--help") & HEAVY
    assert not imported_by("train", "--help") & HEAVY
