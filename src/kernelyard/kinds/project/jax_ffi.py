"""The oldest JAX that a project's XLA FFI handlers work with.

A handler tells XLA the version of the headers that it was compiled with. An older XLA refuses
it, and then fails to start at all, for the user's other code too.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kernelyard.fetch.survey import code_in
from kernelyard.model.toolchain import Pin

_HEADER = "xla/ffi/api/c_api.h"
_INCLUDES_FFI = re.compile(r'#\s*include\s*[<"][^>"]*xla/ffi/api/')
_API_VERSION = re.compile(r"#define XLA_FFI_API_(?:MAJOR|MINOR) (\d+)")
# By the version of the API, from that header in each release of jaxlib.
_FIRST_JAXLIB = {("0", "1"): "0.4.33", ("0", "2"): "0.8.1", ("0", "3"): "0.9.1"}
_JAX = ("jax", "jaxlib")


def jax_floor(source: Path, site_packages: Path, backend: Iterable[Pin]) -> str | None:
    """None for a project with no handler. A copy of the headers in the source goes first."""
    if not any(map(_INCLUDES_FFI.search, code_in(source))):
        return None
    locked = next((pin.parts[1] for pin in backend if pin.parts[0] == "jaxlib"), None)
    headers = [*source.glob(f"**/{_HEADER}"), *site_packages.glob(f"jaxlib/include/{_HEADER}")]
    if not headers:
        return None
    major, minor = _API_VERSION.findall(headers[0].read_text(errors="replace"))
    return _FIRST_JAXLIB.get((major, minor), locked)


def jax_requirements(floor: str, declared: Iterable[str]) -> list[str]:
    """Both are named, since pip would otherwise upgrade jaxlib under an old jax.

    Where the project needs JAX only for an extra, so does the floor.
    """
    own = [found for found in map(Requirement, declared) if canonicalize_name(found.name) in _JAX]
    markers = dict.fromkeys(f"; {found.marker}" if found.marker else "" for found in own)
    return [f"{name}>={floor}{marker}" for marker in markers or [""] for name in _JAX]
