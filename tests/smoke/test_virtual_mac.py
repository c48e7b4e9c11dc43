"""A Metal target on a virtual Mac. The library is plain C, and `sysctl` is a stand-in."""

import os
import shutil
import sys

import pytest

from kernelyard.model.receipt import receipts_in
from tests.support.tiny import Tiny

TESTS = """
import os, kernelyard_tiny

def test_it_loads(smoke):
    binary = kernelyard_tiny.load("cpu")
    smoke.selected(binary)
    smoke.loaded(binary)

def test_it_computes(smoke):
    smoke.need_device()
    if os.environ.get("KERNELYARD_SMOKE_CRASH"):
        os.abort()
    smoke.computed(kernelyard_tiny.load("cpu"))
"""
SMOKE = ("smoke", "tiny", "--python", sys.executable)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    tiny = Tiny.create(tmp_path_factory.mktemp("metal"))
    tiny.edit(tiny.recipe, "[targets.cpu]", '[targets.cpu]\nhardware = "metal"')
    (tiny.root / "wheels/tiny/smoke/test_tiny.py").write_text(TESTS)
    tiny.build_wheel()
    return tiny


@pytest.fixture
def tiny(built, tmp_path):
    return Tiny(shutil.copytree(built.root, tmp_path / "copy"))


def mac(tiny, *, virtual, crashes):
    sysctl = tiny.root / "bin/sysctl"
    sysctl.parent.mkdir(exist_ok=True)
    sysctl.write_text(f"#!/bin/sh\necho {int(virtual)}\n")
    sysctl.chmod(0o755)
    return {
        "PATH": f"{sysctl.parent}:{os.environ['PATH']}",
        "KERNELYARD_DEVICE": "metal",
        "KERNELYARD_SMOKE_CRASH": "1" if crashes else None,
    }


def shown(tiny):
    return {(r.binaries[0].depth, r.binaries[0].environment) for r in receipts_in(tiny.dist)}


def test_a_pass_on_its_gpu_is_emulated(tiny):
    tiny.kernelyard(*SMOKE, env=mac(tiny, virtual=True, crashes=False))
    assert shown(tiny) == {("loaded", "real"), ("computed", "emulated")}


def test_a_crash_on_its_gpu_is_said_and_holds_nothing_back(tiny):
    env = mac(tiny, virtual=True, crashes=True)
    assert "does not compute on this virtual Mac's GPU" in tiny.kernelyard(*SMOKE, env=env).stderr
    assert shown(tiny) == {("loaded", "real")}
    tiny.kernelyard("publish", "--to", "site")
    tiny.kernelyard(*SMOKE, "--require-device", env=env, code=1)


def test_a_crash_on_a_real_mac_holds_the_package_back(tiny):
    tiny.kernelyard(*SMOKE, env=mac(tiny, virtual=False, crashes=True), code=1)
    assert "smoke tests failed" in tiny.failure("publish", "--to", "site", code=1)
