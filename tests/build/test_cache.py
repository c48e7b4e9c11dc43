import os
import re
import signal
import subprocess
import threading
import time
import zipfile

import pytest

from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.files import sha256_file
from tests.support.commands import KERNELYARD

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
    for cached in Cache.default().root.glob("artifacts/*/kernelyard_tiny_cpu-*.whl"):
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
