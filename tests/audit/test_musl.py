"""musllinux wheels, with musl's own loader as the judge."""

import sys

import pytest

from tests.audit.graphs import Graphs, musl_judge
from tests.audit.kit import findings, verdict
from tests.support.commands import run

TLS = '__thread int t __attribute__((tls_model("{}"))); int f(void) {{ return t; }}'
IFUNC = 'static void *pick(void) { return 0; } void f(void) __attribute__((ifunc("pick")));'
CALLS = "int {0}(); int f(void) {{ return {0}(); }}"


@pytest.mark.parametrize(
    ("source", "flags", "expected"),
    [
        (TLS.format("initial-exec"), [], ["static-tls"]),
        (TLS.format("global-dynamic"), [], []),
        (CALLS.format("getpid"), [], []),
        (CALLS.format("backtrace"), [], ["symbol-undefined"]),
        (CALLS.format("__memcpy_chk"), [], ["symbol-undefined"]),
        (f"{IFUNC} void g(void) {{ f(); }}", [], ["tag-libc"]),
        (CALLS.format("getpid"), ["-Wl,-z,execstack"], ["exec-stack?"]),
    ],
)
def test_faults_as_musl_sees_them(kit, source, flags, expected):
    library = kit.library(source, "-nostdlib", "-w", "-fno-builtin", *flags)
    wheel = kit.wheel({"p/libdep.so": library}, tag="py3-none-musllinux_1_2_x86_64")
    assert verdict(wheel) == expected
    loads = run(musl_judge(kit), library, code=None).returncode == 0
    assert loads == all(each.endswith("?") for each in expected)


def test_a_musl_host_has_less(kit):
    def wheel(library, version="1_2"):
        return kit.wheel({"p/a.so": library}, tag=f"py3-none-musllinux_{version}_x86_64")

    newer = kit.library(CALLS.format("qsort_r"), "-nostdlib")
    assert (verdict(wheel(newer)), verdict(wheel(newer, "1_1"))) == ([], ["tag-libc"])
    for name, expected in (("libgcc_s.so.1", ["needed-unresolved"]), ("libc.musl-x86_64.so.1", [])):
        stub = kit.library("", "-nostdlib", name=name)
        assert verdict(wheel(kit.library("", "-nostdlib", stub))) == expected


@pytest.mark.parametrize(
    ("function", "expected"), [("getpid", []), ("backtrace", ["symbol-undefined"])]
)
def test_a_library_that_names_glibc_with_no_versions_may_serve_both(kit, function, expected):
    source, tag = CALLS.format(function), "py3-none-musllinux_1_2_x86_64"
    stub = kit.library("", "-nostdlib", name="libc.so.6")
    library = kit.library(source, "-nostdlib", stub)
    assert verdict(kit.wheel({"p/a.so": library}, tag=tag)) == expected
    assert (run(musl_judge(kit), library, code=None).returncode == 0) == (not expected)
    assert verdict(kit.wheel({"p/a.so": kit.library(source)}, tag=tag)) == ["tag-libc"]


@pytest.mark.parametrize(
    "path", ["/nix/store/a/ld-linux-x86-64.so.2", "/lib/ld-linux-x86-64.so.2", "/lib64/ld64.so.2"]
)
def test_a_program_names_its_loader(kit, path):
    nix = kit.program("int main(void) {}", f"-Wl,--dynamic-linker={path}")
    (finding,) = findings(kit.wheel({"p/main": nix}))
    assert (finding.rule, finding.fails) == ("tag-libc", True)
    with pytest.raises(FileNotFoundError):
        run(nix)


@pytest.mark.parametrize(("name", "loads"), [("ld-linux-x86-64.so.2", True), ("ld.so.1", False)])
def test_a_host_has_its_own_machines_loader_alone(kit, name, loads):
    library = kit.library("int f;", kit.library(name=name), name="libtop.so")
    assert verdict(kit.wheel({"p/libtop.so": library})) == ([] if loads else ["needed-unresolved"])
    opened = run(sys.executable, "-c", f"import ctypes; ctypes.CDLL('{library}')", code=None)
    assert (opened.returncode == 0) == loads


def test_random_graphs_agree_with_musls_dlopen(tmp_path):
    graphs = Graphs(tmp_path, musl=True)
    outcomes = [graphs.make(seed) for seed in range(150)]
    assert 0.3 <= sum(each.real is not None for each in outcomes) / len(outcomes) <= 0.8
    for each in outcomes:
        assert each.modelled() == each.real, each
