"""Packed weights of every type that a backend multiplies, with the values that they stand for."""

import numpy as np
from gk_api import F32, Graph

WEIGHT_TYPES = {
    "f32": 0,
    "f16": 1,
    "q4_0": 2,
    "q4_1": 3,
    "q5_0": 6,
    "q5_1": 7,
    "q8_0": 8,
    "q2_k": 10,
    "q3_k": 11,
    "q4_k": 12,
    "q5_k": 13,
    "q6_k": 14,
    "iq2_xxs": 16,
    "iq2_xs": 17,
    "iq3_xxs": 18,
    "iq1_s": 19,
    "iq4_nl": 20,
    "iq3_s": 21,
    "iq2_s": 22,
    "iq4_xs": 23,
    "iq1_m": 29,
    "bf16": 30,
    "tq1_0": 34,
    "tq2_0": 35,
    "mxfp4": 39,
    "nvfp4": 40,
    "q1_0": 41,
    "q2_0": 42,
}
# gk_cast writes nothing for these, which need an importance matrix. Each block is an f16 scale and
# then indices of which every value is valid, so random bytes serve.
_DRAWN = {"iq2_xxs": 0.01, "iq2_xs": 0.01, "iq1_s": 0.1}
_RUN = 256
"""A whole number of blocks of every type."""
_RUNS = 31
_pools = {}


def weights(gk, name, shape):
    """The bytes of a seeded array, and its values as gk's CPU decodes them.

    Quantizing is slow, so the array is drawn from a few runs that were quantized once.
    """
    random = np.random.default_rng(shape)
    if name in ("f32", "f16"):
        stored = random.standard_normal(shape, np.float32).astype(f"float{name[1:]}")
        return stored, stored.astype(np.float32)
    if name not in _pools:
        _pools[name] = _pool(gk, name)
    # A row shorter than a run takes the first blocks of one.
    run = min(shape[-1], _RUN)
    chosen = random.integers(_RUNS, size=(*shape[:-1], shape[-1] // run))
    packed, values = (each[:, : each.shape[1] * run // _RUN][chosen] for each in _pools[name])
    return packed, values.reshape(shape)


def _pool(gk, name):
    kind, shape, cpu = WEIGHT_TYPES[name], (_RUNS, _RUN), gk.devices()["CPU"]
    random = np.random.default_rng(0)
    with Graph(gk, cpu) as graph:
        if name in _DRAWN:
            size = gk.nbytes(graph.shaped(kind, shape)) // _RUNS
            packed = random.integers(256, size=(_RUNS, size), dtype=np.uint8)
            packed[:, :2] = np.float16([_DRAWN[name]]).view(np.uint8)
        else:
            source = graph.tensor(F32, shape, random.standard_normal(shape, np.float32))
            packed = graph.compute(graph.apply("cast", source, kind), np.uint8)
    with Graph(gk, cpu) as graph:
        values = graph.compute(graph.apply("cast", graph.tensor(kind, shape, packed), F32))
    assert 0.1 < values.std() < 10
    return packed.reshape(_RUNS, -1), values.reshape(shape)
