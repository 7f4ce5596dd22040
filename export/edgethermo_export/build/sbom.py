"""The bill of materials of a bundle or an SDK, in CycloneDX 1.6."""

import json
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from hashlib import sha256
from importlib import metadata
from typing import Any

from edgethermo_runtime.bundle.manifest import Manifest
from edgethermo_runtime.version import __version__

# What a back end needs on the device. Native code needs nothing, not even a C library.
_ENGINES = {"onnx": "onnxruntime", "tensorrt": "tensorrt"}


def bill_of_materials(manifest: Manifest, files: Mapping[str, bytes], time: int) -> bytes:
    """`time` is in Unix seconds. The same arguments give the same bytes."""
    facts = {"target": manifest.target.name, "backend": manifest.backend}
    facts |= {key: manifest.provenance[key] for key in ["family"] if key in manifest.provenance}
    model = _component("machine-learning-model", manifest.asset or "model", str(manifest.release)) | {
        "properties": [{"name": f"edgethermo:{key}", "value": str(value)} for key, value in facts.items()]
    }
    components = [
        _component("library", "edgethermo", __version__)
        | {"purl": f"pkg:generic/edgethermo@{__version__}", "description": "Kernels and support code"}
    ]
    if engine := _ENGINES.get(manifest.backend):
        components.append(_component("library", engine) | {"description": "Installed on the device"})
    components += [
        _component("file", name) | {"hashes": [{"alg": "SHA-256", "content": sha256(content).hexdigest()}]}
        for name, content in sorted(files.items())
    ]
    zig = metadata.version("ziglang")
    tools = [
        _component("application", "edgethermo-export", __version__),
        _component("application", "ziglang", zig) | {"purl": f"pkg:pypi/ziglang@{zig}"},
    ]
    body = {
        "metadata": {
            "timestamp": f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}",
            "tools": {"components": tools},
            "component": model,
        },
        "components": components,
        "dependencies": [{"ref": model["bom-ref"], "dependsOn": [each["bom-ref"] for each in components]}],
    }
    serial = uuid.uuid5(uuid.NAMESPACE_OID, json.dumps(body))
    head = {"bomFormat": "CycloneDX", "specVersion": "1.6", "serialNumber": serial.urn, "version": 1}
    return json.dumps(head | body, indent=1).encode() + b"\n"


def _component(kind: str, name: str, version: str | None = None) -> dict[str, Any]:
    return {"type": kind, "bom-ref": f"{kind}:{name}", "name": name} | (
        {"version": version} if version else {}
    )
