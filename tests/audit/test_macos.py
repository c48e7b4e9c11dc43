"""What dyld binds and refuses. No dyld runs here, so lld's files are judged by its source."""

import struct

import pytest

from kernelyard.audit import abi_diff
from tests.audit.kit import DEFINES, USES, findings, mutations, survive, verdict
from tests.support.commands import program, run

ARM, INTEL = "py3-none-macosx_11_0_arm64", "py3-none-macosx_11_0_x86_64"
BESIDE = ("-rpath", "@loader_path")


def wheel(kit, *files, tag=ARM, **options):
    return kit.wheel({f"p/{each.name}": each for each in files}, tag=tag, **options)


def stripped(kit, library):
    run(program("llvm-strip-15"), "--strip-all", library, "-o", out := kit.fresh(library.name))
    return out


@pytest.mark.parametrize("edit", [lambda _, library: library, stripped])
def test_a_symbol_must_be_in_the_library_that_is_named_for_it(kit, edit):
    def check(*files):
        return verdict(wheel(kit, *(edit(kit, each) for each in files)))

    dep, empty = kit.mach(DEFINES, "dep.dylib"), kit.mach("int other;", "dep.dylib")
    second = kit.mach(DEFINES, "second.dylib")
    top = kit.mach(USES, "top.dylib", dep, second, *BESIDE)
    assert check(top, dep, second) == []
    assert check(top, empty, second) == ["symbol-undefined"]
    umbrella = kit.mach("", "dep.dylib", "-reexport_library", second)
    assert verdict(wheel(kit, edit(kit, top), umbrella, edit(kit, second))) == []
    weak = kit.mach(f"__attribute__((weak_import)) {USES}", "top.dylib", dep, *BESIDE)
    assert check(weak, empty) == []
    flat = kit.mach(USES, "top.dylib", dep, second, *BESIDE, "-flat_namespace")
    assert check(flat, empty, second) == []
    assert check(kit.mach(USES, "top.dylib")) == ["symbol-undefined"]


def test_chained_fixups_name_the_imports_of_a_stripped_file(kit):
    code = kit.fresh("top.o")
    run(
        program("clang-15"),
        "-target",
        "arm64-apple-macos12",
        "-c",
        kit.text("s.c", USES),
        "-o",
        code,
    )
    dep, top = kit.mach(DEFINES, "dep.dylib"), kit.fresh("top.dylib")
    platform = ("-arch", "arm64", "-platform_version", "macos", "12.0", "12.0")
    run(program("ld64.lld-19"), "-dylib", "-fixup_chains", *platform, *BESIDE, code, dep, "-o", top)
    # No symbols in LC_SYMTAB, as `strip` leaves it. That breaks the signature too.
    data = bytearray(top.read_bytes())
    struct.pack_into("<I", data, data.index(struct.pack("<II", 2, 24)) + 12, 0)
    top.write_bytes(data)
    tag, empty = "py3-none-macosx_12_0_arm64", kit.mach("int other;", "dep.dylib")
    assert verdict(wheel(kit, top, dep, tag=tag)) == ["dyld-refused"]
    assert verdict(wheel(kit, top, empty, tag=tag)) == ["symbol-undefined", "dyld-refused"]
    survive(
        kit.fresh("top.dylib"), mutations(bytes(data), [range(len(data) - 900, len(data))], 200)
    )


@pytest.mark.parametrize(
    ("arch", "tag", "edited", "unsigned"),
    [("arm64", ARM, ["dyld-refused"], ["dyld-refused"]), ("x86_64", INTEL, ["dyld-refused?"], [])],
)
def test_signatures(kit, arch, tag, edited, unsigned):
    library = kit.mach(DEFINES, "a.dylib", "-adhoc_codesign", arch=arch)
    assert verdict(wheel(kit, library, tag=tag)) == []
    library.write_bytes(library.read_bytes().replace(b"@rpath/a.", b"@rpath/b."))
    assert verdict(wheel(kit, library, tag=tag)) == edited
    plain = kit.mach(DEFINES, "a.dylib", "-no_adhoc_codesign", arch=arch)
    assert verdict(wheel(kit, plain, tag=tag)) == unsigned


def test_load_commands_that_dyld_refuses(kit):
    def complaint(library):
        (finding,) = findings(wheel(kit, library, tag=INTEL))
        assert (finding.rule, finding.fails) == ("dyld-refused", True)
        return finding.message

    def edited(old, new):
        library = kit.mach(DEFINES, "a.dylib", *BESIDE, "-rpath", "@loader_path/", arch="x86_64")
        assert verdict(wheel(kit, library, tag=INTEL)) == []
        library.write_bytes(library.read_bytes().replace(old, new, 1))
        return library

    assert "twice" in complaint(edited(b"@loader_path/", b"@loader_path\0"))
    assert "iOS" in complaint(edited(b"\x32\0\0\0\x20\0\0\0\1", b"\x32\0\0\0\x20\0\0\0\2"))
    assert "unknown load command" in complaint(edited(b"\x1b\0\0\0\x18\0", b"\x7b\0\0\x80\x18\0"))


def test_an_lc_rpath_is_an_error_only_where_it_is_consulted(kit):
    dep, absolute = kit.mach(DEFINES, "dep.dylib"), ("-rpath", "/Users/ci/lib")
    assert verdict(wheel(kit, kit.mach(DEFINES, "a.dylib", *absolute))) == ["rpath-absolute?"]
    middle = kit.mach(USES, "middle.dylib", dep, *BESIDE, install_name="@loader_path/middle.dylib")
    top = kit.mach("int x;", "top.dylib", middle, *absolute)
    assert verdict(wheel(kit, top, middle, dep)) == ["rpath-absolute"]


@pytest.mark.parametrize("name", ["a", "z"], ids=["program first", "program last"])
def test_executable_path_is_the_folder_of_whichever_program_loads_it(kit, name):
    dep, code, main = kit.mach(DEFINES, "dep.dylib"), kit.fresh("main.o"), kit.fresh(name)
    rpath = ("-rpath", "@executable_path")
    middle = kit.mach(USES, "m.dylib", dep, *rpath, install_name="@loader_path/m.dylib")
    source = kit.text("main.c", "int main() {}")
    run(program("clang-15"), "-target", "arm64-apple-macos11", "-c", source, "-o", code)
    platform = ("-arch", "arm64", "-platform_version", "macos", "11.0", "11.0")
    run(program("ld64.lld-15"), *platform, code, middle, "-o", main)
    assert verdict(wheel(kit, main, middle, dep)) == []
    module = kit.mach("void PyInit_mod() {}", "mod.so", middle)
    assert "needed-unresolved" in verdict(wheel(kit, main, module, middle, dep))


def test_types_in_a_dsym_are_compared(kit):
    def build(kind):
        source, platform = f"void f({kind} x) {{}}", ("macos", "11.0", "11.0")
        flags = (
            "-arch",
            "arm64",
            "-platform_version",
            *platform,
            "-install_name",
            "@rpath/a.dylib",
        )
        library = kit.cross("arm64-apple-macos11", source, "a.dylib", *flags, debug=True)
        run(program("dsymutil-15"), library)
        return library

    (change,) = abi_diff(build("int"), build("long")).breaks
    assert change.message == "parameter 1 of f changed from int to long"


def test_fuzzed_signatures_and_dylds_tables(kit):
    top = stripped(kit, kit.mach(USES, "top.so", kit.mach(DEFINES, "a.dylib"), *BESIDE))
    data = top.read_bytes()
    linkedit = range(len(data) & ~0x3FFF, len(data))
    survive(kit.fresh("top.so"), mutations(data, [linkedit, range(1200)]), top)


def test_the_advice_for_a_wrong_path_gives_the_right_one(kit):
    def package(folder):
        dep = kit.mach(DEFINES, "dep.dylib", "-install_name", f"{folder}/dep.dylib")
        files = {"p/dep.dylib": dep, "p/sub/top.dylib": kit.mach(USES, "top.dylib", dep)}
        return kit.wheel(files, tag=ARM)

    (finding,) = findings(package("@loader_path"))
    assert "start with @loader_path/../," in finding.fix
    assert verdict(package("@loader_path/..")) == []
