"""Running one of gk's operations on arrays: on a device that takes it, and else on the CPU."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any, NamedTuple

from kernelyard_runtime import Binary
from numpy.typing import NDArray

# gk finds its devices without a lock, and a device's backend is one stream of work.
_on_device = threading.Lock()
# Starting a thread costs about as much as converting this many bytes.
_BYTES_PER_THREAD = 1 << 15
# All that Vulkan promises. gk does not check, and a driver may skip the rest without a word.
_VULKAN_WORKGROUPS = 65535


class Matrix(NamedTuple):
    """A contiguous array, as gk is to see it."""

    data: NDArray[Any]
    type: int
    rows: int
    length: int
    """Values in a row, whatever bytes they take."""


def run(
    binary: Binary,
    operation: Callable[..., Any],
    operands: Sequence[Matrix],
    result: NDArray[Any],
    device: str | None,
    threads: int | None,
) -> None:
    """Fill `result` with what `operation(context, *tensors)` gives."""
    gk = binary.api
    with ExitStack() as owned:
        size = gk.gk_graph_overhead_custom(8, False) + 8 * gk.GK_TENSOR_SIZE
        context = _own(owned, gk.gk_init(gk.gk_init_params(size, None, True)), gk.gk_free)
        tensors = [gk.gk_new_tensor_2d(context, m.type, m.length, m.rows) for m in operands]
        node, graph = operation(context, *tensors), gk.gk_new_graph_custom(context, 8, False)
        gk.gk_build_forward_expand(graph, node)
        inputs = [(tensor, m.data) for tensor, m in zip(tensors, operands, strict=True)]
        if device != "CPU" and (device or binary.package.manifest["hardware"] != "cpu"):
            with _on_device:
                if _ran_on_device(gk, _device(gk, device), graph, inputs, node, result):
                    return
        # The CPU works in the arrays' own memory, so a mapped file is not copied.
        for tensor, array in (*inputs, (node, result)):
            tensor.contents.data = array.ctypes.data
        work = result.nbytes + sum(each.data.nbytes for each in operands)
        count = threads or min(_cores(), 1 + work // _BYTES_PER_THREAD)
        if gk.gk_graph_compute(graph, count) != gk.GK_STATUS_SUCCESS:
            raise MemoryError(f"gk could not allocate its workspace, or start {count} threads")


def _ran_on_device(
    gk: Any,
    device: Any,
    graph: Any,
    inputs: Sequence[tuple[Any, NDArray[Any]]],
    node: Any,
    result: NDArray[Any],
) -> bool:
    is_cpu = gk.gk_device_type_of(device) == gk.GK_DEVICE_TYPE_CPU
    if is_cpu or not gk.gk_device_supports_op(device, node):
        return False
    if gk.gk_device_backend(device) == b"Vulkan" and _workgroups(gk, node) > _VULKAN_WORKGROUPS:
        return False
    with ExitStack() as owned:
        memory = gk.gk_gallocr_new(gk.gk_device_buffer_type(device))
        _own(owned, memory, gk.gk_gallocr_free)
        for tensor, _ in inputs:
            gk.gk_set_input(tensor)
        gk.gk_set_output(node)
        backend = _backend(gk, gk.gk_device_name(device))
        if not (backend and gk.gk_gallocr_alloc_graph(memory, graph)):
            return False
        for tensor, array in inputs:
            gk.gk_backend_tensor_set(tensor, array.ctypes.data, 0, array.nbytes)
        if gk.gk_backend_graph_compute(backend, graph) != gk.GK_STATUS_SUCCESS:
            return False
        gk.gk_backend_tensor_get(node, result.ctypes.data, 0, result.nbytes)
    return True


def _workgroups(gk: Any, node: Any) -> int:
    """The most that gk's Vulkan backend would dispatch along one axis."""
    length, rows = map(int, node.contents.ne[:2])
    return max(length, rows) if node.contents.op == gk.GK_OP_MUL_MAT else -(-length * rows // 256)


def _device(gk: Any, name: str | None) -> Any:
    """By default the first, which is the CPU only where there is no other."""
    devices = [gk.gk_device_get(index) for index in range(gk.gk_device_count())]
    by_name = {gk.gk_device_name(each).decode(): each for each in devices}
    if name is not None and name not in by_name:
        raise ValueError(f"gk has no device {name!r} here; it has {', '.join(by_name)}")
    return by_name[name] if name else devices[0]


@cache
def _backend(gk: Any, device: bytes) -> Any:
    """It is kept, since making one can compile every shader."""
    return gk.gk_device_init_backend(gk.gk_device_by_name(device))


def _own(owned: ExitStack, handle: Any, free: Callable[[Any], None]) -> Any:
    if not handle:
        raise MemoryError("gk could not allocate a graph")
    owned.callback(free, handle)
    return handle


def _cores() -> int:
    """gk's own count is the machine's, even where this process may use only some."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
