"""A target's manifest, from its recipe and its lock."""

from itertools import zip_longest

from kernelyard.fetch.source import source_key
from kernelyard.model.manifest import BinaryPromise, Manifest, ToolchainPackage
from kernelyard.plumbing import files
from kernelyard.plumbing.steps import redact
from kernelyard.recipe import Target
from kernelyard.recipe.model import Source
from kernelyard.render.sbom import sbom
from kernelyard.toolchain.compilers import Toolchain


def manifest(target: Target, toolchain: Toolchain) -> Manifest:
    settings, levels = target.settings, target.cpu_levels
    folders = ["lib", *(f"lib/glibc-hwcaps/{level}" for level in levels[1:])]
    binaries = [
        BinaryPromise(
            file=f"{folder}/{target.library_file}",
            cpu_level=level,
            device_code=settings.devices,
            dispatches=settings.dispatches,
        )
        for folder, level in zip_longest(folders, levels)
    ]
    return Manifest(
        format=1,
        library=target.library.name,
        target=target.name,
        platform=target.platform.name,
        version=target.recipe.package.version,
        build_number=target.recipe.package.build_number,
        source=_origin(target.recipe.source),
        source_key=source_key(target.library, target.recipe.source),
        headers={name: _origin(each) for name, each in target.recipe.headers.items()},
        toolchain=[
            ToolchainPackage(name=p.parts[0], version=p.parts[1], build=p.parts[2], sha256=p.sha256)
            for p in toolchain.build
        ],
        glibc=(toolchain.glibc or target.glibc) if target.platform.is_linux else None,
        hardware=settings.hardware,
        cuda=target.cuda,
        vendor=toolchain.vendor,
        external=settings.external,
        from_dependencies=settings.from_dependencies,
        opens=settings.opens,
        optional=settings.optional,
        host_requires=settings.host_requires,
        requires=settings.wheel_requires,
        defines=settings.defines,
        stand_in=toolchain.stand_in,
        audit_waivers=settings.audit_waivers,
        binaries=binaries,
        cpu_probe=f"lib/kernelyard/{target.name}/cpu_probe.so" if levels else None,
    )


def records(described: Manifest, target: Target) -> dict[str, bytes]:
    """The files in which a binary package describes itself."""
    return {
        "manifest.json": files.json_bytes(described.model_dump()),
        "sbom.cdx.json": sbom(described, target.recipe.package),
    }


def _origin(source: Source) -> dict[str, str | list[str]]:
    given = source.model_dump(exclude_defaults=True)
    return {key: redact(value) if isinstance(value, str) else value for key, value in given.items()}
