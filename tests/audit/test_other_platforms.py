"""aarch64 ELF, 32-bit and big-endian ELF, and Mach-O, all linked by lld."""

import struct

import pytest
from packaging.tags import mac_platforms

from kernelyard.audit import abi_diff, audit
from tests.audit.kit import DEFINES, USES, findings, verdict

ARM = "aarch64-linux-gnu"
WASM = b"\0asm\1\0\0\0"


@pytest.mark.parametrize(
    ("target", "machine"),
    [(ARM, "aarch64"), ("i686-linux-gnu", "i686"), ("powerpc64-linux-gnu", "ppc64")],
)
def test_libraries_and_symbols_resolve_on_any_machine(kit, target, machine):
    def wheel(source):
        dep = kit.cross(target, source, "libdep.so", "-soname=libdep.so")
        top = kit.cross(target, USES, "libtop.so", dep, "-rpath=$ORIGIN")
        return kit.wheel({"p/libdep.so": dep, "p/libtop.so": top}, tag=f"py3-none-linux_{machine}")

    assert verdict(wheel(DEFINES)) == []
    assert verdict(wheel("int other;")) == ["symbol-undefined"]


def test_the_loader_passes_over_a_library_for_another_machine(kit):
    dep = kit.cross(ARM, DEFINES, "libdep.so", "-soname=libdep.so")
    top = kit.cross(ARM, USES, "libtop.so", dep, "-rpath=$ORIGIN/x:$ORIGIN")
    files = {"p/libtop.so": top, "p/x/libdep.so": kit.library(), "p/libdep.so": dep}
    assert verdict(kit.wheel(files, tag="py3-none-linux_aarch64")) == ["tag-machine"]


@pytest.mark.parametrize(("native", "mark"), [("libdep64.so", "?"), ("libother.so", "")])
def test_a_library_for_another_system_is_spare_beside_its_twin(kit, native, mark):
    files = {"p/libdep.dylib": kit.mach(DEFINES, "libdep.dylib"), f"p/{native}": kit.library()}
    assert verdict(kit.wheel(files)) == [f"tag-machine{mark}"]


def test_aarch64_segments_and_tls(kit):
    assert verdict(kit.cross(ARM, DEFINES, "a.so", "-zmax-page-size=4096")) == ["page-size"]
    assert verdict(kit.cross(ARM, DEFINES, "a.so", "-zmax-page-size=65536")) == []
    assert verdict(kit.cross(ARM, DEFINES, "a.so", "-zexecstack")) == ["exec-stack"]
    tls = '__thread char b[8192] __attribute__((tls_model("{}"))); char *f(void) {{ return b; }}'
    assert verdict(kit.cross(ARM, tls.format("initial-exec"), "a.so")) == ["static-tls"]
    assert verdict(kit.cross(ARM, tls.format("global-dynamic"), "a.so")) == []


@pytest.mark.parametrize(
    ("install_name", "flags", "expected"),
    [
        (None, ["-rpath", "@loader_path/lib"], []),
        ("@loader_path/lib/libdep.dylib", [], []),
        ("/usr/lib/libSystem.B.dylib", [], []),
        (None, [], ["needed-unresolved"]),
        ("/opt/homebrew/lib/libdep.dylib", [], ["needed-unresolved"]),
        (None, ["-rpath", "@loader_path/lib", "-rpath", "/Users/me"], ["rpath-absolute"]),
        (None, ["-rpath", "@loader_path/lib", "-rpath", "lib"], ["rpath-relative"]),
    ],
)
def test_mach_o_paths(kit, install_name, flags, expected):
    dep = kit.mach(DEFINES, "libdep.dylib", install_name=install_name)
    files = {"p/top.so": kit.mach(USES, "top.so", dep, *flags), "p/lib/libdep.dylib": dep}
    assert verdict(kit.wheel(files, tag="py3-none-macosx_11_0_arm64")) == expected


def test_mach_o_tags(kit):
    arm = kit.mach(DEFINES, "a.dylib", macos="13.0")
    assert verdict(kit.wheel({"a.dylib": arm}, tag="py3-none-macosx_13_0_arm64")) == []
    assert verdict(kit.wheel({"a.dylib": arm}, tag="py3-none-macosx_11_0_arm64")) == ["tag-libc"]
    assert verdict(kit.conda({"a.dylib": arm}, subdir="osx-arm64", depends=["__osx >=11"])) == [
        "tag-libc"
    ]

    old_arm, intel = kit.mach(DEFINES, "a"), kit.mach(DEFINES, "a", arch="x86_64", macos="10.9")
    slices = [each.read_bytes().ljust(1 << 16, b"\0") for each in (old_arm, intel)]
    table = (struct.pack(">8xII4x", (index + 1) << 16, 1 << 16) for index in range(2))
    universal = (b"\xca\xfe\xba\xbe\0\0\0\2" + b"".join(table)).ljust(1 << 16, b"\0")
    tag = "py3-none-macosx_10_9_universal2"
    (both,) = audit([kit.wheel({"a.dylib": universal + b"".join(slices)}, tag=tag)]).artifacts
    assert ([each.machine for each in both.binaries], both.findings) == (["aarch64", "x86_64"], [])
    assert verdict(kit.wheel({"a.dylib": old_arm}, tag=tag)) == ["tag-machine"]
    java = b"\xca\xfe\xba\xbe\0\0\0\x41" + bytes(50)
    assert verdict(kit.wheel({"A.class": java}, tag="py3-none-any")) == []


def test_mach_o_exports_and_floors_are_diffed(kit):
    diff = abi_diff(kit.mach(DEFINES, "a.dylib"), kit.mach("int b;", "a.dylib", macos="13.0"))
    assert [each.message for each in diff.breaks] == [
        "dep is no longer exported",
        "the macOS floor rose from 11.0 to 13.0",
    ]


@pytest.mark.parametrize(
    ("newest", "tag"), [("12.0", "macosx_12_0"), ("13.3", "macosx_14_0"), ("15.2", "macosx_26_0")]
)
def test_too_new_a_macos_is_one_finding_that_names_a_tag_which_installers_know(kit, newest, tag):
    files = {f"p/{n}.dylib": kit.mach(DEFINES, f"{n}.dylib", macos=n) for n in ("11.5", newest)}
    (finding,) = findings(kit.wheel(files, tag="py3-none-macosx_11_0_arm64"))
    assert (finding.file, finding.also) == (f"p/{newest}.dylib", ("p/11.5.dylib",))
    assert finding.fix.endswith(f"promise {tag}.")
    assert f"{tag}_arm64" in mac_platforms((26, 0), "arm64")
    assert verdict(kit.wheel(files, tag=f"py3-none-{tag}_arm64")) == []


@pytest.mark.parametrize("platform", ["android_24_arm64_v8a", "pyodide_2025_0_wasm32"])
def test_a_platform_with_no_model_is_not_judged_by_anothers(kit, platform):
    python = kit.cross(ARM, DEFINES, "libpython3.13.so", "-soname=libpython3.13.so")
    files = {
        "p/m.so": kit.cross(ARM, USES, "m.so", python, "-zmax-page-size=16384"),
        "p/w.so": WASM,
    }
    (finding,) = findings(kit.wheel(files, tag=f"cp313-cp313-{platform}"))
    assert (finding.rule, finding.fails, "not checked" in finding.message) == (
        "tag-machine",
        True,
        True,
    )
    edited = kit.wheel(files, tag=f"cp313-cp313-{platform}", edit=lambda text: "lost,,\n" + text)
    assert sorted(verdict(edited)) == ["record-mismatch", "tag-machine"]


@pytest.mark.parametrize("content", [WASM, b"<bigaf>\n" + bytes(120), b"\1\xf7" + bytes(22)])
def test_a_library_of_a_format_that_is_not_read_is_no_damage(kit, content):
    assert verdict(kit.wheel({"p/a.aix.so": content, "p/a.so": kit.library()})) == ["file-type?"]
    assert verdict(kit.wheel({"p/m.abi3.so": content, "p/a.so": kit.library()})) == ["file-type"]
    assert verdict(kit.wheel({"p/a.so": content})) == ["file-type"]


def test_the_attributes_that_macos_keeps_beside_a_library_are_data(kit):
    double = b"\0\5\x16\7\0\2\0\0Mac OS X".ljust(176, b"\0")
    files = {"p/a.dylib": kit.mach(DEFINES, "a.dylib"), "p/._a.dylib": double}
    assert verdict(kit.wheel(files, tag="py3-none-macosx_11_0_arm64")) == []


def test_an_executable_stack_is_usual_on_mips(kit):
    assert verdict(kit.cross("mips64el-linux-gnu", DEFINES, "a.so", "-zexecstack")) == []


@pytest.mark.parametrize("name", ["intel", "fat64", "universal"])
def test_an_old_name_for_several_macs_needs_x86_64_alone(kit, name):
    for arch, expected in (("x86_64", []), ("arm64", ["tag-machine"])):
        files = {"p/a.dylib": kit.mach(DEFINES, "a.dylib", arch=arch, macos="10.9")}
        assert verdict(kit.wheel(files, tag=f"py3-none-macosx_10_9_{name}")) == expected


@pytest.mark.parametrize(
    ("name", "has_native", "mark"),
    [("attach_arm64.so", True, "?"), ("attach_arm64.so", False, ""), ("attach_x64.so", True, "")],
)
def test_a_library_that_is_labelled_with_another_machine_is_spare(kit, name, has_native, mark):
    files = {f"p/{name}": kit.cross(ARM, DEFINES, name)}
    files |= {"p/own.so": kit.library()} if has_native else {}
    assert verdict(kit.wheel(files)) == [f"tag-machine{mark}"]


@pytest.mark.parametrize(("folder", "mark"), [("x86", "?"), ("x86_64", "")])
def test_x86_64_is_no_label_of_32_bit_code(kit, folder, mark):
    files = {f"p/{folder}/a.so": kit.cross("i686-linux-gnu", DEFINES, "a.so", "-znoexecstack")}
    assert verdict(kit.wheel(files | {"p/own.so": kit.library()})) == [f"tag-machine{mark}"]


@pytest.mark.parametrize("start", ["@rpath", "@loader_path/../p/lib"])
def test_a_name_in_another_case_is_found_on_most_macs(kit, start):
    dep = kit.mach(DEFINES, "libdep.dylib", install_name=f"{start}/libdep.dylib")
    top = kit.mach(USES, "top.dylib", dep, "-rpath", "@loader_path/lib")
    for place, mark in (("lib/libDep.dylib", "?"), ("Lib/libdep.dylib", "?"), ("libDep.dylib", "")):
        wheel = kit.wheel({"p/top.dylib": top, f"p/{place}": dep}, tag="py3-none-macosx_11_0_arm64")
        assert verdict(wheel) == [f"needed-unresolved{mark}"]


def test_a_program_for_another_system_that_is_not_executable_is_a_template(kit):
    launcher = kit.fresh("launcher.in")
    data = bytearray(kit.mach(DEFINES, "launcher").read_bytes())
    data[12] = 2  # MH_EXECUTE
    launcher.write_bytes(data)
    files = {"p/libdep.so": kit.library(), "p/share/launcher.in": bytes(data)}
    assert verdict(kit.wheel(files)) == ["tag-machine?"]
    assert "tag-machine" in verdict(kit.wheel({"p/share/launcher.in": bytes(data)}))
    launcher.chmod(0o755)
    assert "tag-machine" in verdict(kit.wheel(files | {"p/share/launcher.in": launcher}))
