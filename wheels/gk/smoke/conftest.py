import os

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
    smoke.computed(binary, "emulated" if gk.is_in_software(found) else "real")
    return found


@pytest.fixture
def at_full_speed(smoke, gk, device):
    """For a test whose size selects a GPU's kernel. It can take minutes on anything else."""
    slow = smoke.manifest["hardware"] == "cpu" or gk.is_in_software(device)
    if slow and not os.environ.get("KERNELYARD_SMOKE_SLOW"):
        pytest.skip("it is slow here; set KERNELYARD_SMOKE_SLOW=1 to run it")
