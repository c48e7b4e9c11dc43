"""`quantize` and `dequantize` beside the same calls from C, and beside the `gguf` package.

usage: gk_arrays.py [SIZE [TYPE...]]     a SIZE x SIZE matrix, 4096 by default
"""

import ctypes
import os
import shlex
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from timeit import timeit
from typing import Any

import gguf
import numpy as np
from gk_cpu import installed, run

THREADS = len(os.sched_getaffinity(0))
# gk has no function of its own for most of what is done with these.
NOT_GKS = {"f32", "f64", "i8", "i16", "i32", "i64", "q8_1", "q8_k"}
PEER = """
#include <gk.h>

/* A cast of a to `type` or, given x, the product of the two. */
int compute(void *a, int a_type, void *x, void *to, int type, int rows, int length, int x_rows,
            int threads) {
    struct gk_ctx *context = gk_init((struct gk_init_params){1 << 14, NULL, true});
    struct gk_tensor *left = gk_new_tensor_2d(context, a_type, length, rows);
    struct gk_tensor *right = gk_new_tensor_2d(context, GK_TYPE_F32, length, x_rows);
    struct gk_tensor *node = x ? gk_mul_mat(context, left, right) : gk_cast(context, left, type);
    left->data = a, right->data = x, node->data = to;
    struct gk_cgraph *graph = gk_new_graph_custom(context, 8, false);
    gk_build_forward_expand(graph, node);
    int status = gk_graph_compute(graph, threads);
    gk_free(context);
    return status;
}
"""
Call = Callable[[], Any]


def compiled_peer(python: Path, folder: Path) -> Any:
    (folder / "peer.c").write_text(PEER)
    found = run(python, "-m", "kernelyard_gk", "--pkgconfigdir").strip()
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", f"{found}/gk.pc"))
    run("cc", "-O2", "-shared", "-fPIC", folder / "peer.c", *flags, "-o", folder / "peer.so")
    return ctypes.CDLL(str(folder / "peer.so")).compute


def best(*calls: Call, seconds: float) -> list[float]:
    """In milliseconds, over interleaved rounds: at least two, and as many as fit in the time."""
    rounds, end = [], time.perf_counter() + seconds
    while len(rounds) < 2 or time.perf_counter() < end:
        rounds.append([timeit(call, number=1) for call in calls])
    return list(np.min(rounds, axis=0) * 1000)


def row(arrays: Any, peer: Any, name: str, weights: np.ndarray) -> str:
    number, made = arrays.qtypes()[name], {}

    def in_c(a: np.ndarray, a_type: int, like: np.ndarray, new: int) -> np.ndarray:
        result = np.empty_like(like)  # Fresh pages, as `arrays` has.
        assert peer(a.ctypes, a_type, None, result.ctypes, new, *weights.shape, 1, THREADS) == 0
        return result

    def timed(ours: Call, theirs: Call, in_gguf: Call) -> list[str]:
        calls = (lambda: made.update(ours=ours()), lambda: made.update(theirs=theirs()))
        mine, c = best(*calls, seconds=0.7)
        assert np.allclose(made["ours"], made["theirs"], rtol=0, atol=1e-3)
        cells = [f"{mine:.1f}", f"{mine / c:.2f}", ""]
        with suppress(NotImplementedError, ValueError):
            cells[-1] = f"{best(in_gguf, seconds=0.3)[0]:.0f}"
        return cells

    cells = timed(
        lambda: arrays.quantize(weights, name),
        lambda: in_c(weights, 0, made["ours"], number),
        lambda: gguf.quantize(weights, gguf.GGMLQuantizationType(number)),
    )
    packed = made["ours"]
    cells += timed(
        lambda: arrays.dequantize(packed, name),
        lambda: in_c(packed, number, weights, 0),
        lambda: gguf.dequantize(packed, gguf.GGMLQuantizationType(number)),
    )
    return f"| `{name}` | {' | '.join(cells)} |"


def main(folder: Path, size: int, names: list[str]) -> None:
    python = installed(folder)
    sys.path += map(str, folder.glob("env/lib/*/site-packages"))
    from kernelyard_gk import arrays

    peer, random = compiled_peer(python, folder), np.random.default_rng(0)
    weights = random.standard_normal((size, size), np.float32)
    print("| Type | quantize | ÷ C | gguf | dequantize | ÷ C | gguf |")
    print("| --- " * 7 + "|")
    for name in names or sorted(arrays.qtypes().keys() - NOT_GKS):
        print(row(arrays, peer, name, weights), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 4096, sys.argv[2:])
