import json
import re

import pytest

from kernelyard.fetch.conda_settings import channel_url
from tests.support.commands import CHECKOUT
from tests.support.server import dead_url


def test_locks_hold_no_url():
    locks = [*CHECKOUT.glob("recipes/**/*.lock")]
    assert len(locks) > 1
    assert not [lock for lock in locks if "://" in lock.read_text()]


def test_a_changed_toolchain_must_be_locked_again(tiny):
    tiny.edit(tiny.recipe, "[build]", '[build]\nlibraries = ["libzlib"]')
    assert "kernelyard lock tiny-cpu" in tiny.failure("build", "tiny", code=1)
    tiny.kernelyard("lock", "tiny")
    (row,) = json.loads(tiny.kernelyard("list", "--json").stdout)
    assert row["buildable"]


def test_a_package_that_differs_from_the_lock_is_refused(tiny):
    lock = tiny.recipe.with_name("toolchain.lock")
    lock.write_text(re.sub(r'(/ninja-\S+ = ")\w+', rf"\g<1>{'0' * 64}", lock.read_text()))
    assert f"is pinned to {'0' * 64}" in tiny.failure("fetch", "tiny", code=1)


def test_an_unreachable_channel_is_named(tiny, tmp_path):
    with dead_url() as url:
        env = {"KERNELYARD_CONDA_CHANNEL": url, "KERNELYARD_CACHE": tmp_path / "cache"}
        assert f"cannot download {url}" in tiny.failure("fetch", "tiny", code=1, env=env)


@pytest.mark.parametrize(
    "condarc",
    [
        "channel_alias: https://mirror.invalid/",
        "custom_channels:\n  conda-forge: https://mirror.invalid",
        "mirrored_channels:\n  conda-forge: [https://mirror.invalid/conda-forge]",
        "channels: [defaults, https://mirror.invalid/conda-forge/]",
    ],
)
def test_the_channel_is_the_users_mirror(tmp_path, monkeypatch, condarc):
    (tmp_path / ".condarc").write_text(condarc)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KERNELYARD_CONDA_CHANNEL", raising=False)
    assert channel_url() == "https://mirror.invalid/conda-forge"
