"""What loads, and then harms its process; and files that are of no use once installed."""

import os
import stat
import sys
import zipfile

import pytest

from tests.audit.kit import DEFINES, RPATH, dlopen, findings, manifest, verdict
from tests.support.commands import run

SUBNORMAL = "import ctypes, sys; x = 1e-308; ctypes.CDLL(sys.argv[1]); print(x / 16 == 0)"
SETS = "unsigned m = __builtin_ia32_stmxcsr(); __builtin_ia32_ldmxcsr(m | 0x8040);"
CONSTRUCTOR = "__attribute__((constructor)) static void f(void)"
LFS = "version https://git-lfs.github.com/spec/v1\nsize 9\n"


@pytest.mark.parametrize(
    ("source", "flags", "flushes"),
    [
        (DEFINES, ["crtfastmath.o"], True),
        (DEFINES, ["crtfastmath.o", "-s", "-Wl,-z,pack-relative-relocs"], True),
        (f"{CONSTRUCTOR} {{ {SETS} }}", [], True),
        (f"{CONSTRUCTOR} {{ {SETS} __builtin_ia32_ldmxcsr(m); }}", [], False),
        (f"void on_request(void) {{ {SETS} }}", [], False),
    ],
)
def test_flush_to_zero(kit, source, flags, flushes):
    # Newer compilers add this object for -ffast-math only to programs.
    files = [
        run("gcc", f"-print-file-name={f}").stdout.strip() if f[0] != "-" else f for f in flags
    ]
    library = kit.library(source, *files)
    assert verdict(library) == ["fp-mode?"] * flushes
    assert run(sys.executable, "-ISc", SUBNORMAL, library).stdout.strip() == str(flushes)


@pytest.mark.parametrize("guilty", [0, 299, 599, None])
def test_one_among_hundreds_of_constructors_is_found(kit, guilty):
    bodies = (SETS if n == guilty else f"n += {n};" for n in range(600))
    head = "__attribute__((constructor, aligned(256))) static void"
    source = "".join(f"{head} f{n}(void) {{ {body} }}\n" for n, body in enumerate(bodies))
    assert verdict(kit.library(f"int n;\n{source}")) == ["fp-mode?"] * (guilty is not None)


def test_flush_to_zero_from_lld_and_on_arm(kit):
    for target, code in (
        ("x86_64", SETS),
        ("aarch64", '__asm__("msr fpcr, %0" :: "r"(1L << 24));'),
    ):
        for head, expected in ((CONSTRUCTOR, ["fp-mode?"]), ("void f(void)", [])):
            assert (
                verdict(kit.cross(f"{target}-linux-gnu", f"{head} {{ {code} }}", "a.so"))
                == expected
            )


def test_runtimes_that_must_be_alone(kit):
    source = "#include <iostream>\nvoid f() { std::cout << 1; throw 1; }"
    for flags, expected in (([], ["runtime-clash?"]), (["-Wl,--exclude-libs,ALL"], [])):
        library = kit.library(source, "-static-libstdc++", *flags, language="cc")
        assert verdict(kit.wheel({"p/libdep.so": library})) == expected
    gomp = "void GOMP_parallel(void) {}"
    assert verdict(kit.library(gomp)) == ["runtime-clash?"]
    one = {"p.libs/libgomp-1a2b3c4d.so.1": kit.library(gomp, name="libgomp-1a2b3c4d.so.1")}
    two = {"o/libomp.so": kit.library(gomp, name="libomp.so")}
    assert verdict(kit.wheel(one)) == []
    assert verdict(kit.wheel(one | two)) == ["runtime-clash?"]
    assert verdict(kit.wheel(one), with_=[kit.wheel(two, name="o")]) == ["runtime-clash?"]


def test_libraries_that_slim_images_lack(kit):
    for name, expected in (("libGL.so.1", ["host-library?"]), ("libz.so.1", [])):
        assert (
            verdict(kit.wheel({"p/a.so": kit.top(kit.library(name=name), source="")})) == expected
        )


def test_an_allocator_that_is_only_preloaded(kit):
    tls = (
        '__thread char b[4096] __attribute__((tls_model("initial-exec"))); char *f() { return b; }'
    )
    library = kit.library(tls, name="libtrace.so")
    assert "static TLS" in dlopen(library)
    assert not run("true", env={"LD_PRELOAD": library}).stderr
    allocator = kit.library(
        tls + "void *malloc(unsigned long n) { return 0; } void free(void *p) {}"
    )
    for file, code, expected in (
        (library, "env = {'LD_PRELOAD': 'libtrace.so'}", "static-tls?"),
        (library, "", "static-tls"),
        (allocator, "", "static-tls?"),
        (allocator, "CDLL('libdep.so')", "static-tls"),
    ):
        assert verdict(kit.wheel({f"p/{file.name}": file, "p/a.py": code})) == [expected]
    user = kit.top(allocator, RPATH + "$ORIGIN", source="")
    assert verdict(kit.wheel({"p/libdep.so": allocator, "p/libtop.so": user})) == ["static-tls"]


def test_trampolines_to_the_driver_are_no_driver(kit):
    source = "void *dlsym(); int ioctl(); void cuInit() { dlsym(); } void cuDeviceGetCount() { %s }"
    assert verdict(kit.wheel({"p/a.so": kit.library(source % "")})) == []
    assert verdict(kit.wheel({"p/a.so": kit.library(source % "ioctl();")})) == ["vendored-driver"]
    pointers = "int ioctl(), (*cuInit)(), (*cuDeviceGetCount)(); void f() { ioctl(); }"
    assert verdict(kit.wheel({"p/a.so": kit.library(pointers)})) == []


def test_an_unversioned_symbol_names_its_glibc(kit):
    source = "long __isoc23_strtoll(); long f() { return __isoc23_strtoll(); }"
    files = {"p/a.so": kit.library(source, "-nostdlib")}
    (finding,) = findings(kit.wheel(files))
    assert finding.fails
    assert "GLIBC_2.38" in finding.message
    assert verdict(kit.wheel(files, tag="py3-none-manylinux_2_38_x86_64")) == []


@pytest.mark.parametrize("build", ["", "7-"])
def test_a_variants_label_is_not_its_platform(kit, build):
    for machine, expected in (("x86_64", []), ("aarch64", ["tag-machine"])):
        tag = f"{build}py3-none-manylinux_2_36_{machine}-cu13"
        assert verdict(kit.wheel({"p/a.so": kit.library()}, tag=tag)) == expected


def test_what_pip_really_installs(kit):
    main, script = kit.program("int main(void) {}"), kit.text("s", "#!/bin/sh\n")
    script.chmod(0o755)
    files = {"p/kept": main, "p/lost": main.read_bytes(), "p/libdep.so.1": kit.library()}
    files |= {"pkg-1.data/scripts/kept": script, "pkg-1.data/scripts/lost": script.read_text()}
    wheel = kit.wheel(files | {"p/libdep.so": "libdep.so.1"}, tag="py3-none-linux_x86_64")
    linked, site = kit.fresh(wheel.name), kit.fresh("site")
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(linked, "w") as out:
        for info in source.infolist():
            if info.filename == "p/libdep.so":
                info.external_attr = (stat.S_IFLNK | 0o777) << 16
            out.writestr(info, source.read(info))
    assert {f.file: f.also for f in findings(linked) if f.fails and f.rule == "file-type"} == {
        "p/libdep.so": (),
        "p/lost": ("pkg-1.data/scripts/lost",),
    }
    run(sys.executable, "-m", "pip", "install", "-q", "--no-index", "--target", site, linked)
    runs = [
        os.access(site / each, os.X_OK) for each in ("p/kept", "bin/kept", "p/lost", "bin/lost")
    ]
    assert runs == [True, True, False, False]
    assert dlopen(site / "p/libdep.so")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"lib/liba.so": LFS}, ["file-type"]),
        ({"lib/a.pyd": LFS}, ["file-type"]),
        ({"lib/weights.bin": LFS}, ["file-type?"]),
        ({"lib/liba.so.1": ""}, ["file-type"]),
        ({"lib/liba.dylib": "liba.1.dylib"}, ["file-type"]),
        ({"lib/liba.so": "INPUT(liba.so.1)", "lib/empty.txt": ""}, []),
        (manifest("lib/libgone.so"), ["file-type"]),
    ],
)
def test_files_that_are_something_else(pack, files, expected):
    assert verdict(pack(files)) == expected


@pytest.mark.parametrize(
    ("name", "text", "is_faulty"),
    [
        ("a.pc", "prefix=/tmp/build/install\nLibs: -L${prefix}/lib", True),
        ("a.pc", "prefix=${pcfiledir}/..\nLibs: -L/home/ci/deps/lib -la", True),
        (
            "a.pc",
            "prefix=${pcfiledir}/../..\nURL: https://a.example/b/c\nLibs: -L${prefix}/a -L/lib",
            False,
        ),
        ("liba.la", "libdir='/project/out/lib'", True),
        ("aTargets.cmake", 'INTERFACE_LINK_LIBRARIES "m;/usr/lib64/libfoo.so"', True),
        ("aTargets-release.cmake", 'IMPORTED_LOCATION_RELEASE "C:/build/a.dll"', True),
        ("a-config.cmake", 'set(A_INCLUDE_DIRS "/opt/ci/include")', True),
        (
            "aTargets.cmake",
            'IMPORTED_LOCATION "${_IMPORT_PREFIX}/lib/a/liba.so"\n# in /tmp/b',
            False,
        ),
        ("aConfig.cmake", 'find_library(B b HINTS /opt/b/lib)\nset(FLAGS "/EHsc")', False),
    ],
)
def test_build_files(kit, name, text, is_faulty):
    assert verdict(kit.wheel({f"p/{name}": text})) == ["build-paths"] * is_faulty


def test_conda_rewrites_its_placeholder_in_build_files(kit):
    files = {"lib/a.pc": "prefix=/build/placehold\nCflags: -I/build/placehold/include"}
    assert verdict(kit.conda(files)) == ["build-paths"]
    assert (
        verdict(kit.conda(files, edit=lambda e: e | {"prefix_placeholder": "/build/placehold"}))
        == []
    )
