"""Stand-ins for absent hardware. Nothing that runs on them counts as a hardware pass."""

from pathlib import Path

from kernelyard.smoke import lavapipe
from tests.support.commands import program, run

HERE = Path(__file__).parent


def cuda_driver(folder, *sms, version=13000, broken=None):
    """The variables under which libcuda.so.1 reports these GPUs, such as 86 and 90.

    `broken` is "crash" or "error", for what cuInit does.
    """
    library = folder / "libcuda.so.1"
    if not library.exists():
        folder.mkdir(parents=True, exist_ok=True)
        run(program("gcc"), "-shared", "-fPIC", HERE / "cuda_driver.c", "-o", library)
    return {
        "LD_LIBRARY_PATH": folder,
        "STAND_IN_SMS": ",".join(map(str, sms)),
        "STAND_IN_VERSION": version,
        "STAND_IN_BROKEN": broken,
    }


def lavapipe_as_gpu(folder):
    """The variables under which Vulkan's only device is lavapipe, described as a GPU."""
    (driver,) = Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json")
    folder.mkdir(parents=True, exist_ok=True)
    run(program("gcc"), "-shared", "-fPIC", lavapipe.LAYER, "-o", folder / "layer.so")
    return lavapipe.with_layer(driver, folder)
