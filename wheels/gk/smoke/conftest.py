import pytest
from gk_api import Gk

BACKENDS = {"cpu": "CPU", "cuda": "CUDA", "hip": "ROCm", "metal": "Metal", "vulkan": "Vulkan"}


@pytest.fixture
def gk(binary):
    return Gk(binary.cdll)


@pytest.fixture
def device(smoke, binary, gk):
    """The device that this target is for. A test that passes with it has computed there."""
    smoke.need_device()
    backend = BACKENDS[smoke.manifest["hardware"]]
    assert backend in gk.devices(), f"gk finds no {backend} device"
    found = gk.devices()[backend]
    in_software = b"llvmpipe" in gk.device_description(found)
    smoke.computed(binary, "emulated" if in_software else "real")
    return found
