import ctypes

import pytest
from kernelyard_runtime import LoadError, ascend, cann


@pytest.fixture(scope="session")
def named_soc():
    """With no NPU, CANN is told of one, as its own compiler does. The kernels ask as they load."""
    try:
        return ascend.detected_soc()
    except LoadError:
        cann.Toolkit.find().load("libascendcl.so")
    acl = ctypes.CDLL("libascendcl.so")
    acl.aclrtGetSocName.restype = ctypes.c_char_p
    if set_soc := getattr(acl, "rtSetSocVersion", None):
        set_soc(b"Ascend910B3")
    name = (acl.aclrtGetSocName() or b"").decode()
    if name:  # The front asks in a process of its own, which has not been told.
        ascend.detected_soc = lambda: name
    return name


@pytest.fixture
def soc(named_soc):
    return named_soc or pytest.skip("CANN names no SoC, and the kernels would crash as they load")
