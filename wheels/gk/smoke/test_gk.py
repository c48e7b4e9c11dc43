"""Matrix products from the installed libgk, against NumPy's."""

from pathlib import Path

import kernelyard_gk
import numpy as np
import pytest
from gk_api import F16, F32, Q8_0, Graph, encode

# Relative error. gk rounds the other operand to the weights' type, and a GPU may use TF32 for f32.
TOLERANCES = {"f32": (F32, 2e-3), "f16": (F16, 2e-3), "q8_0": (Q8_0, 2e-2)}


def test_the_front_selects_this_artifact(smoke):
    smoke.selected(kernelyard_gk.load())
    assert Path(kernelyard_gk.get_include(), "gk.h").is_file()
    assert Path(kernelyard_gk.get_cmake_dir(), "gkConfig.cmake").is_file()


def test_it_was_compiled_for_its_level(smoke, binary, gk):
    features = gk.features(gk.devices()["CPU"])
    assert ("AVX2" in features) == (binary.cpu_level in ("x86-64-v3", "x86-64-v4"))
    assert ("AVX512F" in features) == (binary.cpu_level == "x86-64-v4")
    assert ("NEON" in features) == (binary.cpu_level is None)
    smoke.loaded(binary)


@pytest.mark.parametrize("columns", [1, 19])
@pytest.mark.parametrize("weight_type", TOLERANCES)
@pytest.mark.parametrize("where", ["its own device", "the CPU beside it"])
def test_matrix_product(smoke, gk, request, where, weight_type, columns):
    if where == "its own device":
        device = request.getfixturevalue("device")
    elif smoke.manifest["hardware"] == "cpu":
        pytest.skip("the CPU is its own device")
    else:
        device = gk.devices()["CPU"]
    kind, tolerance = TOLERANCES[weight_type]
    random = np.random.default_rng(0)
    stored, weights = encode(kind, random.standard_normal((67, 288)))
    inputs = random.standard_normal((columns, 288), np.float32)

    with Graph(gk, device) as graph:
        left = graph.tensor(kind, weights.shape, stored)
        right = graph.tensor(F32, inputs.shape, inputs)
        product = graph.compute(graph.apply("mul_mat", left, right))

    expected = (inputs @ weights.T).ravel()
    assert np.linalg.norm(product - expected) < tolerance * np.linalg.norm(expected)
