"""A driver that a cluster supplies through LD_LIBRARY_PATH. The driver is a stand-in."""

import sys

import pytest

from kernelyard.model.receipt import receipts_in
from kernelyard.smoke import driver
from tests.support.commands import program, run
from tests.support.tiny import TinyCuda

DRIVER = """
int part(void);
int cuDriverGetVersion(int *version) { *version = part(); return 0; }
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { *name = 0; return 0; }
int cuDeviceGetAttribute(int *value, int key, int device) { *value = 9 * (key == 75); return 0; }
"""
TESTS = """
import ctypes, kernelyard_tiny, pytest

def test_the_driver_and_nothing_else(smoke):
    assert smoke.has_device
    smoke.selected(kernelyard_tiny.load())
    ctypes.CDLL("libnvidia-ptxjitcompiler.so.1")
    with pytest.raises(OSError):
        ctypes.CDLL("libcudnn.so.9")
"""


def library(path, source="", *flags):
    path.parent.mkdir(exist_ok=True)
    path.with_suffix(".c").write_text(source)
    soname = f"-Wl,-soname,{path.name},--no-as-needed"
    run(program("gcc"), "-shared", "-fPIC", soname, path.with_suffix(".c"), *flags, "-o", path)
    return path


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    root = tmp_path_factory.mktemp("cluster")
    part = library(root / "other/libpart.so.1", "int part(void) { return 13000; }")
    library(root / "nvidia/libcuda.so.1", DRIVER, part)
    for name in ("libnvidia-ptxjitcompiler.so.1", "libcudnn.so.9", "libcudart.so.13"):
        library(root / "nvidia" / name)
    return {"LD_LIBRARY_PATH": f"{root}/nvidia:/nonexistent:{root}/other"}


def test_smoke_and_a_kit_find_the_device(cluster, tmp_path):
    tiny = TinyCuda.create(tmp_path)
    (tmp_path / "wheels/tiny/smoke/test_tiny.py").write_text(TESTS)
    tiny.kernelyard("build", "tiny-sm90", "--format", "wheel")
    tiny.kernelyard("smoke", "tiny-sm90", "--format", "wheel", "--require-device", env=cluster)
    tiny.kernelyard("smoke", "tiny-sm90", "--kit", "kit", "--require-device")
    kit = (sys.executable, tmp_path / "kit/run.py")
    assert "this node has no device for tiny-sm90" in run(*kit, code=1).stderr
    run(*kit, env=cluster)
    receipts = receipts_in(tiny.dist) + receipts_in(tmp_path / "kit")
    assert [each.tests["passed"] for each in receipts] == [1, 1]


@pytest.mark.parametrize(
    ("hardware", "linked"),
    [
        ("cuda", {"libcuda.so.1", "libnvidia-ptxjitcompiler.so.1", "libpart.so.1"}),
        ("hip", set()),
        ("cpu", set()),
    ],
)
def test_only_the_targets_own_driver_is_linked(cluster, tmp_path, monkeypatch, hardware, linked):
    monkeypatch.setenv("LD_LIBRARY_PATH", cluster["LD_LIBRARY_PATH"])
    passed = driver.variables(hardware, tmp_path / "links")
    assert {each.name for each in tmp_path.glob("links/*")} == linked
    assert ("LD_LIBRARY_PATH" in passed) == bool(linked)


def test_the_first_folder_wins_and_a_newer_libstdcxx_stays_behind(tmp_path, monkeypatch):
    newer = library(tmp_path / "compat/libstdc++.so.6")
    first = library(tmp_path / "compat/libamdhip64.so.7", "", newer)
    library(tmp_path / "old/libamdhip64.so.7")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/compat:{tmp_path}/old")
    driver.variables("hip", tmp_path / "links")
    assert [each.readlink() for each in tmp_path.glob("links/*")] == [first]


def test_nvidias_vulkan_driver_gets_egl_and_its_vendor_file(tmp_path, monkeypatch):
    dispatch = library(tmp_path / "mounted/libGLdispatch.so.0")
    library(tmp_path / "mounted/libEGL.so.1", "", dispatch)
    library(tmp_path / "mounted/libGL.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(dispatch.parent))
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_FILENAMES", "/mounted/10_nvidia.json")
    passed = driver.variables("vulkan", tmp_path / "links")
    assert {each.name for each in tmp_path.glob("links/*")} == {"libEGL.so.1", dispatch.name}
    assert passed["__EGL_VENDOR_LIBRARY_FILENAMES"] == "/mounted/10_nvidia.json"


def test_what_an_interpreter_needs_to_start_is_linked(tmp_path, monkeypatch):
    needed = library(tmp_path / "module/libpython3.so")
    python = library(tmp_path / "bin/python", "", needed)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(needed.parent))
    driver.variables("cpu", tmp_path / "links", [str(python)])
    assert [each.readlink() for each in tmp_path.glob("links/*")] == [needed]
