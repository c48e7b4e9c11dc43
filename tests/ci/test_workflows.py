import os
import shutil
from pathlib import Path

import pytest
import yaml

from tests.ci.actions import evaluate, expand, is_run, workflow
from tests.ci.support import actionlint, commit, install_gh, linters, zizmor
from tests.publish.support import PUBLISH, answer, install, rebuild
from tests.support.commands import CHECKOUT, run
from tests.support.git import git
from tests.support.server import serve

WORKFLOWS = sorted(path.name for path in CHECKOUT.glob(".github/workflows/*"))
TOKEN = "t0ken-of-the-job"


def action_steps(name):
    action = yaml.safe_load((CHECKOUT / ".github/actions" / name / "action.yml").read_text())
    return action["runs"]["steps"]


def test_actionlint(tmp_path):
    actionlint(shutil.copytree(CHECKOUT / ".github", tmp_path / ".github").parent)


@pytest.mark.parametrize("name", sorted(e.name for e in CHECKOUT.glob(".github/actions/*")))
def test_shellcheck_on_the_actions_which_actionlint_leaves_out(name, tmp_path):
    (tmp_path / "script").write_text("\n".join(each.get("run", "") for each in action_steps(name)))
    run(linters() / "shellcheck", "--shell=bash", tmp_path / "script")


def test_zizmor():
    said = zizmor(CHECKOUT)
    assert all(name in said for name in [*WORKFLOWS, "setup/action.yml"])


@pytest.mark.parametrize(
    ("event", "origin", "runs"),
    [("pull_request", "fork/yard", False), ("pull_request", "us/yard", True), ("push", "", True)],
)
@pytest.mark.parametrize("job", ["hardware", "kit"])
def test_a_fork_gets_no_hardware_job_even_if_its_plan_asks_for_one(job, event, origin, runs):
    request = {"pull_request": {"head": {"repo": {"full_name": origin}}}}
    context = {
        "github": {"event_name": event, "event": request, "repository": "us/yard"},
        "needs": {"plan": {"result": "success", "outputs": {job: '[{"runner": ["self-hosted"]}]'}}},
    }
    assert evaluate(workflow("targets.yml")["jobs"][job]["if"], context) == runs


@pytest.mark.parametrize("name", ["ci.yml", "kernelyard-ci.yml", "targets.yml"])
def test_what_a_pull_request_runs_has_no_credentials(name):
    document = workflow(name)
    for part in (document, *document["jobs"].values()):
        assert set(part.get("permissions", {}).values()) <= {"read"}
        assert not {"secrets", "environment"} & part.keys()
    assert "secrets." not in str(document)


def test_a_build_that_fails_or_runs_out_of_time_keeps_what_it_compiled():
    job = workflow("targets.yml")["jobs"]["build"]
    actions = [step.get("uses", "").partition("@")[0] for step in job["steps"]]
    restore, build, save = job["steps"][actions.index("actions/cache/restore") :][:3]
    assert build["run"].startswith("kernelyard build")
    assert build["timeout-minutes"] <= job["timeout-minutes"] - 30
    assert is_run(save, {}, failed=True)
    assert save["with"]["path"] == restore["with"]["path"]

    def key(attempt):
        context = {"matrix": {"cell": "a"}, "github": {"run_id": 7, "run_attempt": attempt}}
        return expand(save["with"]["key"], context)

    assert key(1) != key(2)
    assert key(1).startswith(expand(restore["with"]["restore-keys"], {"matrix": {"cell": "a"}}))


def test_no_job_that_changes_the_site_is_cancelled_by_the_next():
    writers = [
        job
        for name in WORKFLOWS
        for job in workflow(name)["jobs"].values()
        if any(step.get("uses", "").endswith("/deploy") for step in job.get("steps", ()))
    ]
    expected = {"group": "kernelyard-site", "queue": "max"}
    assert [job["concurrency"] for job in writers] == [expected, expected]


@pytest.mark.parametrize("name", ["ci.yml", "nightly.yml"])
def test_the_checks_run_on_the_system_whose_packages_they_install(name):
    (job,) = workflow(name)["jobs"].values()
    assert job["container"]["image"].endswith("-bookworm")


def test_a_login_that_is_not_given_leaves_twine_to_trusted_publishing():
    (step,) = (each for each in action_steps("index") if "publish" in each.get("run", ""))
    env = expand(step["env"], {"inputs": {"url": "http://127.0.0.1/"}})
    said = run("bash", "-ec", f"kernelyard() {{ env; }}; {step['run']}", env=env).stdout
    assert "UPLOAD_URL=http" in said
    assert "TWINE_" not in said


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
