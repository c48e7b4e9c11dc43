"""Locks for other build machines, solved here from a small channel of their packages' names."""

import json

import pytest

from kernelyard.kinds.library.names import conda_recipe
from kernelyard.model.platforms import PLATFORMS
from kernelyard.plumbing.cache import Cache
from kernelyard.toolchain.lock import read_lock
from kernelyard.toolchain.requests import is_locked, lock_path, requests
from kernelyard.toolchain.tools import BACKEND, locked_tools, tools
from tests.support.channel import write_channel
from tests.support.commands import CHECKOUT, failure, run

MAC, ARM = PLATFORMS["macos-arm64"], PLATFORMS["linux-aarch64"]
PINNED = BACKEND.partition("==")[2]
TOOLS = ("conda-build", "conda-index", "pip", "python-build", "python-installer", "rattler-build")
TOOLS += ("wheel", "cmake", "ninja", "ccache", "delocate", "auditwheel", "patchelf")


@pytest.fixture
def channel(tmp_path):
    common = [*(f"{name} 1" for name in TOOLS), "python 3.12.1"]
    common += [f"scikit-build-core {version}" for version in (PINNED, "99")]
    mac = ["clang_osx-arm64 20", "clangxx_osx-arm64 20", "libcxx 20"]
    mac += [f"macosx_deployment_target_osx-arm64 {v}.0" for v in range(11, 16)]
    write_channel(tmp_path / "channel", MAC.subdir, *common, *mac)
    arm = [f"{name}_linux-aarch64 14.1" for name in ("gcc", "gxx")] + ["sysroot_linux-aarch64 2.28"]
    write_channel(tmp_path / "channel", ARM.subdir, *common, *arm, "libgcc 14", "libstdcxx 14")
    return {"KERNELYARD_CONDA_CHANNEL": (tmp_path / "channel").as_uri()}


@pytest.mark.parametrize("machine", [MAC, ARM], ids=lambda each: each.name)
def test_any_machine_is_locked_from_this_one_and_in_the_repository(tiny, channel, machine):
    bundled = (CHECKOUT / "recipes/tools.lock").read_bytes()
    tiny.edit(tiny.recipe, '"linux-x86_64"', f'"linux-x86_64", "{machine.name}"')
    tiny.kernelyard("lock", "--machine", machine.name, env=channel)
    here, there = tiny.library.cells()
    assert is_locked(there, machine)
    assert is_locked(here, here.platform)
    assert ["scikit-build-core", PINNED, "0"] in [p.parts for p in locked_tools(tiny.root, machine)]
    assert (CHECKOUT / "recipes/tools.lock").read_bytes() == bundled


def test_a_macs_lock_has_what_its_conda_recipe_asks_for(tiny, channel, tmp_path):
    tiny.edit(tiny.recipe, '"linux-x86_64"', '"macos-arm64"')
    tiny.kernelyard("lock", "--machine", MAC.name, env=channel)
    tiny.kernelyard("render")
    (cell,), lock = tiny.library.cells(), read_lock(lock_path(tiny.library))
    for pin in (pin for each in requests(cell, MAC) for pin in lock.pins(each)):
        write_channel(tmp_path / "locked", MAC.subdir, " ".join(pin.parts[:2]))
    said = run(
        *(tools(Cache.default()) / "bin/rattler-build", "build", "--recipe", conda_recipe(cell)),
        *(
            "--output-dir",
            tmp_path,
            "--render-only",
            "--with-solve",
            "--channel",
            (tmp_path / "locked").as_uri(),
        ),
        *(f"--{side}-platform={MAC.subdir}" for side in ("build", "target")),
        cwd=tiny.root,
        env={"RATTLER_CACHE_DIR": tmp_path / "cache"},
    ).stdout
    solved = json.loads(said)[0]["finalized_dependencies"]["build"]["resolved"]
    assert len(solved) == 3


def test_a_run_solves_what_is_missing_and_goes_on_without_what_it_cannot(tiny, channel):
    tiny.edit(tiny.recipe, '"linux-x86_64"', '"macos-arm64", "linux-aarch64"')
    tiny.recipe.write_text(
        f'{tiny.recipe.read_text()}[targets.odd]\nplatforms = ["macos-arm64"]\ntools = ["absent"]'
    )
    planned = tiny.kernelyard("matrix", "--lock", "--json", env=channel)
    assert "warning: tiny-odd.macos-arm64: cannot solve" in planned.stderr
    assert [is_locked(c, c.platform) for c in tiny.library.cells()] == [True, True, False]
    assert tiny.kernelyard("matrix", "--json").stdout == planned.stdout


def test_a_build_locks_what_this_machine_lacks(tiny):
    lock_path(tiny.library).unlink()
    assert json.loads(tiny.kernelyard("list", "--json").stdout)[0]["buildable"]
    tiny.kernelyard("fetch", "tiny")
    (cell,) = tiny.library.cells()
    assert is_locked(cell, cell.platform)


def test_lock_never_writes_into_the_installed_tool(tmp_path):
    assert "not in a recipe repository" in failure("lock", "--tools", cwd=tmp_path, code=2)
