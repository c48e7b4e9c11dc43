import os
import re
import shutil
import signal
import subprocess
import threading
import time
import zipfile
from functools import partial

import psutil
import pytest

from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.files import sha256_file
from tests.support.commands import CHECKOUT, KERNELYARD

COMPILED = "Build tiny-cpu"
BUILD = (*KERNELYARD, "build", "tiny", "--format", "wheel")


def test_an_unchanged_target_is_not_built_again(built_tiny):
    before = built_tiny.wheel().read_bytes()
    built_tiny.wheel().write_bytes(b"damaged")
    built_tiny.edit("wheels/tiny/smoke/test_tiny.py", "test_answer", "test_renamed")
    assert "Build" not in built_tiny.build_wheel(env={"CFLAGS": "-march=native"}).stderr
    assert built_tiny.wheel().read_bytes() == before


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("recipes/tiny/package.toml", "ANSWER = 42", "ANSWER = 43"),
        ("upstream/tiny.c", "return ANSWER", "return -ANSWER"),
        ("wheels/tiny/CMakeLists.txt", '"tiny_*"', '"tiny_answer"'),
        ("recipes/tiny/toolchain.lock", r'.*"linux-64/gxx_linux-64-.*",\n', ""),
    ],
    ids=["flag", "source", "wrapper", "lock"],
)
def test_a_changed_input_is_built_again(built_tiny, name, old, new):
    before, path = sha256_file(built_tiny.wheel()), built_tiny.root / name
    if path.suffix == ".lock":
        old = re.search(old, path.read_text())[0]
    built_tiny.edit(name, old, new)
    assert COMPILED in built_tiny.build_wheel().stderr
    assert sha256_file(built_tiny.wheel()) != before


def test_a_damaged_cache_entry_is_built_again(built_tiny):
    sha256 = sha256_file(built_tiny.wheel())
    finished = "?" * 24  # Another test's unfinished entry has a longer name, and may vanish.
    for cached in Cache.default().root.glob(f"artifacts/{finished}/kernelyard_tiny_cpu-*.whl"):
        if sha256_file(cached) == sha256:
            cached.write_bytes(b"damaged")
    assert COMPILED in built_tiny.build_wheel().stderr
    assert sha256_file(built_tiny.wheel()) == sha256


def test_concurrent_runs_build_once(tiny):
    runs = [subprocess.Popen(BUILD, cwd=tiny.root, stderr=subprocess.PIPE) for _ in range(2)]
    said = b"".join(each.communicate()[1] for each in runs).decode()
    assert [each.returncode for each in runs] == [0, 0]
    assert said.count(f"{COMPILED} (linux-x86_64) wheel: done") == 1
    assert zipfile.ZipFile(tiny.wheel()).testzip() is None


@pytest.mark.parametrize("kill", [os.killpg, os.kill], ids=["everything", "the parent alone"])
def test_a_killed_run_leaves_nothing_half_made(tiny, kill):
    with subprocess.Popen(
        BUILD, cwd=tiny.root, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        assert any(COMPILED in line for line in process.stderr)
        time.sleep(0.5)
        kill(process.pid, signal.SIGKILL)
    assert not list(tiny.dist.glob("*"))
    assert COMPILED in tiny.build_wheel().stderr
    assert zipfile.ZipFile(tiny.wheel()).testzip() is None


def test_an_object_is_kept_though_its_headers_are_linked_as_it_compiles(tiny, tmp_path):
    """Installing any environment links the toolchain's files again, which changes their ctime."""
    (header := tmp_path / "header.h").write_text("#define ONE 1\n")
    os.utime(header, (0, 0))
    tiny.edit("upstream/tiny.c", "int helper", f'#include "{header}"\nint helper')
    done = threading.Event()

    def link():
        while not done.wait(0.005):
            os.link(header, tmp_path / "link")
            os.unlink(tmp_path / "link")

    threading.Thread(target=link, daemon=True).start()
    try:
        tiny.kernelyard("build", "tiny", env={"CCACHE_STATSLOG": tmp_path / "stats"})
    finally:
        done.set()
    calls = [call for call in (tmp_path / "stats").read_text().split("# ") if "/tiny.c" in call]
    assert ["direct_cache_hit" in call for call in calls] == [False, True]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_to_the_tool_alone_stops_the_compilers(tiny, number):
    os.mkfifo(never := tiny.root / "never.h")
    tiny.edit("upstream/tiny.c", "int helper", f'#include "{never}"\nint helper')
    # As in a terminal, whatever the test runner's own parent ignores.
    heeded = partial(signal.signal, number, signal.SIG_DFL)
    tool = subprocess.Popen(BUILD, cwd=tiny.root, stderr=subprocess.PIPE, preexec_fn=heeded)
    try:
        with never.open("w"):  # It opens once the compiler waits at the other end.
            started = psutil.Process(tool.pid).children(recursive=True)
            # CMake's own short commands come and go meanwhile.
            named = psutil.process_iter(["name"])
            assert any(each in started and each.info["name"] == "cc1" for each in named)
            tool.send_signal(number)
            assert b"interrupted" in tool.communicate(timeout=60)[1]
            alive = psutil.wait_procs(started, 5)[1]
            assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
        assert tool.returncode == 130
    finally:
        tool.terminate()  # After a failure, the compiler would wait for its header for ever.
        tool.communicate(timeout=60)


def test_a_changed_audit_runs_on_a_cached_build_and_compiles_nothing(built_tiny, tmp_path):
    tool = tmp_path / "tool"
    for part in ("src", "cmake", "recipes"):
        shutil.copytree(CHECKOUT / part, tool / part)
    with (tool / "src/kernelyard/audit/__init__.py").open("a") as code:
        code.write("\ndef audit(*_, **__):\n    raise OSError('the new audit ran')\n")
    said = built_tiny.build_wheel(env={"PYTHONPATH": tool / "src"}, code=1).stderr
    assert "the new audit ran" in said
    assert COMPILED not in said
