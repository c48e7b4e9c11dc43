"""NVIDIA GPUs, as the driver reports them."""

from __future__ import annotations

import ctypes
import glob
import os
import re
import sys
from functools import cache
from typing import Any, NamedTuple

from . import child, hardware
from .fit import Devices

OVERRIDE = "KERNELYARD_CUDA_DRIVER"
"""Names the driver in place of asking it, for a machine that is being built."""

DEVICE_FILES = "/dev/nvidia[0-9]*"
FIRST_DRIVERS = {450: 11, 525: 12, 580: 13}  # The driver branch that each CUDA major starts at.
_COMPUTE_CAPABILITY = (75, 76)  # CUdevice_attribute: major, minor
_COMPUTE_MODE, _EXCLUSIVE_PROCESS = 20, 3  # CUdevice_attribute, CUcomputemode
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE


class Gpu(NamedTuple):
    name: str
    arch: str
    is_exclusive: bool = False
    """Whether only one process at a time may use it."""


class Driver(NamedTuple):
    version: tuple[int, int] | None
    """The newest CUDA that it supports, if that is known."""
    gpus: list[Gpu]
    problem: str | None = None
    """Why there are no GPUs."""
    is_faulty: bool = False
    """Whether that is a driver's failure, behind which there may be GPUs."""


def driver() -> Driver:
    """The GPUs that this process would see. The driver itself applies CUDA_VISIBLE_DEVICES."""
    named = hardware.named("sm")
    if named is None:
        found = _detect(os.environ.get("CUDA_VISIBLE_DEVICES"))
    else:
        gpus = [Gpu(f"the GPU in {hardware.OVERRIDE}", arch) for arch in named]
        found = Driver(None, gpus, None if gpus else f"{hardware.OVERRIDE} names no NVIDIA GPU")
    given = os.environ.get(OVERRIDE)
    return found._replace(version=supported_by(given)) if given else found


def supported_by(driver: str) -> tuple[int, int]:
    """The CUDA that either number in nvidia-smi's heading stands for: 12.8, or 570.86."""
    found = re.fullmatch(r"(?:cu(?:da)?)? *([0-9]+)(?:\.([0-9]+))?[0-9.]*", driver.strip().lower())
    number = int(found[1]) if found else 0
    if found and 10 <= number < 100:
        return number, int(found[2] or 0)
    if number < min(FIRST_DRIVERS):
        raise ValueError(f"{driver!r} should be a CUDA version, such as 12.8, or a driver's: 570")
    return FIRST_DRIVERS[max(first for first in FIRST_DRIVERS if first <= number)], 0


def describe() -> str:
    found = driver()
    gpus = found.problem or ", ".join(f"{gpu.name} ({gpu.arch})" for gpu in found.gpus)
    if found.version is None:
        return gpus
    return f"{gpus}; the driver supports CUDA {found.version[0]}.{found.version[1]}"


def is_present() -> bool:
    found = driver()
    return bool(found.gpus or found.is_faulty)


def is_exclusive() -> bool:
    return any(gpu.is_exclusive for gpu in driver().gpus)


def survey() -> Devices:
    found = driver()
    gpus = {f"GPU {number}": gpu.arch for number, gpu in enumerate(found.gpus)}
    return Devices(
        gpus,
        found.problem or describe(),
        cuda=found.version[0] if found.version else None,
        selector="set CUDA_VISIBLE_DEVICES to show only {}",
    )


@cache
def _detect(visible: str | None) -> Driver:
    try:
        version, gpus, problem = child.ask(_query)
    except child.ChildError as error:
        return Driver(None, [], f"the NVIDIA driver {error}", is_faulty=True)
    # With no library, a device file shows a GPU, as in a container that lacks the driver's folder.
    is_faulty = bool(problem and (version or glob.glob(DEVICE_FILES)))
    if not gpus and not problem:
        hint = "" if visible is None else f" with CUDA_VISIBLE_DEVICES={visible!r}"
        problem = f"the NVIDIA driver shows no GPU{hint}"
    supported = (version // 1000, version % 1000 // 10) if version else None
    return Driver(supported, [Gpu(*gpu) for gpu in gpus], problem, is_faulty)


def _query() -> tuple[int, list[tuple[str, str, bool]], str | None]:
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        return 0, [], f"there is no NVIDIA driver ({error})"

    def number(function: Any, *arguments: int) -> int:
        value = ctypes.c_int()
        if status := function(ctypes.byref(value), *arguments):
            raise OSError(f"{function.__name__} gave error {status}")
        return value.value

    version = number(cuda.cuDriverGetVersion)
    if status := cuda.cuInit(0):
        problem = f"the NVIDIA driver does not start (cuInit gave error {status})"
        return version, [], None if status == _NO_DEVICE else problem
    gpus = []
    for index in range(number(cuda.cuDeviceGetCount)):
        device, name = number(cuda.cuDeviceGet, index), ctypes.create_string_buffer(256)
        cuda.cuDeviceGetName(name, len(name), device)
        major, minor = (number(cuda.cuDeviceGetAttribute, a, device) for a in _COMPUTE_CAPABILITY)
        mode = ctypes.c_int()
        cuda.cuDeviceGetAttribute(ctypes.byref(mode), _COMPUTE_MODE, device)
        is_exclusive = mode.value == _EXCLUSIVE_PROCESS
        gpus.append((f"GPU {index}, {name.value.decode()}", f"sm_{major}{minor}", is_exclusive))
    return version, gpus, None
