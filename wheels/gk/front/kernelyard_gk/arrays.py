"""GGUF's types on NumPy arrays: `quantize`, `dequantize` and `matmul`.

Packed arrays have the shapes and bytes of the `gguf` package's, and a tensor of its `GGUFReader`
may stand for one. A `qtype` is a name such as "q4_k", or GGUF's number. A wrong shape or type is a
`ValueError`. Each function takes these keywords:

- `backend`: a name as `load()` takes it, or what `load()` gave. By default, its own choice.
- `device`: gk's name for one, such as "CUDA1" or "CPU". By default, the backend's first. The CPU
  does what the device declines or has no room for.
- `threads`: how many the CPU uses. By default, up to one for each core that this process may use.
"""

from math import prod
from typing import Any, Protocol, SupportsIndex

try:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray
except ModuleNotFoundError as error:
    error.msg += ". kernelyard_gk.arrays needs it: run `pip install numpy`."
    raise

from . import Binary, load
from ._graph import Matrix, run
from ._types import QuantType, type_named, types_of

__all__ = ["GGUFTensor", "dequantize", "matmul", "qtypes", "quantize"]

# gk writes these only for its own products, and aborts if it is asked to read one. Each block is
# a scale and signed bytes: here are the scale's type and the bytes' offset.
_WRITE_ONLY = {"q8_1": ("<f2", 4), "q8_k": ("<f4", 4)}
# Nor has it a product for these, so they are multiplied as f32.
_NO_PRODUCT = {*_WRITE_ONLY, "f64", "i8", "i16", "i32", "i64"}
_WIDENED_VALUES = 1 << 21
"""How many are held as f32 at a time for that."""
_LONGEST_ROW = 2**31 - 1  # Its products count in a C int.


class GGUFTensor(Protocol):
    """One of `gguf.GGUFReader.tensors`."""

    @property
    def data(self) -> NDArray[Any]: ...
    @property
    def tensor_type(self) -> int: ...
    @property
    def shape(self) -> NDArray[Any]: ...


def qtypes(*, backend: str | Binary | None = None) -> dict[str, int]:
    """GGUF's number for each type that gk has, by name."""
    return {name: each.number for name, each in types_of(_binary(backend).api).items()}


def quantize(
    data: ArrayLike | GGUFTensor,
    qtype: str | SupportsIndex,
    *,
    backend: str | Binary | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> NDArray[Any]:
    """`data` packed along its last axis, which must be a whole number of the type's blocks."""
    engine = _Engine(backend, device, threads)
    kind, values = engine.type(qtype), engine.numbers(data)
    shape = (*values.shape[:-1], kind.packed_length(values.shape[-1]))
    if kind.dtype.kind == "i":
        return _integers(values, kind)
    if kind.name in ("f32", "f64"):  # By way of gk, f64 would lose all that f32 lacks.
        return np.asarray(values, kind.dtype)
    result = np.empty(shape, kind.dtype)
    engine.convert(_floats(values), engine.type("f32"), result, kind, values.shape[-1])
    return result


def dequantize(
    data: ArrayLike | GGUFTensor,
    qtype: str | SupportsIndex | None = None,
    *,
    backend: str | Binary | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> NDArray[np.float32]:
    """The values that packed `data` stands for. A reader's tensor needs no `qtype`."""
    engine = _Engine(backend, device, threads)
    return engine.unpacked(*engine.packed(data, qtype))


def matmul(
    weights: ArrayLike | GGUFTensor,
    qtype: str | SupportsIndex | None,
    x: ArrayLike | GGUFTensor,
    *,
    backend: str | Binary | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> NDArray[np.float32]:
    """`x @ W.T`, where `weights` is the matrix W, packed. `x` may have any leading axes.

    For a quantized W, gk may round `x` to 8 bits.
    """
    engine = _Engine(backend, device, threads)
    (packed, kind, length), values = engine.packed(weights, qtype), _floats(engine.numbers(x))
    if packed.ndim != 2:
        raise ValueError(f"the weights must be a matrix, not of shape {packed.shape}. Index them.")
    if values.shape[-1] != length:
        raise ValueError(
            f"the rows of x have {values.shape[-1]} values, and those of these {kind.name} weights "
            f"{length}. The product is x @ W.T, so they must be equal."
        )
    if length > _LONGEST_ROW:
        raise ValueError(f"gk multiplies rows of {_LONGEST_ROW} values at most. Split them.")
    shape = (*values.shape[:-1], len(packed))
    if not (length and prod(shape)):
        return np.zeros(shape, np.float32)
    result = np.empty(shape, np.float32)
    # The CPU's product for bf16 takes a value at a time, which is far slower than widening first.
    if kind.name in _NO_PRODUCT or (kind.name == "bf16" and engine.is_cpu):
        step = max(1, _WIDENED_VALUES // length)
        for start in range(0, len(packed), step):
            part = engine.unpacked(packed[start : start + step], kind, length)
            result[..., start : start + step] = matmul(
                part, "f32", values, backend=backend, device=device, threads=threads
            )
        return result
    left = Matrix(packed, kind.number, len(packed), length)
    right = Matrix(values, engine.gk.GK_TYPE_F32, values.size // length, length)
    engine.run(engine.gk.gk_mul_mat, [left, right], result)
    return result


class _Engine:
    """The library, device and threads of one call."""

    def __init__(self, backend: str | Binary | None, device: str | None, threads: int | None):
        if threads is not None and not (isinstance(threads, int) and 0 < threads <= 4096):
            raise ValueError(f"threads is {threads!r}. Give a number from 1 to 4096, or None.")
        self._binary, self._device, self._threads = _binary(backend), device, threads
        self.gk = self._binary.api
        self.is_cpu = device == "CPU" or self._binary.package.manifest["hardware"] == "cpu"

    def type(self, qtype: str | SupportsIndex) -> QuantType:
        return type_named(self.gk, qtype)

    def run(self, operation: Any, operands: list[Matrix], result: NDArray[Any]) -> None:
        run(self._binary, operation, operands, result, self._device, self._threads)

    def numbers(self, data: ArrayLike | GGUFTensor) -> NDArray[Any]:
        if _is_tensor(data):
            return self.unpacked(*self.packed(data, None))
        values = _array(data)
        # Other packages' floats, such as bfloat16, are of no kind that NumPy knows.
        if values.dtype.kind not in "fiub" and not np.can_cast(values.dtype, np.float32):
            raise ValueError(f"gk takes real numbers, and this array is of {values.dtype}.")
        return values

    def packed(
        self, data: Any, qtype: str | SupportsIndex | None
    ) -> tuple[NDArray[Any], QuantType, int]:
        """The array, its type, and the number of values in a row."""
        if _is_tensor(data):
            own = self.type(data.tensor_type)
            if qtype is not None and self.type(qtype) != own:
                raise ValueError(
                    f"the tensor is {own.name}, not {qtype!r}. Give None for its type."
                )
            if own.dtype == np.uint8 and not data.shape.dtype.isnative:
                raise ValueError("the tensor is from a file of the other byte order. Convert that.")
            data, qtype = data.data, own.number
        if qtype is None:
            raise ValueError("an array does not say how it is packed. Give its qtype.")
        kind = self.type(qtype)
        array, length = kind.checked(_array(data))
        return array, kind, length

    def unpacked(self, packed: NDArray[Any], kind: QuantType, length: int) -> NDArray[np.float32]:
        shape = (*packed.shape[:-1], length)
        if kind.name == "f32":
            return packed.view(np.float32)
        if kind.name in _WRITE_ONLY:
            scale, start = _WRITE_ONLY[kind.name]
            blocks = packed.reshape(-1, kind.size)
            scales = blocks[:, : np.dtype(scale).itemsize].copy().view(scale).astype(np.float32)
            steps = blocks[:, start : start + kind.block].view(np.int8)
            return np.multiply(scales, steps, dtype=np.float32).reshape(shape)
        result = np.empty(shape, np.float32)
        self.convert(packed, kind, result, self.type("f32"), length)
        return result

    def convert(
        self,
        source: NDArray[Any],
        old: QuantType,
        result: NDArray[Any],
        new: QuantType,
        length: int,
    ) -> None:
        if not result.size:
            return
        count = prod(result.shape[:-1]) * length
        # Threads share out rows, and each sets aside several rows of memory. Blocks are
        # independent, so a long row can be taken as many short ones.
        while length > 1 << 14 and length % (2 * max(old.block, new.block)) == 0:
            length //= 2
        matrix = Matrix(source, old.number, count // length, length)
        self.run(lambda context, it: self.gk.gk_cast(context, it, new.number), [matrix], result)


def _binary(backend: str | Binary | None) -> Binary:
    return backend if isinstance(backend, Binary) else load(backend)


def _is_tensor(data: object) -> bool:
    return hasattr(data, "tensor_type")


def _array(data: Any) -> NDArray[Any]:
    array = np.asarray(data)
    if array.ndim == 0:
        raise ValueError(f"gk takes arrays with at least one axis, and {data!r:.60} has none.")
    return array


def _floats(values: NDArray[Any]) -> NDArray[np.float32]:
    return np.require(values, np.float32, ["C", "A", "E"])


def _integers(values: NDArray[Any], kind: QuantType) -> NDArray[Any]:
    """The nearest ones. gk would truncate, and go by way of f32."""
    nearest = values if values.dtype.kind in "iub" else np.rint(np.asarray(values, np.float64))
    limits = np.iinfo(kind.dtype)
    if (
        nearest.size
        and not limits.min <= nearest.min().item() <= nearest.max().item() <= limits.max
    ):
        raise ValueError(f"{kind.name} holds {limits.min} to {limits.max}. Scale or clip the data.")
    return nearest.astype(kind.dtype)
