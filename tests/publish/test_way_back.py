"""Rebuilds reach users, withdrawn files do not, and a damaged site can be mended."""

import json
import sys
import venv

import pytest

from tests.publish.support import CPU_WHEEL, PUBLISH, install, listed, rebuild_number
from tests.support.commands import run


@pytest.fixture
def tiny(rebuilt):
    return rebuilt


def index(tiny, site="site"):
    return (tiny.root / site / "simple").as_uri()


def yank(tiny, *arguments):
    return tiny.kernelyard("yank", *arguments, "--to", "site", "--reason", "Wrong sums")


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_an_upgrade_takes_a_rebuild(tiny, tmp_path, tool):
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env/bin/python"
    command = ("--isolated", "--python", python, "install")
    if tool == "uv":
        command = ("pip", "install", "--no-config", "--no-cache", "--python", python)
    for site in ("first", "site"):
        wanted = ("--upgrade", "--index-url", index(tiny, site), "kernelyard-tiny[cpu]")
        run(sys.executable, "-m", tool, *command, *wanted, env={"PIP_CONFIG_FILE": "/dev/null"})
    assert list(tmp_path.glob("env/lib/*/site-packages/kernelyard_tiny_cpu-1.2.post1.dist-info"))


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_a_rebuild_is_rolled_back_and_a_yanked_target_is_not_installed(tiny, tmp_path, tool):
    yank(tiny, "tiny-cpu", "1.2", "--build-number", "1")
    came = install(tool, index(tiny), "kernelyard-tiny[cpu]", tmp_path / "a")
    assert "kernelyard_tiny_cpu-1.2" in came
    yank(tiny, "tiny-cpu", "1.2")
    assert not install(tool, index(tiny), "kernelyard-tiny[cpu]", tmp_path / "b", code=1)


def test_a_fix_after_a_yank_of_everything_is_installable(tiny, tmp_path):
    yank(tiny, "tiny", "1.2")
    assert "0 added" in tiny.kernelyard(*PUBLISH).stdout
    rebuild_number(tiny, 2)
    tiny.kernelyard(*PUBLISH)
    came = install("pip", index(tiny), "kernelyard-tiny[cpu]", tmp_path / "env")
    assert "kernelyard_tiny_cpu-1.2.post2" in came
    rows = json.loads(tiny.kernelyard("contents", "site", "--json").stdout)
    builds = [(row["build"], row["yanked"]) for row in rows if row["name"] == "tiny-cpu"]
    assert builds == [(0, "Wrong sums"), (1, "Wrong sums"), (2, None)]
    assert "Wrong sums" in tiny.kernelyard("contents", "site").stdout


def test_install_and_doctor_say_what_is_yanked_and_why(tiny, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    where = ("--python", tmp_path / "env")
    command = ("install", "tiny", "--index", "site", *where)
    tiny.kernelyard(*command)
    yank(tiny, "tiny-cpu", "1.2.post1")
    assert "is yanked: Wrong sums" in tiny.kernelyard("doctor", *where, code=1).stdout
    assert "is yanked: Wrong sums" in tiny.kernelyard(*command).stderr
    assert "No problem" in tiny.kernelyard("doctor", *where, "--index", "site").stdout
    for name in ("tiny-cpu", "tiny"):
        yank(tiny, name, "1.2")
        assert "is yanked: Wrong sums" in tiny.failure(*command, code=1)


def test_a_file_that_nothing_lists_is_not_overwritten(tiny):
    (wheel,) = tiny.root.glob("site/simple/*/*cpu-1.2.post1*.whl")
    stray = tiny.root / "first" / wheel.relative_to(tiny.root / "site")
    stray.write_bytes(b"served once")
    assert "other bytes" in tiny.failure("publish", "--to", "first", code=1)
    assert stray.read_bytes() == b"served once"


@pytest.mark.parametrize("damage", ["deleted", "changed"])
def test_a_lost_file_is_noticed_and_restored(tiny, damage):
    site = tiny.root / "site"
    whole, wheel = listed(site), site / "simple/kernelyard-tiny-cpu" / CPU_WHEEL.format("1.2")
    wheel.unlink() if damage == "deleted" else wheel.write_bytes(wheel.read_bytes()[::-1])
    (site / "simple/kernelyard-tiny/index.html").unlink()
    assert "--repair" in tiny.failure(*PUBLISH, code=1)
    assert wheel.name in tiny.kernelyard("verify", "site", code=1).stdout
    assert "backup" in tiny.failure("verify", "site", "--repair", "--dist", "none", code=1)
    tiny.kernelyard("verify", "site", "--repair")
    assert listed(site) == whole
    tiny.kernelyard("verify", "site")
