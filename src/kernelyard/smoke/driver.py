"""What a smoke run takes from the host's environment: its drivers, and nothing else.

Clusters and containers supply drivers through LD_LIBRARY_PATH. Passing that on whole would let a
package that lacks a library pass its tests, so the tests get links to the drivers alone.
A kit carries this module, so it keeps to the standard library.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

PATH = "LD_LIBRARY_PATH"
# What says which devices a job may use, where their drivers are, and how long to wait for them.
_PASSED = re.compile(
    r"\w+_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|CUDA_MPS_\w+|VK_\w+|ROCM_PATH|HSA_\w+|ASCEND_\w+"
    r"|__EGL_VENDOR_LIBRARY_\w+|KERNELYARD_SMOKE_\w+|KERNELYARD_DRIVER_SECONDS"
)
# NVIDIA's driver opens its parts by name as it needs them; libnvrm and libnvos are a Jetson's.
_NVIDIA = r"cuda|cudadebugger|nvidia-.*|(GLX|EGL)_nvidia|nvrm_\w+|nvos|dxcore"
_DRIVERS = {
    "cuda": _NVIDIA,
    "hip": r"amdhip64|hsa-runtime64|amd_comgr",
    # With no display, NVIDIA's Vulkan driver starts through libglvnd's EGL.
    "vulkan": rf"vulkan(_\w+)?|EGL|{_NVIDIA}",
    "ascend": r"ascend_hal|drvdsmi_host|dcmi",
}
# A package must make do with the system's, so a cluster's newer one would hide a fault.
_SYSTEMS = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|gomp)\.so.*")


def variables(hardware: str, folder: Path, programs: Iterable[str] = ()) -> dict[str, str]:
    """The host's variables for the tests. `folder` is filled if drivers must be passed on.

    What `programs` need from the path is passed on as well, for a Python that cannot start without.
    """
    passed = {name: value for name, value in os.environ.items() if _PASSED.fullmatch(name)}
    listed = [Path(each).absolute() for each in re.split("[:;]", os.environ.get(PATH, "")) if each]
    drivers = _drivers(hardware, listed)
    # A link changes a library's $ORIGIN, so what it finds beside itself needs a link too.
    needed = _needed([*drivers.values(), *programs]) if listed else []
    homes = {each.resolve() for each in listed}
    found = {each.name: each for each in needed if each.parent.resolve() in homes} | drivers
    for name, path in found.items():
        folder.mkdir(exist_ok=True)
        (folder / name).symlink_to(path)
    return passed | ({PATH: str(folder)} if found else {})


def _drivers(hardware: str, folders: list[Path]) -> dict[str, Path]:
    """As for the loader, the first folder that has a name wins."""
    if hardware not in _DRIVERS:
        return {}
    name = re.compile(rf"lib({_DRIVERS[hardware]})\.so[.0-9]*")
    files = (path for folder in reversed(folders) for path in folder.glob("lib*.so*"))
    return {path.name: path for path in files if name.fullmatch(path.name) and path.is_file()}


def _needed(binaries: list[Path | str]) -> list[Path]:
    if not binaries or not (ldd := shutil.which("ldd")):
        return []
    said = subprocess.run([ldd, *binaries], capture_output=True, errors="replace").stdout
    paths = map(Path, re.findall(r"=> (/.*) \(0x", said))
    return [path for path in paths if not _SYSTEMS.fullmatch(path.name)]
