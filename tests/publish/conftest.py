import shutil

import pytest

from tests.publish.support import PUBLISH, rebuild
from tests.support.tiny import Tiny


@pytest.fixture(scope="session")
def _upgraded(_built_tiny, tmp_path_factory):
    tiny = Tiny(shutil.copytree(_built_tiny.root, tmp_path_factory.mktemp("next") / "recipes"))
    tiny.edit(tiny.recipe, "[source]", "[source]\npublish = true")
    tiny.kernelyard(*PUBLISH)
    shutil.copytree(tiny.dist, tiny.root / "dist-1.2")
    tiny.edit("upstream/tiny.c", "int helper", "int tiny_new(void) { return 1; }\nint helper")
    rebuild(tiny, "1.3")
    return tiny


@pytest.fixture
def upgraded(_upgraded, tmp_path):
    """The tiny repository with 1.2 in `site`, and 1.3, which adds a function, ready in `dist`."""
    return Tiny(shutil.copytree(_upgraded.root, tmp_path / "my recipes"))
