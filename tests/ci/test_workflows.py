import os
import shutil
import sys
from pathlib import Path

import pytest

from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.files import sha256_file
from tests.ci.actions import Run, evaluate, workflow
from tests.ci.support import commit, install_gh
from tests.publish.support import PUBLISH, answer, install, rebuild
from tests.support.commands import CHECKOUT, run
from tests.support.conda import conda_prefix
from tests.support.git import git
from tests.support.server import serve

WORKFLOWS = sorted(path.name for path in CHECKOUT.glob(".github/workflows/*"))
CELL = "gk-cpu.linux-x86_64"
TOKEN = "t0ken-of-the-job"


def test_actionlint():
    tools = conda_prefix("actionlint", "shellcheck") / "bin"
    paths = [f".github/workflows/{name}" for name in WORKFLOWS]
    run(tools / "actionlint", f"-shellcheck={tools / 'shellcheck'}", *paths, cwd=CHECKOUT)


def test_zizmor():
    zizmor = Path(sys.executable).with_name("zizmor")
    said = run(zizmor, "--offline", "--strict-collection", ".github", cwd=CHECKOUT).stderr
    assert all(name in said for name in WORKFLOWS)


@pytest.mark.parametrize(
    ("event", "origin", "runs"),
    [("pull_request", "fork/yard", False), ("pull_request", "us/yard", True), ("push", "", True)],
)
@pytest.mark.parametrize("job", ["hardware", "kit"])
def test_a_fork_gets_no_hardware_job_even_if_its_plan_asks_for_one(job, event, origin, runs):
    request = {"pull_request": {"head": {"repo": {"full_name": origin}}}}
    context = {
        "github": {"event_name": event, "event": request, "repository": "us/yard"},
        "needs": {"plan": {"outputs": {job: '[{"runner": ["self-hosted"]}]'}}},
    }
    assert evaluate(workflow("targets.yml")["jobs"][job]["if"], context) == runs


@pytest.mark.parametrize("name", ["ci.yml", "targets.yml"])
def test_what_a_pull_request_runs_has_no_credentials(name):
    document = workflow(name)
    for part in (document, *document["jobs"].values()):
        assert set(part.get("permissions", {}).values()) <= {"read"}
        assert not {"secrets", "environment"} & part.keys()
    assert "secrets." not in str(document)


def test_a_tag_releases_gk_cpu_and_a_yank_withdraws_it(container, tmp_path):
    remote, github = tmp_path / "remote", tmp_path / "github"
    for name in (".github", "cmake", "recipes", "wheels"):
        shutil.copytree(CHECKOUT / name, remote / name)
    commit(remote)
    env = container | {"KERNELYARD_CACHE": Cache.default().root, "GITHUB_FILES": github}

    with serve(tmp_path) as pages, serve(github) as server:
        about = {"server_url": server, "repository": "us/yard", "token": TOKEN, "run_attempt": 1}
        tag = Run(tmp_path / "tag", remote, {"github": about | {"event_name": "push"}}, env, CELL)
        install_gh(tag.folder / "bin")
        tag.workflow("release.yml")
        assert list(tag.jobs) == ["Plan", f"Build {CELL}", f"Test {CELL}", "Publish the site"]
        assert tag.jobs[f"Test {CELL}"] == ["ubuntu-24.04"]

        deployed = tag.folder / "artifacts/pages-1"
        assert not [*deployed.rglob("*x86_64.whl"), *deployed.glob("conda/linux-64/*.conda")]
        ((_, inputs, work),) = (each for each in tag.recorded if each[0].startswith("attest"))
        attested = set((work / inputs["subject-checksums"]).read_text().split()[::2])
        served = [p for root in (deployed, github) for p in root.rglob("*.*")]
        assert attested == {sha256_file(p) for p in served if p.suffix in (".whl", ".conda")}
        assert len(attested) == 6
        for installer in ("pip", "uv"):
            index = f"{pages}/tag/artifacts/pages-1/simple"
            install(installer, index, "kernelyard-gk[cpu]", tmp_path / installer)
            path = {"PYTHONPATH": tmp_path / installer}
            assert "libgk.so" in run(sys.executable, "-m", "kernelyard_gk", env=path).stdout

        version = next(github.rglob("*.whl")).name.split("-")[1].partition(".post")[0]
        yank = Run(tmp_path / "yank", remote, {"github": about}, env)
        yank.workflow("yank.yml", {"name": "gk", "version": version, "reason": "-$(echo) `it`"})
        assert 'yanked="-$(echo) `it`"' in git(
            remote, "show", "site:simple/kernelyard-gk/index.html"
        )
        install("uv", f"{pages}/yank/artifacts/pages-1/simple", "kernelyard-gk", tmp_path, code=1)


def test_a_failed_upload_pushes_nothing_and_the_abi_check_reads_assets(built_tiny, tmp_path):
    tiny, remote, github = built_tiny, tmp_path / "remote", tmp_path / "github"
    remote.mkdir()
    commit(remote)
    git(tiny.root, "clone", "--branch=site", remote, "site")
    install_gh(tmp_path / "bin")
    path = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"
    env = {"PATH": path, "GH_TOKEN": TOKEN, "GITHUB_FILES": github}
    with serve(github) as server, serve(tiny.root) as pages:
        tiny.kernelyard(*PUBLISH, "--assets-url", f"{server}/us/yard/releases/download/")
        message = tiny.failure("deploy", "site", code=1, env=env | {"GITHUB_IS_DOWN": 1})
        assert "HTTP 502 for the token ***" in message
        assert TOKEN not in Path(message.rpartition("log: ")[2].strip()).read_text()
        assert git(remote, "ls-tree", "site") == ""

        tiny.kernelyard("deploy", "site", env=env)
        pushed = git(remote, "rev-parse", "site")
        tiny.kernelyard(*PUBLISH)
        tiny.kernelyard("deploy", "site", env=env)
        assert git(remote, "rev-parse", "site") == pushed
        install("pip", f"{pages}/site/simple", "kernelyard-tiny[cpu]", tmp_path / "env")
        assert answer(tmp_path / "env") == 42

        tiny.edit("upstream/tiny.c", "tiny_nonce", "tiny_other")
        rebuild(tiny, "1.3")
        assert "breaks the ABI" in tiny.failure(*PUBLISH, code=1)
