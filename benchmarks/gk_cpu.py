"""gk-cpu's wheel beside its peers: an unchanged rebuild, `load()`, and matrix products."""

import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kernelyard.build.place import place
from kernelyard.model.platforms import host_platform
from kernelyard.plumbing.cache import Cache
from kernelyard.recipe import Repository

CHECKOUT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(CHECKOUT / "wheels/gk/smoke"))

from gk_api import F16, F32, Q8_0, Gk, Graph, encode  # noqa: E402

TIMED = "import time; t = time.perf_counter(); {}; print(time.perf_counter() - t)"


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True, cwd=CHECKOUT).stdout


def rebuild(dist: Path) -> None:
    times = []
    for _ in range(6):
        started = time.perf_counter()
        run(sys.executable, "-m", "kernelyard", "build", "gk-cpu", "--dist", dist)
        times.append(time.perf_counter() - started)
    print(f"unchanged rebuild, both formats: {statistics.median(times[1:]):.2f} s")


def load(python: Path, library: str) -> None:
    ways = (
        "import kernelyard_gk; kernelyard_gk.load()",
        f"import ctypes; ctypes.CDLL({library!r})",
    )
    rounds = [[float(run(python, "-c", TIMED.format(way))) for way in ways] for _ in range(40)]
    ours, bare = np.median(rounds, axis=0) * 1000
    print(f"import and load() {ours:.1f} ms, import and ctypes.CDLL {bare:.1f} ms")


def build_native(folder: Path) -> Path:
    """Upstream's own CMake with its defaults, which include -march=native, and the same GCC."""
    (target,) = Repository(CHECKOUT).select(["gk-cpu"], host_platform())
    placed = place(Cache.default(), target, folder)
    tools = (placed / "toolchain/bin").resolve()
    gcc, gxx = (tools / f"{target.platform.machine}-conda-linux-gnu-{n}" for n in ("gcc", "g++"))
    compilers = (f"-DCMAKE_C_COMPILER={gcc}", f"-DCMAKE_CXX_COMPILER={gxx}")
    run(tools / "cmake", "-S", placed / "source/vendor/engine/gk", "-B", folder, *compilers)
    run(tools / "cmake", "--build", folder, "--target", "gk", "--parallel", str(os.cpu_count()))
    whole = ("-Wl,--whole-archive", folder / "libgk.a", "-Wl,--no-whole-archive", "-Wl,-Bsymbolic")
    run(gxx, "-shared", "-pthread", *whole, "-o", folder / "native.so")
    return folder / "native.so"


def product_times(libraries: Sequence[Path], kind: int) -> list[float]:
    """The best of 200 interleaved 2048 x 2048 x 16 products from each library, on one thread."""
    random = np.random.default_rng(0)
    stored, weights = encode(kind, random.standard_normal((2048, 2048)))
    inputs = random.standard_normal((16, 2048), np.float32)
    prepared = []
    for path in libraries:
        cdll = ctypes.CDLL(str(path))
        gk = Gk(cdll)
        graph = Graph(gk, gk.devices()["CPU"])
        left, right = (
            graph.tensor(kind, weights.shape, stored),
            graph.tensor(F32, (16, 2048), inputs),
        )
        backend, nodes = graph.prepare(graph.apply("mul_mat", left, right))
        cdll.gk_backend_cpu_set_n_threads(ctypes.c_void_p(backend), 1)
        prepared.append((gk, backend, nodes))
    best = [float("inf")] * len(libraries)
    for _ in range(200):
        for index, (gk, backend, nodes) in enumerate(prepared):
            started = time.perf_counter()
            gk.backend_graph_compute(backend, nodes)
            best[index] = min(best[index], (time.perf_counter() - started) * 1000)
    return best


def main(folder: Path) -> None:
    rebuild(folder / "dist")
    venv.create(folder / "env", symlinks=True)
    python = folder / "env/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", *folder.glob("dist/*.whl"))
    library = run(python, "-c", "import kernelyard_gk; print(kernelyard_gk.load().path)").strip()
    load(python, library)
    native = build_native(folder / "native")
    for name, kind in {"f32": F32, "f16": F16, "q8_0": Q8_0}.items():
        ours, theirs = product_times([Path(library), native], kind)
        print(
            f"{name}: wheel {ours:.2f} ms, native {theirs:.2f} ms: {theirs / ours:.2f}x its speed"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
