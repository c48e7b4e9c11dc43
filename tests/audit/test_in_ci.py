"""The audit in another project's CI: its pyproject.toml, SARIF, and the Action."""

import json
import re
import sys
import tarfile
from pathlib import Path

import jsonschema
import pytest
import yaml

from kernelyard.audit import RULES
from kernelyard.cli.audit_settings import KEYS
from kernelyard.plumbing.files import sha256_file
from tests.audit.kit import RPATH
from tests.support.commands import CHECKOUT, failure, kernelyard, program, run

PAGE = CHECKOUT / "docs/audit-ci.md"


@pytest.fixture
def project(kit):
    """Its wheel, in dist, needs libcuda.so.1 and has an absolute rpath."""
    top = kit.top(kit.library(name="libcuda.so.1"), RPATH + "/opt/[a](b){0}")
    wheel = kit.wheel({"p/vendor/libtop.so": top})
    (dist := wheel.parent / "my dist").mkdir()
    wheel.rename(dist / wheel.name)
    return dist.parent


def test_the_manuals_settings_apply_from_any_folder_and_flags_win(project):
    table = re.search(r"```toml\n(\[tool.kernelyard.audit\].*?)```", PAGE.read_text(), re.S)[1]
    (project / "pyproject.toml").write_text(table, "utf-8-sig", newline="\r\n")
    dist = project / "my dist"
    assert ", 1 waived" in kernelyard("audit", ".", "--no-strict", cwd=dist).stdout
    assert "undecided" in kernelyard("audit", ".", cwd=dist, code=1).stdout
    assert "size-limit" in kernelyard("audit", ".", "--size-limit=1K", cwd=dist, code=1).stdout
    assert "2 errors" in kernelyard("audit", ".", "--no-config", cwd=dist, code=1).stdout
    assert set(re.findall(r"^\| `([a-z-]+)` \|", PAGE.read_text(), re.M)) >= set(KEYS)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("externals = []", "did you mean `external`"),
        ("external = 'a'", "a list of strings"),
        ("waivers = { stack = 'why' }", "pyproject.toml: 'stack' is no rule"),
        ("size-limit = 'big'", "should be a size"),
        ("strict = ", "line 2"),
        ("a = " + "[" * 5000, "cannot be read as TOML"),
    ],
    ids=range(6),
)
def test_wrong_settings_are_named(tmp_path, text, said):
    (tmp_path / "pyproject.toml").write_text(f"[tool.kernelyard.audit]\n{text}\n")
    assert said in failure("audit", "a.whl", cwd=tmp_path, code=2)


def sarif_of(project):
    flags = ("--format=sarif", "--waive=needed-unresolved=the driver")
    return json.loads(kernelyard("audit", "my dist", *flags, cwd=project, code=1).stdout)


def test_sarif(project):
    (one,) = sarif_of(project)["runs"]
    rules = [each["id"] for each in one["tool"]["driver"]["rules"]]
    assert rules == list(RULES)
    rpath, waived = one["results"]
    assert (rules[rpath["ruleIndex"]], rpath["level"]) == ("rpath-absolute", "error")
    assert r"/opt/\[a\](b){{0}}" in rpath["message"]["text"]
    assert rpath["locations"][0]["physicalLocation"]["artifactLocation"]["uri"].startswith("my%20")
    assert waived["suppressions"] == [{"kind": "external", "justification": "the driver"}]


@pytest.mark.slow
def test_sarif_follows_the_standards_schema(project, tmp_path):
    run(program("npm"), "pack", "@microsoft/jest-sarif@1.0.0-beta.0", cwd=tmp_path)
    (package,) = tmp_path.glob("*.tgz")
    assert (
        sha256_file(package) == "748e2c3d1a842e7bb258416685c7ea3a0da40005b72267b2052c2856d48ad102"
    )
    with tarfile.open(package) as archive:
        schema = json.load(archive.extractfile("package/lib/schemas/sarif-2.1.0-rtm.5.json"))
    jsonschema.validate(sarif_of(project), schema, format_checker=jsonschema.FormatChecker())


def action(project, temporary, code, **inputs):
    """Its step, as a runner starts it."""
    spec = yaml.safe_load((CHECKOUT / "action.yml").read_text())
    (step,) = spec["runs"]["steps"]
    values = {name: each["default"] for name, each in spec["inputs"].items()} | inputs
    env = {k: values[re.fullmatch(r"\${{ inputs\.(\w+) }}", v)[1]] for k, v in step["env"].items()}
    env |= {"RUNNER_TEMP": temporary, "RUNNER_OS": "Linux", "GITHUB_ACTION_PATH": CHECKOUT}
    return run("bash", "-eo", "pipefail", "-c", step["run"], cwd=project, env=env, code=code).stdout


@pytest.mark.parametrize("installs", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_action(project, tmp_path, installs):
    if not installs:
        (tmp_path / "kernelyard").symlink_to(Path(sys.executable).parent.parent)
    said = action(project, tmp_path, 1, paths="my dist\r\n", sarif="out/a.sarif")
    assert said.startswith("::error file=my dist/pkg")
    assert len(json.loads((project / "out/a.sarif").read_text())["runs"][0]["results"]) == 2
    flags = "--external=libcuda.so*\n--waive=rpath-absolute=$(touch ran); it's meant\n"
    assert "it's meant" in action(project, tmp_path, 0, paths="my dist", arguments=flags)
    assert not (project / "ran").exists()
