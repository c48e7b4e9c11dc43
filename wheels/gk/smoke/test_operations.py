"""Each operation on the target's device, against gk's CPU backend."""

from ctypes import c_bool, c_float

import numpy as np
import pytest
from gk_api import F16, F32, I32, I64, Graph

SHAPE = (3, 5, 64)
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
    "iq4_nl": 20,
    "iq4_xs": 23,
    "bf16": 30,
    "mxfp4": 39,
}


class Operands:
    """Seeded tensors in a graph, the same for each device."""

    def __init__(self, graph):
        self.graph, self.random = graph, np.random.default_rng(0)

    def real(self, shape=SHAPE, low=-2, kind=F32):
        values = self.random.uniform(low, 2, shape).astype({F32: "f4", F16: "f2"}[kind])
        return self.graph.tensor(kind, shape, values)

    def indices(self, values, kind=I32):
        values = np.array(values, {I32: "i4", I64: "i8"}[kind])
        return self.graph.tensor(kind, values.shape, values)


def on_one(*extra, low=-2):
    return lambda t: (t.real(low=low), *extra)


def rope(dimensions, mode):
    return lambda t: (t.real(), t.indices([0, 3, 11]), dimensions, mode)


UNARY = "abs sgn neg step tanh elu relu sigmoid gelu gelu_quick gelu_erf silu hardswish "
UNARY += "hardsigmoid exp expm1 softplus floor ceil round trunc sqr sin cos "
UNARY += "dup soft_max sum_rows mean"
OPERATIONS = {
    **dict.fromkeys(UNARY.split(), on_one()),
    **dict.fromkeys(("sqrt", "log"), on_one(low=0.1)),
    **dict.fromkeys(("norm", "rms_norm", "l2_norm"), on_one(c_float(1e-5))),
    **dict.fromkeys(("scale", "fill"), on_one(c_float(0.3))),
    **dict.fromkeys(("diag_mask_inf", "diag_mask_zero"), on_one(2)),
    **dict.fromkeys(("add", "sub", "mul", "div"), lambda t: (t.real(), t.real((5, 64), low=0.5))),
    **{f"glu {kind}": on_one(kind, c_bool(False)) for kind in (0, 1, 2, 4, 5)},
    "glu_split": lambda t: (t.real(), t.real(), 2),
    "clamp": on_one(c_float(-0.5), c_float(1)),
    "leaky_relu": on_one(c_float(0.1), c_bool(False)),
    "cont": lambda t: (t.graph.apply("transpose", t.real()),),
    "cpy": lambda t: (t.real(kind=F16), t.real()),
    "concat": lambda t: (t.real(), t.real(), 1),
    "repeat": lambda t: (t.real((5, 64)), t.graph.shaped(F32, SHAPE)),
    "get_rows": lambda t: (t.real((5, 64)), t.indices([4, 0, 2])),
    "set_rows": lambda t: (t.real((5, 64)), t.real((2, 64)), t.indices([3, 1], I64)),
    "add_id": lambda t: (t.real((3, 2, 64)), t.real((4, 64)), t.indices([[0, 3], [2, 1], [1, 0]])),
    "mul_mat_id": lambda t: (t.real((4, 8, 64)), t.real((2, 2, 64)), t.indices([[0, 3], [2, 1]])),
    "rope whole": rope(64, 0),
    "rope whole, neox": rope(64, 2),
    "rope partial": rope(32, 0),
    "rope partial, neox": rope(32, 2),
    "rope mostly unrotated": rope(6, 0),
}


@pytest.fixture
def on_both(smoke, gk, request):
    """Computes a graph on the device and on the CPU, and returns both results."""
    if smoke.manifest["hardware"] == "cpu":
        pytest.skip("the CPU backend is the reference")
    device = request.getfixturevalue("device")

    def compute(name, operands):
        for each in (device, gk.devices()["CPU"]):
            with Graph(gk, each) as graph:
                result = graph.apply(name, *operands(Operands(graph)))
                if not gk.device_supports_op(each, result):
                    pytest.skip("the backend declines it")
                yield graph.compute(result)

    return compute


@pytest.mark.parametrize("name", OPERATIONS)
def test_operation(on_both, name):
    ours, reference = on_both(name.split()[0], OPERATIONS[name])
    np.testing.assert_allclose(ours, reference, rtol=5e-3, atol=5e-3)


@pytest.mark.parametrize("name", WEIGHT_TYPES)
def test_product_with_weights_of_type(gk, on_both, name):
    kind, shape = WEIGHT_TYPES[name], (24, 512)
    with Graph(gk, gk.devices()["CPU"]) as graph:
        weights = graph.compute(graph.apply("cast", Operands(graph).real(shape), kind), np.uint8)
    ours, reference = on_both(
        "mul_mat", lambda t: (t.graph.tensor(kind, shape, weights), t.real((5, 512)))
    )
    assert np.linalg.norm(ours - reference) < 0.02 * np.linalg.norm(reference)
