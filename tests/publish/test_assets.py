"""A site on a git branch, with its binaries in GitHub releases."""

import os
import shutil

import pytest

from tests.ci.support import install_gh
from tests.publish.support import answer, install, rebuild_number, state
from tests.support.git import commit_all, git
from tests.support.server import serve


class Hosted:
    def __init__(self, tiny, folder, server):
        self.tiny, self.remote, self.server = tiny, folder / "remote", server
        self.releases = folder / "github"
        self.remote.mkdir()
        commit_all(self.remote)
        git(self.remote, "branch", "site")
        install_gh(folder / "bin")
        path = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
        self.env = {"PATH": path, "GH_TOKEN": "dummy-token", "GITHUB_FILES": self.releases}

    def assets(self, repository="us/yard"):
        return ("--assets-url", f"{self.server}/{repository}/releases/download")

    def clone(self, name):
        git(self.tiny.root, "clone", "--branch=site", self.remote, name)

    def deploy(self, name="site"):
        return self.tiny.kernelyard("deploy", name, env=self.env)

    def installs(self, target):
        with serve(self.tiny.root) as pages:
            install("uv", f"{pages}/site/simple", "kernelyard-tiny[cpu]", target)
        return answer(target)


@pytest.fixture
def hosted(built_tiny, tmp_path):
    """Build 0 is deployed from the clone `site`."""
    built_tiny.edit(built_tiny.recipe, "[source]", "[source]\npublish = true")
    with serve(tmp_path / "github") as server:
        hosted = Hosted(built_tiny, tmp_path, server)
        hosted.clone("site")
        built_tiny.kernelyard("publish", "--to", "site", *hosted.assets())
        hosted.deploy()
        yield hosted


def test_a_second_clone_replaces_no_asset(hosted, tmp_path):
    tiny = hosted.tiny
    hosted.clone("other")
    for clone in ("site", "other"):
        tiny.edit("upstream/tiny.c", "helper", "helper2")
        rebuild_number(tiny, 1)
        tiny.kernelyard("publish", "--to", clone)
    hosted.deploy()
    live = state(hosted.releases)
    assert "nothing was uploaded" in tiny.failure("deploy", "other", code=1, env=hosted.env)
    # The first clone has uploaded its files, and is yet to push.
    git(hosted.remote, "branch", "--force", "site", "site~")
    assert "has other bytes" in tiny.failure("deploy", "other", code=1, env=hosted.env)
    assert state(hosted.releases) == live
    assert hosted.installs(tmp_path / "env") == 42


def test_verify_asks_the_server_and_lost_assets_are_restored(hosted, tmp_path):
    tiny = hosted.tiny
    tiny.kernelyard("verify", "site")
    whole = {place: sha256 for place, (sha256, _) in state(hosted.releases).items()}
    shutil.rmtree(hosted.releases / "us")
    assert tiny.kernelyard("verify", "site", code=1).stdout.count("it is missing") == len(whole)
    tiny.kernelyard("verify", "site", "--repair")
    hosted.deploy()
    assert {place: sha256 for place, (sha256, _) in state(hosted.releases).items()} == whole


def test_assets_are_moved_and_deleted(hosted, tmp_path):
    tiny = hosted.tiny
    (hosted.releases / "us/yard").rename(hosted.releases / "us/renamed")
    tiny.kernelyard("publish", "--to", "site", *hosted.assets("us/renamed"))
    assert hosted.installs(tmp_path / "renamed") == 42

    elsewhere = hosted.assets("them/yard")
    assert "--repair --assets-url" in tiny.failure("publish", "--to", "site", *elsewhere, code=2)
    tiny.kernelyard("verify", "site", "--repair", *elsewhere)
    hosted.deploy()
    shutil.rmtree(hosted.releases / "us")
    assert hosted.installs(tmp_path / "moved") == 42

    for flags in ((), ("--delete",)):
        tiny.kernelyard("yank", "tiny", "1.2", "--to", "site", *flags)
    hosted.deploy()
    assert not state(hosted.releases)
    assert "kernelyard_tiny" not in git(hosted.remote, "ls-tree", "-r", "site")
    tiny.kernelyard("verify", "site")
