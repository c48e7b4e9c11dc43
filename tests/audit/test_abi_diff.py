import json

import pytest

from kernelyard.audit import abi_diff
from tests.audit.kit import DEFINES, MODULE, NEEDS_2_25, VECTORS, manifest
from tests.support.commands import kernelyard

OLD = f"{DEFINES} int table[4]; void f(void) {{}}"


def breaks(old, new):
    return [each.message for each in abi_diff(old, new).breaks]


@pytest.mark.parametrize(
    ("source", "flags", "expected"),
    [
        (
            OLD.replace("return 1", "return table[0]").replace("int dep", "int table[]; int dep"),
            [],
            [],
        ),
        (OLD + "int extra;", ["-lm"], []),
        (OLD.replace("dep", "renamed"), [], ["dep is no longer exported"]),
        (OLD.replace("[4]", "[8]"), [], ["table changed size from 16 to 32 bytes"]),
        (OLD.replace("void f(void) {}", "int f;"), [], ["f changed from code to data"]),
        (OLD, ["-Wl,-soname,libdep.so.2"], ["the soname changed from libdep.so to libdep.so.2"]),
        (f"{DEFINES} int table[4]; {NEEDS_2_25}", [], ["the glibc floor rose from 2.2.5 to 2.25"]),
        (
            f"{DEFINES} int table[4]; {VECTORS}",
            ["-O3", "-march=x86-64-v3"],
            ["the CPU floor went from x86-64 to x86-64-v3"],
        ),
    ],
)
def test_libraries(kit, source, flags, expected):
    assert breaks(kit.library(OLD), kit.library(source, *flags)) == expected


def test_symbol_versions(kit):
    def versioned(script, source=DEFINES):
        return kit.library(source, f"-Wl,--version-script={kit.text('script', script)}")

    old = versioned("V1 { dep; };")
    assert breaks(kit.library(), old) == []
    assert breaks(old, versioned("V2 { dep; };")) == [
        "the symbol version V1 is gone",
        "dep@V1 is no longer exported",
    ]
    kept = 'void a(void) {} void b(void) {} asm(".symver a,dep@V1; .symver b,dep@@V2");'
    diff = abi_diff(old, versioned("V1 {}; V2 {} V1;", kept))
    assert diff.ok
    assert "dep@V2 is new" in [each.message for each in diff.additions]


def test_packages_are_paired_across_renames_and_private_libraries_may_change(kit):
    module, dep = kit.library(MODULE), kit.library()

    def release(version, grafted, **more):
        private = kit.library(f"int v{version};", name=f"libz-{grafted}.so.1")
        files = {f"p/m.cpython-31{version}-x86_64-linux-gnu.so": module} | more
        return kit.wheel(files | {f"p.libs/{private.name}": private}, version=version)

    old = release(1, "0123abcd", **{"p/libdep.so.1.0": dep})
    assert breaks(old, release(2, "4567cdef", **{"p/lib/libdep.so.1.1": dep})) == []
    assert breaks(old, release(2, "4567cdef")) == ["p/libdep.so.1.0 is gone"]


def test_promises_and_host_requirements(kit):
    def wheel(library, glibc=28, level="x86-64"):
        promise = manifest({"file": "libdep.so", "cpu_level": level})
        tag = f"py3-none-manylinux_2_{glibc}_x86_64"
        return kit.wheel({"kernelyard_p/libdep.so": library} | promise, tag=tag)

    plain = kit.library()
    old, driver = wheel(plain), kit.library(name="libdriver.so.1")
    assert breaks(old, wheel(kit.library(DEFINES + NEEDS_2_25))) == []
    assert breaks(old, wheel(plain, glibc=17)) == []
    assert breaks(old, wheel(plain, glibc=34)) == [
        "the promised glibc floor went from 2.28 to 2.34"
    ]
    assert "x86-64-v3" in breaks(old, wheel(plain, level="x86-64-v3"))[0]
    assert breaks(old, wheel(kit.library(DEFINES, driver))) == [
        "libdriver.so.1 is now needed from outside"
    ]
    assert breaks(kit.conda({}, depends=[]), kit.conda({}, depends=["__cuda >=13"])) == [
        "the host must now have __cuda"
    ]


def test_the_command_fails_on_a_break_alone(kit):
    old, new = kit.library(), kit.library(OLD)
    assert "table is new" in kernelyard("abi-diff", old, new).stdout
    report = json.loads(kernelyard("abi-diff", new, old, "--json", code=1).stdout)
    assert report == abi_diff(new, old).to_json()
    assert len(report["breaks"]) == 2
