"""Adds the runtime and the targets' data, which are on no index, from the checkout around this folder."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGES = {"edgethermo_export": ".", "edgethermo_runtime": "../runtime", "edgethermo_targets": "../targets"}


class Packages(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # An sdist holds all three side by side.
        in_sdist = Path(self.root, "PKG-INFO").exists()
        for name, folder in PACKAGES.items():
            source = Path(self.root, "." if in_sdist else folder, name).resolve()
            place = f"edgethermo_standalone/{name}" if self.target_name == "wheel" else name
            build_data["force_include"][str(source)] = place
