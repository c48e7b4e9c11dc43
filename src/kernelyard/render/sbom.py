"""A binary package's CycloneDX bill of materials. The same manifest gives the same bytes."""

import uuid
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from kernelyard.model.manifest import Manifest, ToolchainPackage
from kernelyard.model.names import OURS
from kernelyard.plumbing import files
from kernelyard.recipe.model import Package

Component = dict[str, Any]


def sbom(manifest: Manifest, package: Package) -> bytes:
    upstream = _source("source", manifest.library, {"version": manifest.version, **manifest.source})
    if package.homepage:
        upstream["externalReferences"].append({"type": "website", "url": package.homepage})
    compiled_in = [upstream]
    compiled_in += [_source("headers", name, pin) for name, pin in sorted(manifest.headers.items())]
    tools = [_tool(each) for each in sorted(manifest.toolchain, key=lambda each: each.name)]
    if manifest.vendor:
        vendor: Component = {"type": "application", "name": manifest.vendor}
        tools.append(vendor | {"scope": "excluded", "properties": _properties({"role": "vendor"})})
    subject = {
        "type": "library",
        "bom-ref": manifest.target,
        "name": manifest.library if manifest.project else OURS + manifest.target,
        "version": manifest.version,
        "description": package.summary,
        "licenses": [{"expression": package.license}],
        "properties": _properties(
            {
                "platform": manifest.platform,
                "build-number": str(manifest.build_number),
                "needs-from-host": manifest.external,
                "network": manifest.network or [],
                "stand-in": ["true"] if manifest.stand_in else [],
            }
        ),
    }
    body = {
        "metadata": {
            "component": subject,
            "tools": {"components": [{"type": "application", "name": "kernelyard"}]},
        },
        "components": compiled_in + tools,
        "dependencies": [
            {"ref": manifest.target, "dependsOn": [each["bom-ref"] for each in compiled_in]}
        ],
    }
    serial = uuid.uuid5(uuid.NAMESPACE_OID, files.digest(body)).urn
    head = {"bomFormat": "CycloneDX", "specVersion": "1.6", "serialNumber": serial, "version": 1}
    return files.json_bytes(head | body)


def _source(role: str, name: str, pin: Mapping[str, str | list[str]]) -> Component:
    component: Component = {"type": "library", "bom-ref": f"{role}:{name}", "name": name}
    if version := pin.get("version") or pin.get("commit"):
        component["version"] = version
    if project := pin.get("pypi"):
        release = f"@{quote(str(version))}" if version else ""
        component["purl"] = f"pkg:pypi/{str(project).lower().replace('_', '-')}{release}"
    if licence := pin.get("license"):
        component["licenses"] = [{"expression": licence}]
    if "sha256" in pin:
        component["hashes"] = [{"alg": "SHA-256", "content": pin["sha256"]}]
    places = {"git": "vcs", "url": "source-distribution"}
    component["externalReferences"] = [
        {"type": kind, "url": pin[key]} for key, kind in places.items() if key in pin
    ]
    rest = {k: pin[k] for k in ("commit", "path", "wheel", "include", "patches") if k in pin}
    return component | {"scope": "required", "properties": _properties({"role": role, **rest})}


def _tool(package: ToolchainPackage) -> Component:
    version, build = quote(package.version), quote(package.build)
    return {
        "type": "application",
        "bom-ref": f"toolchain:{package.name}",
        "name": package.name,
        "version": package.version,
        "purl": f"pkg:conda/{package.name}@{version}?build={build}&channel=conda-forge",
        "hashes": [{"alg": "SHA-256", "content": package.sha256}],
        # CycloneDX's word for what a build uses and the product does not need.
        "scope": "excluded",
        "properties": _properties({"role": "toolchain"}),
    }


def _properties(facts: Mapping[str, str | list[str]]) -> list[dict[str, str]]:
    return [
        {"name": f"kernelyard:{name}", "value": value}
        for name, values in facts.items()
        for value in ([values] if isinstance(values, str) else values)
    ]
