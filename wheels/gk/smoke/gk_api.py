"""As much of gk.h as the smoke tests call, through ctypes."""

import ctypes
from contextlib import ExitStack
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p

import numpy as np
import pytest

F32, F16, Q8_0, I32, I64 = 0, 1, 8, 26, 27


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class Feature(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_char_p))


P = c_void_p
SIGNATURES = {
    "init": (P, InitParams),
    "free": (None, P),
    "new_tensor": (P, P, c_int, c_int, ctypes.POINTER(c_int64)),
    "nbytes": (c_size_t, P),
    "set_input": (None, P),
    "set_output": (None, P),
    "new_graph": (P, P),
    "build_forward_expand": (None, P, P),
    "device_count": (c_int,),
    "device_get": (P, c_int),
    "device_backend": (c_char_p, P),
    "device_description": (c_char_p, P),
    "device_supports_op": (c_bool, P, P),
    "device_features": (ctypes.POINTER(Feature), P),
    "device_init_backend": (P, P),
    "device_buffer_type": (P, P),
    "backend_tensor_set": (None, P, P, c_size_t, c_size_t),
    "backend_tensor_get": (None, P, P, c_size_t, c_size_t),
    "backend_graph_compute": (c_int, P, P),
    "gallocr_new": (P, P),
    "gallocr_alloc_graph": (c_bool, P, P),
    "gallocr_free": (None, P),
    "flash_attn_ext_add_sinks": (None, P, P),
    "soft_max_add_sinks": (None, P, P),
}
_backends = {}


class Gk:
    """The library's functions, typed and without their `gk_` prefix."""

    def __init__(self, cdll):
        self.cdll = cdll
        for name, (result, *arguments) in SIGNATURES.items():
            setattr(self, name, ctypes.CFUNCTYPE(result, *arguments)((f"gk_{name}", cdll)))

    def devices(self):
        """The first device of each backend, by the backend's name."""
        found = [self.device_get(index) for index in range(self.device_count())]
        return {self.device_backend(device).decode(): device for device in reversed(found)}

    def is_in_software(self, device):
        return b"llvmpipe" in self.device_description(device)

    def backend(self, device):
        """One for each device, kept for the whole run: making one compiles every shader."""
        if device not in _backends:
            _backends[device] = self.device_init_backend(device)
        assert _backends[device]
        return _backends[device]

    def features(self, device):
        found = {}
        for feature in self.device_features(device):
            if feature.name is None:
                break
            found[feature.name.decode()] = feature.value.decode()
        return found


class Graph(ExitStack):
    """One computation on one device, with no scheduler that could move it to another."""

    def __init__(self, gk, device):
        super().__init__()
        self.gk, self.device, self.inputs = gk, device, []
        self.context = self.own(gk.init(InitParams(16 << 20, None, True)), gk.free)

    def own(self, handle, free):
        assert handle
        self.callback(free, handle)
        return handle

    def shaped(self, kind, shape):
        sizes = (c_int64 * len(shape))(*reversed(shape))
        return P(self.gk.new_tensor(self.context, kind, len(shape), sizes))

    def tensor(self, kind, shape, data):
        tensor = self.shaped(kind, shape)
        assert self.gk.nbytes(tensor) == data.nbytes
        self.gk.set_input(tensor)
        self.inputs.append((tensor, np.ascontiguousarray(data)))
        return tensor

    def of(self, *arrays):
        """A tensor for each NumPy array."""
        kinds = {"float32": F32, "float16": F16, "int32": I32, "int64": I64}
        return [self.tensor(kinds[each.dtype.name], each.shape, each) for each in arrays]

    def skip_if_declined(self, result):
        """A scheduler would give such an operation to the CPU, so it says nothing of the device."""
        if not self.gk.device_supports_op(self.device, result):
            pytest.skip("the backend declines it")

    def apply(self, operation, *operands):
        function = self.gk.cdll[f"gk_{operation}"]
        function.restype = P
        return P(function(P(self.context), *operands))

    def prepare(self, result):
        """Allocate and upload; return the backend and the graph to give it."""
        gk = self.gk
        gk.set_output(result)
        graph = gk.new_graph(self.context)
        gk.build_forward_expand(graph, result)
        backend = gk.backend(self.device)
        allocator = self.own(gk.gallocr_new(gk.device_buffer_type(self.device)), gk.gallocr_free)
        assert gk.gallocr_alloc_graph(allocator, graph)
        for tensor, data in self.inputs:
            gk.backend_tensor_set(tensor, data.ctypes.data, 0, data.nbytes)
        return backend, graph

    def compute(self, result, dtype=np.float32):
        assert self.gk.backend_graph_compute(*self.prepare(result)) == 0
        values = np.empty(self.gk.nbytes(result), np.uint8)
        self.gk.backend_tensor_get(result, values.ctypes.data, 0, values.nbytes)
        return values.view(dtype)


def encode(kind, weights):
    """`weights` in a GGUF type: its bytes, and the values that those stand for."""
    if kind == Q8_0:
        groups = weights.reshape(-1, 32)
        blocks = np.empty(len(groups), [("scale", "<f2"), ("steps", "i1", 32)])
        blocks["scale"] = np.abs(groups).max(axis=1) / 127
        scale = blocks["scale"].astype(np.float64)[:, None]
        blocks["steps"] = np.clip(np.rint(groups / scale), -127, 127)
        return blocks, (blocks["steps"] * scale).reshape(weights.shape)
    stored = weights.astype({F32: np.float32, F16: np.float16}[kind])
    return stored, stored.astype(np.float64)


def assert_close(found, expected, tolerance):
    """The relative error of the whole, and of the worst value, so that no wrong tile can hide."""
    errors = found.reshape(expected.shape) - expected
    size = np.sqrt(np.mean(np.square(expected, dtype="f8")))
    assert np.sqrt(np.mean(np.square(errors, dtype="f8"))) < tolerance * size
    assert np.abs(errors).max() < 10 * tolerance * size
