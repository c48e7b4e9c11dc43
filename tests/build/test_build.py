import json
import os
import pty
import subprocess
from contextlib import suppress

from kernelyard.model.artifact import Artifact
from tests.support.commands import KERNELYARD

AWKWARD = "Tiny # [win] {{ 1/0 }} $(false)"


def test_the_second_format_reuses_the_first_ones_objects(tiny, tmp_path):
    tiny.edit(tiny.recipe, "A tiny library", AWKWARD)
    tiny.edit(tiny.recipe, "license =", "build-number = 3\nlicense =")
    tiny.kernelyard("build", "tiny", env={"CCACHE_STATSLOG": tmp_path / "stats"})

    calls = [call for call in (tmp_path / "stats").read_text().split("# ") if "/tiny.c" in call]
    assert ["cache_hit" in call for call in calls] == [False, True]
    assert tiny.wheel().name == "kernelyard_tiny_cpu-1.2.post3-3-py3-none-manylinux_2_28_x86_64.whl"
    package = Artifact(tiny.dist / "conda/linux-64/kernelyard-tiny-cpu-1.2-cpu_3.conda")
    info = package.members(lambda name: name.startswith("info/"))
    assert json.loads(info["info/about.json"])["summary"].startswith(AWKWARD)
    assert b"The tiny licence." in info.values()


def test_a_failed_compile_shows_the_compilers_error(tiny):
    tiny.edit("upstream/tiny.c", "return ANSWER", "return missing")
    assert "tiny.c:1:32: error:" in tiny.failure("build", "tiny", code=1)
    assert not tiny.dist.exists()


def test_an_absolute_rpath_fails_the_build(tiny):
    flag = "target_link_options(tiny PRIVATE LINKER:-rpath,/opt/somewhere)\n"
    tiny.edit("wheels/tiny/CMakeLists.txt", "kernelyard_package", flag + "kernelyard_package")
    assert "/opt/somewhere" in tiny.failure("build", "tiny", code=1)
    assert not tiny.dist.exists()


def test_overlinking_fails_the_conda_build(tiny):
    link = (
        'target_link_libraries(tiny PRIVATE -Wl,--no-as-needed "${KY_TOOLCHAIN}/lib/libzstd.so.1")'
    )
    tiny.edit("wheels/tiny/CMakeLists.txt", "kernelyard_package", f"{link}\nkernelyard_package")
    assert "libzstd.so.1" in tiny.failure("build", "tiny", "--format", "conda", code=1)


def test_a_cache_path_with_a_space_is_refused(tiny, tmp_path):
    env = {"KERNELYARD_CACHE": tmp_path / "a cache"}
    assert "Set KERNELYARD_CACHE" in tiny.failure("build", "tiny", code=2, env=env)


def test_progress_is_live_on_a_terminal_and_plain_elsewhere(tiny):
    ours, theirs = pty.openpty()
    env = os.environ | {"CI": "", "TERM": "xterm"}
    command, shown = (*KERNELYARD, "build", "tiny", "--format", "wheel"), b""
    with subprocess.Popen(command, cwd=tiny.root, env=env, stderr=theirs) as process:
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    assert process.returncode == 0
    assert b"\x1b[2K" in shown
    assert shown.count(b"Build tiny-cpu") > 2

    tiny.edit("upstream/tiny.c", "return 0", "return 1")
    plain = tiny.build_wheel().stderr
    assert "\x1b" not in plain
    assert plain.count("Build tiny-cpu") == 2
