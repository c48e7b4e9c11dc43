"""The CPU time of qmm's x86-64 matrix beside upstream's CMake, and whether the SASS is the same.

qmm_matrix.py                  build both sides from nothing, which takes 90 CPU-minutes
qmm_matrix.py OURS UPSTREAMS   only compare two libraries' machine code
"""

import hashlib
import os
import re
import resource
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from pathlib import Path

from elftools.elf.elffile import ELFFile

from kernelyard.build.place import place
from kernelyard.fetch.source import fetch_source
from kernelyard.model.platforms import host_platform
from kernelyard.plumbing.cache import Cache
from kernelyard.recipe import Repository, Target

CHECKOUT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(CHECKOUT))

from tests.support.conda import conda_prefix  # noqa: E402


def cpu_minutes(*command: str | Path) -> float:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) / 60

    before = used()
    subprocess.run(command, cwd=CHECKOUT, check=True, stdout=subprocess.DEVNULL)
    return used() - before


def kernels(library: Path) -> Counter[tuple[str, str]]:
    """Each kernel's name, without the hash of its file's path, and a digest of its instructions."""
    cuobjdump = conda_prefix("cuda-cuobjdump", "cuda-version 13.0.*") / "bin/cuobjdump"
    found: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        command = [cuobjdump, "--extract-elf", "all", library.resolve()]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        for cubin in Path(folder).iterdir():
            with cubin.open("rb") as file:
                for section in ELFFile(file).iter_sections("SHT_PROGBITS"):
                    if section.name.startswith(".text."):
                        name = re.sub(r"\d+_GLOBAL__N__\w+?_cu_[0-9a-f]{8}", "", section.name)
                        found[name, hashlib.sha256(section.data()).hexdigest()] += 1
    return found


def compare(ours: Path, upstreams: Path) -> bool:
    mine, theirs = kernels(ours), kernels(upstreams)
    print(
        f"{ours.name}: {(mine & theirs).total()} of upstream's {theirs.total()} kernels identical"
    )
    return bool(mine) and mine == theirs


def build_upstream(target: Target, folder: Path) -> float:
    placed, sm = place(Cache.default(), target, folder), target.variant.removeprefix("sm")
    unpatched = target.recipe.source.model_copy(update={"patches": []})
    source = fetch_source(Cache.default(), target.library, unpatched) / "csrc/quantized_matmul"
    tools, host = (placed / "toolchain/bin").resolve(), (placed / "host").resolve()
    defines = {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_MAKE_PROGRAM": tools / "ninja",
        "CMAKE_CXX_COMPILER": tools / "x86_64-conda-linux-gnu-g++",
        "CMAKE_CUDA_HOST_COMPILER": tools / "x86_64-conda-linux-gnu-g++",
        "CMAKE_CUDA_COMPILER": tools / "nvcc",
        "CMAKE_CUDA_FLAGS": f"-I{host}/targets/x86_64-linux/include",
        "CMAKE_PREFIX_PATH": host,
        "EJKERNEL_CUDA_ARCH": sm,
        "EJKERNEL_JAX_FFI_INCLUDE": placed / "headers/xla/jaxlib/include",
        "EJKERNEL_CUTLASS_INCLUDE": placed / "headers/cutlass/cutlass_library/source/include",
    }
    options = [f"-D{name}={value}" for name, value in defines.items()]
    cpu_minutes(tools / "cmake", "-G", "Ninja", "-S", source, "-B", folder, *options)
    return cpu_minutes(tools / "cmake", "--build", folder, "-j", "1")


def matrix(folder: Path) -> bool:
    os.environ["KERNELYARD_CACHE"] = str(folder / "cache")
    tool = (sys.executable, "-m", "kernelyard")
    cpu_minutes(*tool, "fetch", "qmm")
    ours, theirs, same = cpu_minutes(*tool, "build", "qmm", "--dist", folder), 0.0, True
    for target in Repository(CHECKOUT).select(["qmm"], host_platform()):
        theirs += build_upstream(target, folder / target.name)
        (wheel,) = folder.glob(f"{target.module}-*.whl")
        print(f"{wheel.name}: {wheel.stat().st_size / 1e6:.1f} MB")
        with zipfile.ZipFile(wheel) as archive:
            library = archive.extract(f"{target.module}/lib/{target.library_file}", folder)
        same &= compare(Path(library), folder / target.name / target.library_file)
    print(f"kernelyard {ours:.1f} CPU-minutes, upstream {theirs:.1f}: {ours / theirs:.2f}x")
    return same


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not (compare(*map(Path, sys.argv[1:])) if sys.argv[1:] else matrix(Path(scratch))))
