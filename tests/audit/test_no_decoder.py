"""On Arm the tool has no decoder for x86. What needs one is said to be undecided."""

import sys

import pytest

from kernelyard.audit import abi_diff
from tests.audit.kit import DEFINES, findings, manifest
from tests.support.commands import run


@pytest.fixture(autouse=True)
def no_decoder(monkeypatch):
    monkeypatch.setitem(sys.modules, "iced_x86", None)


def test_a_promised_cpu_level_is_an_error_until_it_is_checked(kit):
    files = {"kernelyard_p/lib/libdep.so": kit.library(DEFINES)}
    assert findings(kit.wheel(files)) == []
    promise = manifest({"file": "lib/libdep.so", "cpu_level": "x86-64"})
    for found in (
        findings(kit.wheel(files), cpu_level="x86-64"),
        findings(kit.wheel(files | promise)),
    ):
        assert [(one.rule, one.fails, one.undecided) for one in found] == [
            ("cpu-level", True, True)
        ]
        assert "no decoder" in found[0].message


def test_a_constructor_that_may_set_the_floating_point_mode_is_reported(kit):
    fast_math = run("gcc", "-print-file-name=crtfastmath.o").stdout.strip()
    (found,) = findings(kit.library(DEFINES, fast_math))
    assert (found.rule, found.undecided) == ("fp-mode", True)


def test_an_abi_diff_does_not_vouch_for_the_cpu_floor(kit):
    diff = abi_diff(kit.library(DEFINES), kit.library(f"{DEFINES} int more;"))
    assert [change.kind for change in diff.breaks] == ["cpu-level"]
