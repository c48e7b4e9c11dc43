"""What a dependency may excuse, and what it may break."""

import sys

import pytest

from tests.audit.kit import DEFINES, LINUX, RPATH, USES, dlopen, findings, installed, verdict
from tests.support.commands import kernelyard, run

ERROR, UNDECIDED = ["needed-unresolved"], ["needed-unresolved?"]
OPENS = "import ctypes\nctypes.CDLL(__path__[0] + '/libtop.so')\n"


@pytest.mark.parametrize(
    ("library", "rpath", "requires", "code", "expected"),
    [
        ("libgomp.so.1", "", "numpy", "import numpy\n" + OPENS, ERROR),
        ("libgomp.so.1", "", "numpy", "CDLL('libgomp.so.1')", ERROR),
        ("libc10.so", "", "pytest", "import torch, pytest", ERROR),
        ("libc10.so", "", "torch", "import torch", UNDECIDED),
        ("libc10.so", "", "torch", "import os", ERROR),
        ("libdep.so", "", "torch", "import torch", ERROR),
        ("libdep.so", "../other/lib", "other", "", UNDECIDED),
        ("libdep.so", "../other/lib", "numpy", "import numpy", ERROR),
        ("libdep.so", "../other/lib", "other; extra == 'gpu'", "", ERROR),
        ("libdep.so", "", "other", "CDLL(find('libdep.so'))", UNDECIDED),
        ("libdep.so", "", "other", "CDLL(x)  # libdep.so", ERROR),
        ("libcublas.so.12", "../nvidia/cublas/lib", "nvidia-cublas-cu12", "", UNDECIDED),
        ("libdep.so", "../shared.prefix/lib", "shared-other", "", UNDECIDED),
        ("libmkl_rt.so.2", "../../..", "mkl", "", UNDECIDED),
        ("libdep.so", "../../..", "mkl", "", ERROR),
        ("libur_loader.so.0", "../../..", "intel-cmplr-lib-ur", "", UNDECIDED),
        ("libvtksys.so", "../vtkmodules", "vtk", "", UNDECIDED),
        ("libnanothread.so", "", "drjit", "import drjit", UNDECIDED),
        ("libsycl.so.8", "", "torch", "import torch", UNDECIDED),
        ("libvtksys.so", "modules", "vtk", "", ERROR),
        ("libdep.so", "../vtkmodules", "vtk", "", ERROR),
        ("libtvm_ffi.so", "", "apache-tvm-ffi", "from tvm_ffi import load", UNDECIDED),
        ("libonedal.so.4", "../../..", "daal", "", UNDECIDED),
        ("libtbb.so.12", "", "openvino", "import openvino", UNDECIDED),
    ],
)
def test_undecided_needs_a_reason(kit, library, rpath, requires, code, expected):
    top = kit.top(kit.library(name=library), RPATH + f"$ORIGIN/{rpath}")
    # Some packages share a folder with their dependencies, and have binaries further down it.
    files = {"p/libtop.so": top, "shared.prefix/lib/p/liba.so": kit.library(name="liba.so")}
    wheel = kit.wheel(files | {"p/__init__.py": code}, requires=[requires])
    assert verdict(wheel) == expected
    assert verdict(wheel, strict=True) == ERROR


@pytest.mark.parametrize(
    ("name", "requires", "expected"),
    [
        ("@loader_path/../other/libdep.dylib", "other", UNDECIDED),
        ("$ORIGIN/../other/libdep.so", "other", UNDECIDED),
        ("$ORIGIN/../other/libdep.so", "numpy", ERROR),
        ("$ORIGIN/libdep.so", "other", ERROR),
        ("../other/libdep.so", "other", ERROR),
        ("/opt/other/libdep.dylib", "other", ERROR),
    ],
)
def test_a_name_may_be_a_path_into_a_dependency(kit, name, requires, expected):
    if name.endswith(".so"):
        dep, tag = kit.library(soname=name), LINUX
        top = kit.top(dep)
    else:
        dep, tag = (
            kit.mach(DEFINES, "libdep.dylib", install_name=name),
            "py3-none-macosx_11_0_arm64",
        )
        top = kit.mach(USES, "libtop.dylib", dep)
    code = f"CDLL('{dep.name}')"
    wheel = kit.wheel({f"p/{top.name}": top, "p/a.py": code}, tag=tag, requires=[requires])
    assert verdict(wheel) == expected
    other = kit.wheel({f"other/{dep.name}": dep}, name="other", tag=tag)
    if requires == "other" and name.endswith(".so"):
        assert bool(dlopen(installed(kit, wheel, other) / "p/libtop.so")) == (expected == ERROR)
    if expected == UNDECIDED:
        assert verdict(wheel, with_=[other]) == []


def test_a_dependency_that_is_named_for_a_library_may_share_a_prefix(kit):
    top = kit.top(kit.library(), RPATH + "$ORIGIN")
    files = {"shared.prefix/lib/libtop.so": top}
    assert verdict(kit.wheel(files, requires=["shared-other"])) == ERROR
    assert verdict(kit.wheel(files, requires=["shared-dep"])) == UNDECIDED
    assert verdict(kit.wheel({"pkg/libtop.so": top}, requires=["pkg-dep"])) == ERROR


def test_an_extra_counts_when_it_is_asked_for(kit):
    top = kit.top(kit.library(), RPATH + "$ORIGIN/../other")
    wheel = kit.wheel({"p/libtop.so": top}, requires=['other; extra == "my-gpu"'])
    kernelyard("audit", wheel, code=1)
    kernelyard("audit", wheel, "--extra", "My_GPU")
    kernelyard("audit", wheel, "--extra", "my-gpu", "--strict", code=1)


def test_conda_packages_that_everything_needs_excuse_only_their_own(kit):
    for name, expected in (("libdep.so", ERROR), ("libz.so.2", UNDECIDED)):
        files = {"lib/libtop.so": kit.top(kit.library(name=name), RPATH + "$ORIGIN")}
        assert verdict(kit.conda(files, depends=["__glibc >=2.36", "python", "numpy"])) == expected


def test_one_cause_is_one_finding_and_what_stops_an_import_is_first(kit):
    top = kit.top(kit.library(), RPATH + "/opt")
    wheel = kit.wheel(
        {
            f"p/{n}/libtop{n}.so": top.read_bytes().replace(b"libtop", b"lib%03d" % n)
            for n in range(133)
        }
    )
    found = findings(wheel)
    assert [(each.rule, len(each.also)) for each in found] == [
        ("needed-unresolved", 132),
        ("rpath-absolute", 132),
    ]
    partly = findings(wheel, waivers={"rpath-absolute:p/7/*": "known"})
    assert [len(each.also) for each in partly] == [132, 131, 0]


@pytest.mark.parametrize(
    ("theirs", "code", "expected"),
    [
        ("int other;", "import rt\n" + OPENS, ["soname-shadowed"]),
        ("int other;", OPENS + "import rt", ["soname-shadowed?"]),
        (DEFINES + "int other;", "import rt\n" + OPENS, ["soname-shadowed?"]),
        (None, "import rt\n" + OPENS, []),
    ],
)
def test_a_dependencys_copy_of_a_soname_is_loaded_first(kit, theirs, code, expected):
    def package(name, dep, source, code, **options):
        top = kit.top(dep, RPATH + "$ORIGIN", **source)
        files = {"libtop.so": top, "libdep.so": dep, "__init__.py": code}
        return kit.wheel({f"{name}/{n}": each for n, each in files.items()}, name=name, **options)

    dep = kit.library()
    ours = package("p", dep, {}, code, requires=["rt"])
    rt = package("rt", kit.library(theirs) if theirs else dep, {"source": ""}, OPENS)
    assert verdict(ours, with_=[rt]) == expected
    result = run(sys.executable, "-c", "import p", cwd=installed(kit, ours, rt), code=None)
    assert ("undefined symbol: dep" in result.stderr) == (expected == ["soname-shadowed"])


@pytest.mark.parametrize(
    ("theirs", "expected"), [(DEFINES, []), ("int other;", ["soname-shadowed?"])]
)
def test_loose_copies_of_a_soname_are_told_apart(kit, theirs, expected):
    dep = kit.library()
    ours = installed(
        kit, kit.wheel({"p/libdep.so": dep, "p/libtop.so": kit.top(dep, RPATH + "$ORIGIN")})
    )
    rt = installed(kit, kit.wheel({"rt/libdep.so": kit.library(theirs)}, name="rt"))
    assert verdict(ours, with_=[rt]) == expected


@pytest.mark.parametrize(
    ("symbol", "requires", "warns"),
    [
        ("_ZN3c105Error4whatEv", "torch>=2.1", True),
        ("_ZN3c105Error4whatEv", "torch", True),
        ("_ZN3c105Error4whatEv", "torch==2.9.*", False),
        ("_ZN3c105Error4whatEv", "torch (>=2.9,<2.10)", False),
        ("aoti_torch_get_dim", "torch>=2.9", False),
    ],
)
def test_torchs_cxx_abi_holds_for_one_minor_release(kit, symbol, requires, warns):
    c10 = kit.library(f"void {symbol}(void) {{}}", name="libc10.so")
    top = kit.top(
        c10, RPATH + "$ORIGIN/../torch/lib", source=f"void {symbol}(); void f() {{ {symbol}(); }}"
    )
    wheel = kit.wheel({"p/libtop.so": top}, requires=[requires])
    assert verdict(wheel) == UNDECIDED + ["dependency-range?"] * warns


@pytest.mark.parametrize(
    ("requires", "warns"),
    [("other>=1.2", True), ("other", True), ("other>=2.1", False), ("other==2.1.*", False)],
)
def test_a_floor_below_the_release_that_was_checked(kit, requires, warns):
    dep = kit.library()
    wheel = kit.wheel({"p/libtop.so": kit.top(dep, RPATH + "$ORIGIN/../o")}, requires=[requires])
    other = kit.wheel({"o/libdep.so": dep}, name="other", version="2.1.3")
    assert verdict(wheel, with_=[other]) == ["dependency-range?"] * warns


@pytest.mark.parametrize(
    ("file", "glob", "expected"),
    [
        ("p.libs/libblas-1a2b3c4d.so.5.0.1", "libblas.so.5", ["vendored-driver"]),
        ("p/libblas-1a2b3c4d.so.5", "libblas.so*", ["vendored-driver"]),
        ("p.libs/libblas.so.5", "libblas.so*", ["vendored-driver"]),
        ("p.libs/libblaslt-1a2b3c4d.so.5", "libblas.so*", []),
    ],
)
def test_what_is_external_must_not_be_grafted(kit, file, glob, expected):
    wheel = kit.wheel({file: kit.library(name=file.rpartition("/")[2])})
    assert (verdict(wheel), verdict(wheel, external=[glob])) == ([], expected)


def test_what_a_dependency_lacks_is_said_of_the_library_that_needs_it(kit):
    lacking = {
        name: kit.library(USES, kit.library(name=f"libfor{name}.so"), name=f"lib{name}.so")
        for name in "ab"
    }
    other = kit.wheel({f"other/lib{n}.so": each for n, each in lacking.items()}, name="other")
    top = kit.top("-Wl,--no-as-needed", *lacking.values(), RPATH + "$ORIGIN/../other")
    found = findings(kit.wheel({"p/libtop.so": top}, requires=["other"]), with_=[other])
    assert [each.message.partition(":")[0] for each in found] == [
        f"it loads other/lib{name}.so (in other), which needs libfor{name}.so" for name in "ab"
    ]
