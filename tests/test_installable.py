"""The tool installs with no compiler, on every platform that it builds for or runs on."""

import sys

import pytest

from kernelyard.model.platforms import PLATFORMS
from tests.support.commands import CHECKOUT, run

AS_UV_NAMES_IT = {
    "linux-x86_64": "x86_64-manylinux_2_28",
    "linux-aarch64": "aarch64-manylinux_2_28",
    "macos-arm64": "aarch64-apple-darwin",
    "windows-x86_64": "x86_64-pc-windows-msvc",
}


@pytest.mark.parametrize("python", ["3.11.4", "3.14"])
@pytest.mark.parametrize("platform", PLATFORMS)
def test_every_dependency_has_a_wheel(platform, python):
    machine = ("--python-platform", AS_UV_NAMES_IT[platform], "--python-version", python)
    wanted = (CHECKOUT / "pyproject.toml", "--extra", "s3", "--only-binary", ":all:")
    pins = run(sys.executable, "-m", "uv", "pip", "compile", *wanted, *machine).stdout
    assert ("iced-x86==" in pins) == platform.endswith("x86_64")
