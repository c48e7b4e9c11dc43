"""A real front and the runtime, laid out around small libraries, for tests of selection."""

from kernelyard.kinds.library.names import wheel_folder
from kernelyard.model.platforms import host_platform
from kernelyard.model.toolchain import Toolchain
from kernelyard.plumbing import files
from kernelyard.render.manifest import manifest
from kernelyard.repository import Repository
from tests.support.commands import CHECKOUT, program, run


def lay_out_front(site, library):
    module = f"kernelyard_{library}"
    files.write_tree(site / module, files.read_tree(CHECKOUT / f"wheels/{library}/front" / module))
    runtime = files.read_tree(CHECKOUT / "src/kernelyard/runtime")
    files.write_tree(site / "kernelyard_runtime", runtime)


def lay_out_target(site, name, source, *flags):
    """A target's folder, with the recipe's manifest and a library made from C++ `source`."""
    (target,) = Repository(CHECKOUT).select([name], host_platform())
    described = manifest(target, Toolchain()).model_dump() | {"from_dependencies": {}}
    folder = site / wheel_folder(target)
    files.write_tree(
        folder, {"manifest.json": files.json_bytes(described), "a.cc": source.encode()}
    )
    for output, compiler in (
        (described["cpu_probe"], ("gcc", CHECKOUT / "cmake/cpu_probe.c")),
        (described["binaries"][0]["file"], (program("g++"), folder / "a.cc", *flags)),
    ):
        (folder / output).parent.mkdir(parents=True, exist_ok=True)
        run(*compiler, "-shared", "-fPIC", "-o", folder / output)
    for other_level in described["binaries"][1:]:
        files.copy(folder / described["binaries"][0]["file"], folder / other_level["file"])
