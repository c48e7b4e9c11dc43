"""A target's manifest, from its recipe and its lock."""

from kernelyard.manifest import BinaryPromise, Manifest, ToolchainPackage
from kernelyard.recipe import Target
from kernelyard.steps import redact
from kernelyard.toolchain.compilers import Toolchain


def manifest(target: Target, toolchain: Toolchain) -> Manifest:
    name, levels = target.settings.library, target.cpu_levels
    binaries = [BinaryPromise(file=f"lib/{name}", cpu_level=levels[0] if levels else None)]
    binaries += [
        BinaryPromise(file=f"lib/glibc-hwcaps/{level}/{name}", cpu_level=level)
        for level in levels[1:]
    ]
    source = target.recipe.source.model_dump(exclude_defaults=True)
    return Manifest(
        format=1,
        library=target.library.name,
        target=target.name,
        platform=target.platform.name,
        version=target.recipe.package.version,
        build_number=target.recipe.package.build_number,
        source={k: redact(v) if isinstance(v, str) else v for k, v in source.items()},
        toolchain=[
            ToolchainPackage(name=p.parts[0], version=p.parts[1], build=p.parts[2], sha256=p.sha256)
            for p in toolchain.build
        ],
        glibc=target.recipe.toolchain.glibc if target.platform.is_linux else None,
        external=target.settings.external,
        binaries=binaries,
        cpu_probe=f"lib/kernelyard/{target.name}/cpu_probe.so" if levels else None,
    )
