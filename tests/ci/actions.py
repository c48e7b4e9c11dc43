"""Enough of GitHub Actions to run our workflows' own commands, each job in a folder of its own.

`run` steps go to bash as they are written. Checkouts and artifacts are real copies. The other
actions only talk to GitHub, and are recorded with their inputs.
"""

import json
import re
import shutil
import sys
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from os import environ, pathsep
from pathlib import Path

import yaml

from kernelyard.plumbing import files
from tests.support.commands import CHECKOUT, run

RECORDED = ("setup-python", "cache", "attest-build-provenance", "deploy-pages")
_TOKEN = re.compile(r"'[^']*'|&&|\|\||[!=]=|!|[\w-]+(?:\.[\w-]+)*")


def workflow(name):
    return yaml.safe_load((CHECKOUT / ".github/workflows" / name).read_text())


def evaluate(expression, context, folder=Path()):
    def look_up(path):
        value = context
        for key in path.split("."):
            value = value.get(key, "") if isinstance(value, dict) else ""
        return value

    functions = {
        "fromJSON": json.loads,
        "format": str.format,
        "hashFiles": lambda pattern: "".join(map(files.sha256_file, folder.glob(pattern))),
    }

    def translate(found):
        token, operators = found[0], {"&&": " and ", "||": " or ", "!": " not "}
        if token in functions or token in ("==", "!=") or token.startswith("'"):
            return token
        return operators.get(token) or f"look_up({token!r})"

    return eval(f"({_TOKEN.sub(translate, expression)})", {"look_up": look_up, **functions})


def expand(value, context):
    if isinstance(value, dict):
        return {key: expand(each, context) for key, each in value.items()}
    if not isinstance(value, str):
        return value
    if whole := re.fullmatch(r"\$\{\{((?:(?!\}\}).)*)\}\}", value):
        return evaluate(whole[1], context)
    return re.sub(r"\$\{\{(.*?)\}\}", lambda found: str(evaluate(found[1], context)), value)


@dataclass
class Run:
    folder: Path
    remote: Path
    """The git repository that `actions/checkout` clones."""
    context: dict
    env: dict
    """This machine's settings, laid over the workflow's."""
    wanted: str = "*"
    """The cells whose jobs are run."""
    jobs: dict = field(default_factory=dict)
    """The runner that each job asked for, by the job's name."""
    recorded: list = field(default_factory=list)

    def workflow(self, name, inputs=None):
        document, needs = workflow(name), {}
        for key, job in document["jobs"].items():
            context = self.context | {"inputs": inputs or {}, "needs": needs}
            before = job.get("needs", [])
            before = [before] if isinstance(before, str) else before
            if not needs.keys() >= set(before) or not evaluate(job.get("if", "'yes'"), context):
                continue
            needs[key] = {"outputs": {}}
            if "uses" in job:
                self.workflow(Path(job["uses"]).name, expand(job.get("with", {}), context))
                continue
            strategy = expand(job.get("strategy", {"matrix": {"include": [{}]}}), context)
            assert strategy["matrix"]["include"], "GitHub fails a job whose matrix is empty"
            for matrix in strategy["matrix"]["include"]:
                if "cell" not in matrix or fnmatchcase(matrix["cell"], self.wanted):
                    outputs = self._job(job, document.get("env", {}), context | {"matrix": matrix})
                    needs[key] = {"outputs": outputs}

    def _job(self, job, env, context):
        name = expand(job["name"], context)
        self.jobs[name] = expand(job["runs-on"], context)
        home = self.folder / name
        (home / "work").mkdir(parents=True)
        context = context | {"steps": {}}
        for number, step in enumerate(job["steps"]):
            if not evaluate(step.get("if", "'yes'"), context, home / "work"):
                continue
            if "uses" in step:
                action = step["uses"].partition("@")[0].removeprefix("actions/")
                self._action(action, expand(step.get("with", {}), context), home / "work")
            elif step["run"] != "pip install .":  # The tool under test is installed already.
                output = home / f"output-{number}"
                output.touch()
                given = expand(env | job.get("env", {}) | step.get("env", {}), context)
                given |= {"GITHUB_OUTPUT": output, "GITHUB_STEP_SUMMARY": home / "summary.md"}
                path = [self.folder / "bin", Path(sys.executable).parent, environ["PATH"]]
                given |= {"PATH": pathsep.join(map(str, path))} | self.env
                run("bash", "-e", "-c", step["run"], cwd=home / "work", env=given)
                outputs = dict(line.split("=", 1) for line in output.read_text().splitlines())
                context["steps"][step.get("id")] = {"outputs": outputs}
        return expand(job.get("outputs", {}), context)

    def _action(self, action, inputs, work):
        store = self.folder / "artifacts"
        if action == "checkout":
            branch = ("--branch", inputs.get("ref", "main"))
            run("git", "clone", "--quiet", *branch, self.remote, work / inputs.get("path", ""))
        elif action in ("upload-artifact", "upload-pages-artifact"):
            root = work / inputs["path"].partition("*")[0]
            found = [file for each in work.glob(inputs["path"]) for file in files.walk(each)]
            assert found
            for file in found:
                files.copy(file, store / inputs["name"] / file.relative_to(root))
        elif action == "download-artifact":
            assert "name" in inputs or inputs["merge-multiple"]
            pattern = inputs.get("name") or inputs["pattern"]
            for each in run("bash", "-c", f"ls -d {pattern}", cwd=store, code=None).stdout.split():
                shutil.copytree(store / each, work / inputs["path"], dirs_exist_ok=True)
        else:
            assert action in RECORDED
            self.recorded.append((action, inputs, work))
