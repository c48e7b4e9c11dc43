"""Vulkan devices, as the host's loader lists them."""

from __future__ import annotations

import ctypes
import glob
import struct
import sys
from functools import cache

from . import child, hardware
from .fit import Devices

DEVICE_FILES = "/dev/dri/renderD*"
_INSTANCE_CREATE_INFO = 1
_TYPE_CPU = 4
_MOST_DEVICES = 64
_NO_ANSWER = "the Vulkan driver"


def describe() -> str:
    names, problem = _devices()
    return problem or ", ".join(names)


def is_present() -> bool:
    """A GPU counts even if Vulkan cannot see it, for want of a loader or a driver that works."""
    names, problem = _devices()
    is_faulty = (problem or "").startswith(_NO_ANSWER)
    return bool(names or is_faulty or (hardware.named("") is None and glob.glob(DEVICE_FILES)))


def survey() -> Devices:
    return Devices(dict.fromkeys(_devices()[0], "vulkan"), describe())


def _devices() -> tuple[list[str], str | None]:
    named = hardware.named("vulkan")
    if named is None:
        return _detect()
    return named, None if named else f"{hardware.OVERRIDE} does not name vulkan"


@cache
def _detect() -> tuple[list[str], str | None]:
    try:
        names, problem = child.ask(_query)
    except child.ChildError as error:
        return [], f"{_NO_ANSWER} {error}"
    return names, problem


def _query() -> tuple[list[str], str | None]:
    try:
        vulkan = ctypes.CDLL("vulkan-1.dll" if sys.platform == "win32" else "libvulkan.so.1")
    except OSError as error:
        return [], f"there is no Vulkan loader ({error})"
    instance, count = ctypes.c_void_p(), ctypes.c_uint32(_MOST_DEVICES)
    request = struct.pack("i60x", _INSTANCE_CREATE_INFO)
    if status := vulkan.vkCreateInstance(request, None, ctypes.byref(instance)):
        return [], f"there is no working Vulkan driver (vkCreateInstance gave {status})"
    devices = (ctypes.c_void_p * _MOST_DEVICES)()
    failed = vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), devices) < 0
    names = []
    for device in [] if failed else devices[: count.value]:
        properties = ctypes.create_string_buffer(4096)
        vulkan.vkGetPhysicalDeviceProperties(ctypes.c_void_p(device), properties)
        kind, name = struct.unpack_from("16xi256s", properties.raw)
        if kind != _TYPE_CPU:
            names.append(name.partition(b"\0")[0].decode())
    return names, None if names else "Vulkan shows no GPU"
