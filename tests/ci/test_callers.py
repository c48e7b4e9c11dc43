"""`kernelyard workflows`."""

import shutil

import pytest

from kernelyard.ci import callers, checkout, runners
from kernelyard.errors import InputError
from kernelyard.plumbing import files
from kernelyard.repository import Repository
from tests.ci.actions import PIN, workflow
from tests.ci.support import actionlint, commit, moved_into, zizmor
from tests.support.git import git

WRITE = ("workflows", "--from", PIN)
NEWER = ("workflows", "--from", "us/kernelyard@v2")


def written(top):
    return files.read_tree(top / ".github")


def test_the_callers_are_short_and_pass_both_linters(tiny):
    folder = 'my "packages": é/#1'
    inner = moved_into(tiny, folder)
    git(tiny.root, "init", "--initial-branch=trunk")
    said = inner.kernelyard(*WRITE)
    assert "refs/heads/site" in said.stdout
    assert not said.stderr
    assert len(written(tiny.root)) == 4
    assert all(text.count(b"\n") < 50 for text in written(tiny.root).values())
    assert not any(b"$/" in text for text in written(tiny.root).values())
    ci, release = (workflow(f"kernelyard-{name}.yml", tiny.root) for name in ("ci", "release"))
    assert ci[True]["push"]["branches"] == ["trunk"]
    calls = (ci["jobs"]["targets"], release["jobs"]["release"], *release["jobs"]["index"]["steps"])
    assert [each["with"]["folder"] for each in calls] == [folder] * 3
    assert "kernelyard-release.yml" in zizmor(tiny.root)
    actionlint(tiny.root)


def test_the_runners_file_beside_the_workflows_counts_and_is_never_replaced(tiny):
    inner = moved_into(tiny, "packaging")
    commit(tiny.root)
    inner.kernelyard(*WRITE)
    tiny.edit(runners.FILE, "[self-hosted]", '[self-hosted]\n"tiny-cpu.*" = ["ours"]')
    inner.kernelyard(*NEWER, "--force")
    assert "self-hosted, ours" in inner.kernelyard("matrix").stdout


def test_only_unedited_files_are_replaced_unasked(tiny):
    commit(tiny.root)
    tiny.kernelyard(*WRITE)
    assert set(tiny.kernelyard(*WRITE).stdout.split()[::2]) == {"unchanged"}
    ci = tiny.root / ".github/workflows/kernelyard-ci.yml"
    ci.write_bytes(ci.read_bytes().replace(b"\n", b"\r\n"))
    tiny.kernelyard(*NEWER)
    assert "targets.yml@v2\n" in ci.read_text()

    tiny.edit(".github/workflows/kernelyard-release.yml", '"v*"', '"release-*"')
    before = written(tiny.root)
    message = tiny.failure(*WRITE, code=2)
    assert "kernelyard-release.yml is edited" in message
    assert '-    tags: ["release-*"]' in message
    assert written(tiny.root) == before
    tiny.kernelyard(*WRITE, "--force")
    assert b"release-*" not in b"".join(written(tiny.root).values())


@pytest.mark.parametrize("content", [b"name: Mine\n", b"\xff\xfe", b"", b"-- a\n"])
def test_a_file_that_it_did_not_write_counts_as_edited(tiny, content):
    commit(tiny.root)
    files.write(tiny.root / ".github/workflows/kernelyard-yank.yml", content)
    with pytest.raises(InputError, match=r"kernelyard-yank\.yml is edited"):
        callers.require_unedited(callers.plan(Repository(tiny.root), PIN, None))


def test_a_clone_gets_the_default_branch_of_its_origin(tiny, tmp_path):
    commit(tiny.root)
    git(tiny.root, "branch", "--move", "release/stable")
    git(tmp_path, "clone", tiny.root, "clone")
    git(tmp_path / "clone", "switch", "--create", "add-packages")
    assert checkout.default_branch(tmp_path / "clone") == "release/stable"


@pytest.mark.parametrize(
    ("pin", "branch", "folder", "message"),
    [
        ("us/kernelyard", None, "p", "not OWNER/REPO@REF"),
        ("https://git.example/us/kernelyard@v1", None, "p", "not OWNER/REPO@REF"),
        ("us/kernelyard@refs/tags/v1", None, "p", "not OWNER/REPO@REF"),
        (f"{PIN}\n    secrets: inherit", None, "p", "not OWNER/REPO@REF"),
        (PIN, 'a", "b', "p", "cannot name the branch"),
        (PIN, None, "${{ github.token }}", "cannot name the folder"),
        (PIN, None, "a\nb", "cannot name the folder"),
    ],
)
def test_what_would_not_stay_text_is_refused(tiny, pin, branch, folder, message):
    inner = moved_into(tiny, folder)
    commit(tiny.root)
    with pytest.raises(InputError, match=message):
        callers.plan(Repository(inner.root), pin, branch)


def test_it_needs_recipes_in_a_git_repository(tiny):
    assert "git init" in tiny.failure(*WRITE, code=2)
    commit(tiny.root)
    shutil.rmtree(tiny.root / "recipes")
    assert "--repo" in tiny.failure(*WRITE, code=2)
    assert not (tiny.root / ".github").exists()


def test_it_warns_of_what_a_clone_would_lack(tiny):
    inner = moved_into(tiny, "packaging")
    (inner.root / ".gitignore").write_text("__pycache__/\nwheels/\n")
    commit(inner.root)
    outside, ignored = inner.kernelyard(*WRITE).stderr.splitlines()
    assert "upstream, outside this git repository" in outside
    assert "wheels/tiny/CMakeLists.txt and 2 more" in ignored
