import subprocess
import sys

HEAVY = {"numpy", "pandas", "torch", "xgboost", "pmdarima", "sklearn", "onnx"}


def imported_by(*arguments):
    script = (
        "import sys, edgethermo.cli as cli; cli.app(standalone_mode=False); sys.exit(' '.join(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert "Usage" in result.stdout
    return set(result.stderr.split())


def test_help_loads_no_heavy_library():
    assert not imported_by("--help") & HEAVY
    assert not imported_by("train", "--help") & HEAVY
