"""Each fault beside a sound look-alike. Where this machine's loader can judge, it does."""

import shutil
import struct
import sys

import pytest

from tests.audit.kit import (
    DEFINES,
    MODULE,
    RPATH,
    RUNPATH,
    USES,
    Link,
    dlopen,
    findings,
    installed,
    verdict,
)
from tests.support.commands import run


@pytest.mark.parametrize(
    ("rpath", "expected"),
    [
        ("$ORIGIN:${ORIGIN}/../lib", []),
        ("$ORIGIN:/opt/build/lib", ["rpath-absolute"]),
        ("$ORIGIN:", ["rpath-relative"]),
        ("ORIGIN/lib", ["rpath-relative"]),
        ("$ORIGINAL", ["rpath-relative"]),
    ],
)
def test_rpath_entries(kit, pack, rpath, expected):
    assert verdict(pack({"lib/libdep.so": kit.library(DEFINES, RUNPATH + rpath)})) == expected


def test_conda_rewrites_its_placeholder_in_an_rpath(kit):
    dep = kit.library()
    files = {"lib/libdep.so": dep, "lib/a/libtop.so": kit.top(dep, RPATH + "/build/placehold/lib")}
    assert verdict(kit.conda(files)) == ["needed-unresolved", "rpath-absolute"]
    marked = kit.conda(files, edit=lambda entry: entry | {"prefix_placeholder": "/build/placehold"})
    assert verdict(marked) == []


@pytest.mark.parametrize(("kind", "expected"), [(RPATH, []), (RUNPATH, ["needed-unresolved"])])
def test_rpath_is_inherited_and_runpath_is_not(kit, pack, kind, expected):
    dep = kit.library()
    middle = kit.library(USES, dep, name="libmiddle.so")
    top = kit.top(middle, kind + "$ORIGIN/lib", source=MODULE)
    found = findings(pack({"p/m.so": top, "p/lib/libmiddle.so": middle, "p/lib/libdep.so": dep}))
    assert [each.rule for each in found] == expected
    for each in found:
        assert each.file == "p/lib/libmiddle.so"
        assert "RUNPATH" in each.message
        assert each.fix == "Add $ORIGIN to the rpath of libmiddle.so."


def test_a_missing_library_is_one_finding_however_many_symbols_it_had(kit):
    functions = [f"f{number}" for number in range(20)]
    dep = kit.library("".join(f"void {each}(void) {{}}" for each in functions))
    source = "".join(f"void {f}(void); void use_{f}(void) {{ {f}(); }}" for f in functions)
    wheel = kit.wheel({"p/libtop.so": kit.top(dep, source=source)})
    assert verdict(wheel) == ["needed-unresolved"]
    assert verdict(wheel, external=["libdep.*"]) == ["symbol-undefined?"]
    assert verdict(wheel, external=["libdep.*"], with_=[dep]) == []
    assert verdict(wheel, external=["libdep.*"], with_=[kit.library()]) == ["symbol-undefined"]


def test_files_are_judged_where_they_install(kit):
    dep = kit.library()
    program = kit.program("int dep(void); int main(void) { dep(); }", dep, RPATH + "$ORIGIN/../lib")
    data = {"pkg-1.data/scripts/main": program, "pkg-1.data/data/lib/libdep.so": dep}
    assert verdict(kit.wheel(data)) == []
    beside = {"pkg-1.data/scripts/main": program, "pkg-1.data/lib/libdep.so": dep}
    assert verdict(kit.wheel(beside)) == ["needed-unresolved"]
    top = kit.top(dep, RPATH + "$ORIGIN")
    assert verdict(kit.wheel({"pkg-1.data/platlib/p/libtop.so": top, "p/libdep.so": dep})) == []


def test_conda_links_are_followed_and_a_wheels_text_is_not(kit):
    dep = kit.library()
    files = {"lib/libtop.so": kit.top(dep, RPATH + "$ORIGIN"), "lib/libdep.so.1.0": dep}
    assert verdict(kit.conda(files | {"lib/libdep.so": Link("libdep.so.1.0")})) == []
    assert verdict(kit.conda(files | {"lib/libdep.so": Link("libdep.so")})) == ["needed-unresolved"]
    (finding,) = findings(kit.wheel(files | {"lib/libdep.so": "libdep.so.1.0"}))
    assert "cannot hold a symlink" in finding.fix


def test_a_declared_dependency_is_undecided_until_it_is_given(kit):
    dep = kit.library()
    files = {"p/libtop.so": kit.top(dep, RUNPATH + "$ORIGIN/../other/lib")}
    wheel = kit.wheel(files, requires=["other>=1"])
    right = kit.wheel({"other/lib/libdep.so": dep}, name="other")
    assert verdict(wheel) == ["needed-unresolved?"]
    assert verdict(wheel, with_=[right]) == []
    assert not dlopen(installed(kit, wheel, right) / "p/libtop.so")
    assert verdict(wheel, with_=[kit.wheel({}, name="other")]) == ["needed-unresolved"]
    assert verdict(kit.wheel(files)) == ["needed-unresolved"]
    elsewhere = kit.wheel(files, requires=["other; sys_platform == 'win32'"])
    assert verdict(elsewhere) == ["needed-unresolved"]


def test_a_conda_dependency_needs_an_rpath_and_the_runtimes_excuse_nothing(kit):
    dep = kit.library()
    reaching, bound = {"lib/libtop.so": kit.top(dep, RPATH + "$ORIGIN")}, "__glibc >=2.36"
    package = kit.conda(reaching, depends=[bound, "other >=1"])
    assert verdict(package) == ["needed-unresolved?"]
    assert verdict(package, with_=[kit.conda({"lib/libdep.so": dep}, name="other")]) == []
    assert verdict(kit.conda(reaching, depends=[bound, "libgcc"])) == ["needed-unresolved"]
    blind = kit.conda({"lib/libtop.so": kit.top(dep)}, depends=[bound, "other"])
    assert verdict(blind) == ["needed-unresolved"]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import os, other", "needed-unresolved?"),
        ("from other.sub import x", "needed-unresolved?"),
        ("import ctypes; ctypes.CDLL(path)", "needed-unresolved?"),
        ("import os", "needed-unresolved"),
    ],
)
def test_python_code_may_load_what_no_rpath_reaches(kit, code, expected):
    dep = kit.library()
    wheel = kit.wheel({"p/libtop.so": kit.top(dep), "p/__init__.py": code}, requires=["other"])
    other = kit.wheel({"other/lib/libdep.so": dep}, name="other")
    assert verdict(wheel, with_=[other]) == [expected]


def test_a_bare_binary_is_judged_with_what_is_beside_it(kit):
    dep = kit.library()
    top = kit.top(dep, RUNPATH + "$ORIGIN")
    assert (verdict(top), bool(dlopen(top))) == (["needed-unresolved"], True)
    assert verdict(top, with_=[dep]) == []
    shutil.copy(dep, top.parent)
    assert (verdict(top), verdict(top.parent), dlopen(top)) == ([], [], "")


@pytest.mark.parametrize(
    ("source", "flags", "loads"),
    [
        (USES, [], False),
        (f"__attribute__((weak)) {USES}", [], True),
        (MODULE, [], True),
        ("double cbrt(double); double f(double x) { return cbrt(x); }", ["-nostdlib"], True),
        ("int deflateEnd(void *); int f(void) { return deflateEnd(0); }", [], None),
        ("void _ZSt9terminatev(void); void f(void) { _ZSt9terminatev(); }", [], False),
        ("int f(void) { return 0; }", ["-Wl,-u,never_called"], True),
    ],
)
def test_undefined_symbols(kit, source, flags, loads):
    library = kit.top(*flags, source=source)
    assert verdict(library) == ([] if loads else ["symbol-undefined"])
    # Some builds of Python have zlib linked in.
    assert loads is None or loads == (not dlopen(library))


def test_a_symbol_must_have_the_version_that_is_asked_for(kit, pack):
    def versioned(script):
        return kit.library(DEFINES, f"-Wl,--version-script={kit.text('script', script)}")

    new, old = versioned("V1 {}; V2 { dep; } V1;"), versioned("V1 { dep; };")
    top = {"lib/libtop.so": kit.top(new, RPATH + "$ORIGIN")}
    assert verdict(pack(top | {"lib/libdep.so": new})) == []
    (finding,) = findings(pack(top | {"lib/libdep.so": old}))
    assert (finding.rule, finding.file) == ("symbol-undefined", "lib/libtop.so")
    assert "dep@V2" in finding.message


def test_a_conda_plugins_program_may_be_in_another_package(kit):
    plugin = kit.library(USES, name="plugin.so")
    assert verdict(kit.conda({"lib/plugin.so": plugin})) == ["symbol-undefined?"]
    assert verdict(kit.conda({"lib/libtop.so": kit.top()})) == ["symbol-undefined"]


def test_a_plugin_may_take_symbols_from_its_program(kit):
    program = kit.program(f"{DEFINES} int main(void) {{}}", "-rdynamic")
    plugin = {"p/libtop.so": kit.top()}
    assert verdict(kit.wheel(plugin | {"p/main": program})) == ["symbol-undefined?"]
    assert verdict(kit.wheel(plugin)) == ["symbol-undefined"]


@pytest.mark.parametrize("user_abi", [0, 1])
@pytest.mark.parametrize("scope", ["namespace n", 'namespace n {} extern "C++"'])
def test_string_abis(kit, user_abi, scope):
    header = f"#include <string>\n#include <vector>\nusing S = std::string; {scope} {{"
    functions = ["S a()", "void b(const S &, const S &)", "void c(std::vector<S> &, S)"]

    def build(abi, source, *flags, name):
        abi = f"-D_GLIBCXX_USE_CXX11_ABI={abi}"
        return kit.library(header + source, abi, "-w", *flags, name=name, language="cc")

    definitions = "".join(f"{each} {{ throw 1; }}" for each in functions) + "}"
    same, other = (build(abi, definitions, name="libdep.so") for abi in (user_abi, 1 - user_abi))
    calls = "; } void top(std::vector<S> &v) { using namespace n; b(a(), v[0]); c(v, v[0]); }"
    user = build(user_abi, ";".join(functions) + calls, same, RPATH + "$ORIGIN", name="libtop.so")
    assert verdict(user, with_=[same]) == []
    (finding,) = findings(user, with_=[other])
    assert finding.rule == "cxx11-abi"
    assert f"-D_GLIBCXX_USE_CXX11_ABI={1 - user_abi}" in finding.fix
    assert verdict(user, with_=[kit.library()]) == ["symbol-undefined"]


def test_a_driver_is_recognised_under_any_name(kit):
    driver = "void cuInit(void) {} void cuDriverGetVersion(void) {}"
    for name, source, expected in (
        ("libcuda-1a2b3c4d.so.1", DEFINES, ["vendored-driver"]),
        ("libharmless.so", driver, ["vendored-driver"]),
        ("libtorch_cpu.so", DEFINES, ["vendored-driver"]),
        ("libcudart.so.13", "void cudaMalloc(void) {}", []),
    ):
        assert verdict(kit.wheel({f"p/{name}": kit.library(source, name=name)})) == expected
    own = {"torch/libc10.so": kit.library(name="libc10.so")}
    assert verdict(kit.wheel(own, name="torch")) == []


def test_duplicates_are_errors_only_when_both_are_loaded(kit):
    dep = kit.library()
    top = kit.top(dep, RPATH + "$ORIGIN", source=MODULE)
    one = {"a/m.so": top, "a/libdep.so": dep}
    assert verdict(kit.wheel(one | {"b/libdep.so": dep})) == ["duplicate-library?"]
    assert verdict(kit.wheel(one | {"b/libdep.so": dep, "b/m.so": top})) == ["duplicate-library"]
    assert verdict(kit.wheel(one | {"a/glibc-hwcaps/x86-64-v3/libdep.so": dep})) == []


def test_executable_stacks(kit):
    assert verdict(kit.library(DEFINES, "-Wl,-z,execstack")) == ["exec-stack"]
    assert verdict(kit.library(DEFINES, "-Wl,-z,noexecstack")) == []
    assert verdict(kit.program("int main(void) {}", "-Wl,-z,execstack")) == ["exec-stack?"]


@pytest.mark.parametrize(
    ("size", "model", "loads"),
    [(8192, "initial-exec", False), (512, "initial-exec", True), (8192, "global-dynamic", True)],
)
def test_static_tls(kit, size, model, loads):
    source = f"__thread char b[{size}]; char *f(void) {{ return b; }}"
    library = kit.library(source, f"-ftls-model={model}")
    assert verdict(library) == ([] if loads else ["static-tls"])
    assert loads == (not dlopen(library))


def test_static_tls_adds_up_and_counts_against_the_library_that_defines_it(kit):
    dep = kit.library("__thread char b[1000];")
    source = "extern __thread char b[]; __thread char c[1000]; int f(int i) { return b[i] + c[i]; }"
    top = kit.top(dep, RPATH + "$ORIGIN", "-ftls-model=initial-exec", source=source)
    shutil.copy(dep, top.parent)
    assert verdict(top) == ["static-tls"]
    assert "static TLS" in dlopen(top)


def test_segment_alignment(kit):
    library = kit.library()
    assert verdict(library) == []
    data = bytearray(library.read_bytes())
    data[64 + 56 + 8] += 16  # The second segment's offset.
    library.write_bytes(data)
    assert verdict(library) == ["segment-alignment"]
    assert "aligned" in dlopen(library)


def test_a_table_may_lie_in_the_rest_of_a_segments_last_page(kit):
    """patchelf has left such files, as in casadi 3.7.2."""
    data = bytearray(kit.library(DEFINES, "-Wl,-z,separate-code").read_bytes())
    # The first segment holds the dynamic tables. Its sizes now end before them.
    data[64 + 32 : 64 + 48] = (0x200).to_bytes(8, "little") * 2
    (path := kit.fresh("libdep.so")).write_bytes(data)
    assert (dlopen(path), verdict(path)) == ("", [])


@pytest.mark.parametrize("gap", [0, 3000])
def test_a_table_may_lie_across_two_segments(kit, gap):
    """patchelf has left such files, as in semgrep 1.190.0, and with a gap in pgserver 0.1.4."""
    source = "".join(f"int name_{'x' * 900}_{n};" for n in range(9)) + USES
    top = kit.top(kit.library(), RPATH + "$ORIGIN", "-Wl,--build-id", source=source)
    data, row = bytearray(top.read_bytes()), struct.Struct("<IIQQQQQQ")
    assert data.index(b"name_x") < 4096 < data.index(b"$ORIGIN")
    # The first segment is cut at a page, and the note's row makes room for its second part.
    (kind, flags, _, _, _, size, _, page), *rest = row.iter_unpack(data[64 : 64 + 56 * data[56]])
    rest.remove(next(each for each in rest if each[0] == 4))
    cuts = ((0, 4096 - gap), (4096 + gap, size - 4096 - gap))
    parts = [(kind, flags, at, at, at, n, n, page) for at, n in cuts]
    data[64 : 64 + 56 * data[56]] = b"".join(row.pack(*each) for each in (*parts, *rest))
    for dep, expected in ((DEFINES, []), ("int other;", ["symbol-undefined"])):
        wheel = kit.wheel({"p/libtop.so": bytes(data), "p/libdep.so": kit.library(dep)})
        assert verdict(wheel) == expected
        assert bool(dlopen(installed(kit, wheel) / "p/libtop.so")) == bool(expected)


def test_a_fault_in_test_data_is_a_warning_until_something_else_loads_it(kit):
    faulty = kit.library(DEFINES, "-Wl,-z,execstack")
    assert verdict(kit.wheel({"p/tests/data/libdep.so": faulty})) == ["exec-stack?"]
    assert verdict(kit.wheel({"p/data/libdep.so": faulty})) == ["exec-stack"]
    user = kit.top(faulty, RPATH + "$ORIGIN/tests/data")
    assert verdict(kit.wheel({"p/tests/data/libdep.so": faulty, "p/libtop.so": user})) == [
        "exec-stack"
    ]


@pytest.mark.parametrize("start", ["PyInit_m", "PyModExport_m"])
def test_a_module_of_a_package_named_like_test_data_keeps_its_errors(kit, start):
    module = kit.library(MODULE.replace("PyInit_m", start), "-Wl,-z,execstack", name="m.so")
    assert "exec-stack" in verdict(kit.wheel({"fixtures/m.so": module, "fixtures/__init__.py": ""}))


def test_a_path_that_is_a_soname_is_served_by_a_copy_that_is_loaded_first(kit):
    dep = kit.library(soname="/builder/libdep.so")
    files = {"p/libdep.so": dep, "p/libtop.so": kit.top(dep)}
    assert verdict(kit.wheel(files)) == ["needed-unresolved"]
    code = "import ctypes\nctypes.CDLL('p/libdep.so')\nctypes.CDLL('p/libtop.so')"
    for library, expected in ((dep, "needed-unresolved?"), (kit.library(), "needed-unresolved")):
        wheel = kit.wheel(files | {"p/libdep.so": library, "p/__init__.py": code})
        assert verdict(wheel) == [expected]
        imported = run(sys.executable, "-c", "import p", cwd=installed(kit, wheel), code=None)
        assert (imported.returncode == 0) == expected.endswith("?")
