"""A program with no way to its libraries works if the package starts it with a search path."""

import sys

import pytest

from tests.audit.kit import DEFINES, findings, installed, verdict
from tests.audit.windows import TAG, Windows
from tests.support.commands import program, run

MAIN = "int dep(void); int main(void) { return dep() - 1; }"
PYTHON = """import os, subprocess
here = os.path.dirname(__file__)
os.environ[{variable!r}] = os.path.join(here, "lib")
raise SystemExit(subprocess.call([os.path.join(here, "bin", {name!r})]))
"""
SHELL = '#!/bin/sh\nhere=$(dirname "$0")\nLD_LIBRARY_PATH=$here/lib exec "$here/bin/tool"\n'


def launcher(variable="LD_LIBRARY_PATH", name="tool"):
    return PYTHON.format(variable=variable, name=name)


@pytest.fixture
def files(kit):
    dep = kit.library()
    return {"p/lib/libdep.so": dep, "p/bin/tool": kit.program(MAIN, dep)}


@pytest.mark.parametrize(
    ("name", "code", "works"),
    [
        ("start.py", launcher(), True),
        ("start", SHELL, True),
        ("start.py", launcher("PATH"), False),
        ("start.py", launcher("OTHER") + "# LD_LIBRARY_PATH\n", False),
        ("start.py", launcher(name="other"), False),
    ],
    ids=["python", "shell", "another variable", "a comment", "another program"],
)
def test_on_linux(kit, files, name, code, works):
    wheel = kit.wheel(files | {f"p/{name}": code})
    (finding,) = findings(wheel)
    assert (finding.rule, finding.undecided) == ("needed-unresolved", works)
    assert finding.severity == ("warning" if works else "error")
    assert verdict(wheel, strict=True) == ["needed-unresolved"]
    site = installed(kit, wheel)
    (site / "p/bin/tool").chmod(0o755)
    started = run(sys.executable if "." in name else "sh", site / "p" / name, code=None)
    assert (started.returncode == 0) == works


def test_a_launcher_excuses_no_library_that_is_absent(kit, files):
    del files["p/lib/libdep.so"]
    assert verdict(kit.wheel(files | {"p/start.py": launcher()})) == ["needed-unresolved"]


def test_a_launcher_excuses_no_program_on_the_path_of_the_user(kit, files):
    files["pkg-1.data/scripts/tool"] = files.pop("p/bin/tool")
    assert verdict(kit.wheel(files | {"p/start.py": launcher()})) == ["needed-unresolved"]


def test_a_launcher_excuses_no_library_since_the_loader_reads_its_variable_once(kit, files):
    files["p/bin/tool.so"] = kit.top(files["p/lib/libdep.so"])
    del files["p/bin/tool"]
    assert verdict(kit.wheel(files | {"p/start.py": launcher()})) == ["needed-unresolved"]


def test_on_musl(kit):
    dep, tool, gcc = kit.fresh("libdep.so"), kit.fresh("tool"), program("musl-gcc")
    run(gcc, "-shared", "-Wl,-soname,libdep.so", kit.text("a.c", DEFINES), "-o", dep)
    run(gcc, kit.text("a.c", MAIN), dep, "-o", tool)
    files = {"p/lib/libdep.so": dep, "p/bin/tool": tool, "p/start.py": launcher()}
    assert verdict(kit.wheel(files, tag="py3-none-musllinux_1_2_x86_64")) == ["needed-unresolved?"]


@pytest.mark.parametrize(
    ("variable", "mark"), [("DYLD_LIBRARY_PATH", "?"), ("LD_LIBRARY_PATH", "")]
)
def test_on_macos(kit, variable, mark):
    dep = kit.mach(DEFINES, "libdep.dylib")
    platform = ("-arch", "arm64", "-platform_version", "macos", "11.0", "11.0")
    flags = ("-execute", "-undefined", "dynamic_lookup", *platform, dep)
    tool = kit.cross("arm64-apple-macos11.0", MAIN, "tool", *flags)
    files = {"p/lib/libdep.dylib": dep, "p/bin/tool": tool, "p/start.py": launcher(variable)}
    wheel = kit.wheel(files, tag="py3-none-macosx_11_0_arm64")
    assert verdict(wheel) == [f"needed-unresolved{mark}"]


@pytest.mark.parametrize(("variable", "mark"), [("PATH", "?"), ("PYTHONPATH", "")])
def test_on_windows(kit, variable, mark):
    windows = Windows(kit)
    code = windows.object("int dep(void); int start(void) { return dep(); }")
    flags = ("-entry:start", "-subsystem:console", windows.imports("dep.dll", "dep"))
    files = {
        "p/lib/dep.dll": windows.dll(DEFINES, "dep.dll", "-export:dep"),
        "p/bin/tool.exe": windows.link(kit.fresh("tool.exe"), code, *flags),
        "p/start.py": launcher(variable, "tool.exe"),
    }
    assert verdict(kit.wheel(files, tag=TAG)) == [f"needed-unresolved{mark}"]
