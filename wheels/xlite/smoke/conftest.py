import pytest
from kernelyard_runtime.cann import Toolkit


@pytest.fixture(scope="session", autouse=True)
def environment():
    """The receipt's word for this host's CANN."""
    return "stand-in" if Toolkit.find().is_stand_in else "real"
