from functools import partial

import pytest

from tests.audit.kit import Kit


@pytest.fixture
def kit(tmp_path):
    return Kit(tmp_path)


@pytest.fixture(params=[".whl", ".conda", ".tar.bz2"])
def pack(request, kit):
    """Makes a package, in each format in turn."""
    return kit.wheel if request.param == ".whl" else partial(kit.conda, suffix=request.param)
