"""The library as an XLA FFI handler."""

import ctypes
import struct
from importlib import import_module, metadata

from kernelyard_runtime import Binary, LoadError

CUSTOM_CALL = "ejk_qmm_cuda"

# From XLA's c_api.h. A call frame's size counts up to its attributes, and must be exact.
_FRAME_BYTES = 168
_METADATA_BYTES = 48
_METADATA_EXTENSION = 1


def api_version(binary: Binary) -> tuple[int, int]:
    """Ask the handler for its metadata, as XLA does when it is registered."""
    answer = ctypes.create_string_buffer(struct.pack("N", _METADATA_BYTES), _METADATA_BYTES)
    extension = ctypes.create_string_buffer(
        struct.pack("NiPP", 32, _METADATA_EXTENSION, 0, ctypes.addressof(answer))
    )
    frame = ctypes.create_string_buffer(
        struct.pack("NP", _FRAME_BYTES, ctypes.addressof(extension)), _FRAME_BYTES + 8
    )
    handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)((CUSTOM_CALL, binary.cdll))
    if handler(frame):
        raise LoadError(f"{binary.path} refused XLA's metadata call; install it again")
    major, minor = struct.unpack_from("NNPii", answer.raw)[3:]
    return major, minor


def register(binary: Binary, name: str, platform: str) -> None:
    ffi = import_module("jax.ffi")
    handler = ffi.pycapsule(binary.cdll[CUSTOM_CALL])
    ffi.register_ffi_target(name, handler, platform=platform, api_version=1)


def check(binary: Binary) -> None:
    """Have XLA judge the handler's version now: for a GPU it does so only when JAX starts that."""
    try:
        register(binary, f"{CUSTOM_CALL}.version_check", "cpu")
    except ImportError as error:
        raise LoadError(f"register() needs JAX ({error}): pip install 'jax[cuda13]'") from error
    except RuntimeError as error:
        major, minor = api_version(binary)
        built_with = binary.package.manifest["headers"]["xla"]["version"]
        raise LoadError(
            f"{binary.target} speaks XLA FFI {major}.{minor}, which jaxlib "
            f"{metadata.version('jaxlib')} refuses ({error}).\n"
            f"Install the JAX that it was built for: pip install 'jax=={built_with}'"
        ) from error
