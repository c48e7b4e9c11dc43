"""Enough of GitHub Actions to run our workflows' own commands, each job in a folder of its own.

`run` steps go to bash as they are written. Checkouts and artifacts are real copies. The other
actions only talk to GitHub, and are recorded with their inputs.
"""

import json
import re
import shutil
import sys
from dataclasses import dataclass, field
from os import environ, pathsep
from pathlib import Path

import yaml

from kernelyard.plumbing import files
from tests.support.commands import CHECKOUT, run

RECORDED = ("setup-python", "cache", "attest-build-provenance")
_TOKEN = re.compile(r"'[^']*'|&&|\|\||[!=]=|!|[\w-]+(?:\.[\w-]+)*")


def workflow(name):
    return yaml.safe_load((CHECKOUT / ".github/workflows" / name).read_text())


def evaluate(expression, context, folder=Path(), failed=False):
    def look_up(path):
        value = context
        for key in path.split("."):
            value = value.get(key, "") if isinstance(value, dict) else ""
        return value

    functions = {
        "fromJSON": json.loads,
        "cancelled": lambda: False,
        "failure": lambda: failed,
        "format": str.format,
        "hashFiles": lambda pattern: "".join(map(files.sha256_file, folder.glob(pattern))),
    }

    def translate(found):
        token, operators = found[0], {"&&": " and ", "||": " or ", "!": " not "}
        if token in functions or token in ("==", "!=") or token.startswith("'"):
            return token
        return operators.get(token) or f"look_up({token!r})"

    return eval(f"({_TOKEN.sub(translate, expression)})", {"look_up": look_up, **functions})


def is_run(part, context, folder=Path(), failed=False):
    """After a failure, only what asks about the status goes on."""
    condition = part.get("if", "'yes'").strip().removeprefix("${{").removesuffix("}}")
    is_skipped = failed and not re.search(r"(cancelled|failure)\(\)", condition)
    return not is_skipped and evaluate(condition, context, folder, failed)


def expand(value, context):
    if isinstance(value, dict):
        return {key: expand(each, context) for key, each in value.items()}
    if not isinstance(value, str):
        return value
    if whole := re.fullmatch(r"\$\{\{((?:(?!\}\}).)*)\}\}", value):
        return evaluate(whole[1], context)
    return re.sub(r"\$\{\{(.*?)\}\}", lambda found: str(evaluate(found[1], context)), value)


def commands(job, context):
    """The arguments of each of a job's calls of kernelyard, as bash expands them."""
    for step in job["steps"]:
        if step.get("run", "").startswith("kernelyard ") and is_run(step, context):
            env = expand(job.get("env", {}) | step.get("env", {}), context)
            script = f"kernelyard() {{ printf '%s\\n' \"$@\"; }}; {step['run']}"
            yield run("bash", "-c", script, env=env).stdout.splitlines()


class StepError(Exception):
    pass


@dataclass
class Run:
    folder: Path
    remote: Path
    """The git repository that `actions/checkout` clones."""
    context: dict
    env: dict
    """This machine's settings, laid over the workflow's."""
    jobs: dict = field(default_factory=dict)
    """The runner that each job asked for, by the job's name."""
    failed: set = field(default_factory=set)
    recorded: list = field(default_factory=list)

    def workflow(self, name, inputs=None):
        """Whether it ends green."""
        document, needs = workflow(name), {}
        for key, job in document["jobs"].items():
            github = self.context.get("github", {}) | {"job": key}
            context = self.context | {"inputs": inputs or {}, "needs": needs, "github": github}
            before = job.get("needs", [])
            before = [before] if isinstance(before, str) else before
            is_held = any(needs[each]["result"] != "success" for each in before)
            needs[key] = {"outputs": {}, "result": "skipped"}
            if not is_run(job, context, failed=is_held):
                continue
            if "uses" in job:
                passed = self.workflow(Path(job["uses"]).name, expand(job.get("with", {}), context))
            else:
                strategy = expand(job.get("strategy", {"matrix": {"include": [{}]}}), context)
                assert strategy["matrix"]["include"], "GitHub fails a job whose matrix is empty"
                assert not strategy.get("fail-fast", "strategy" in job)
                count = len(self.failed)
                for matrix in strategy["matrix"]["include"]:
                    own = context | {"matrix": matrix}
                    needs[key]["outputs"] = self.job(job, document.get("env", {}), own)
                passed = len(self.failed) == count
            needs[key]["result"] = "success" if passed else "failure"
        return all(each["result"] != "failure" for each in needs.values())

    def said(self, job, name="output"):
        """What a job printed or, as "summary", what it wrote for the run's page."""
        return (self.folder / job / name).read_text()

    def job(self, job, env, context):
        name = expand(job["name"], context)
        self.jobs[name] = expand(job["runs-on"], context)
        home = self.folder / name
        (home / "work").mkdir(parents=True)
        context = context | {"steps": {}}
        for step in job["steps"]:
            if not is_run(step, context, home / "work", name in self.failed):
                continue
            try:
                if "uses" in step:
                    action = step["uses"].partition("@")[0].removeprefix("actions/")
                    inputs = expand(step.get("with", {}), context)
                    outputs = self._action(action, inputs, home / "work")
                else:
                    given = expand(env | job.get("env", {}) | step.get("env", {}), context)
                    outputs = self._script(step["run"], given, home)
                result = {"outputs": outputs, "outcome": "success"}
            except StepError as error:
                print(f"{name} failed: {error}")
                result = {"outcome": "failure"}
                if not expand(step.get("continue-on-error"), context):
                    self.failed.add(name)
            context["steps"][step.get("id")] = result
        return expand(job.get("outputs", {}), context)

    def _script(self, script, given, home):
        if script == "pip install .":  # The tool under test is installed already.
            return {}
        assert "sudo" not in script
        outputs = home / "outputs"
        outputs.write_text("")
        path = [self.folder.parent / "bin", Path(sys.executable).parent, environ["PATH"]]
        given |= {"GITHUB_OUTPUT": outputs, "GITHUB_STEP_SUMMARY": home / "summary"}
        given |= {"GITHUB_ACTIONS": "true", "PATH": pathsep.join(map(str, path))} | self.env
        ended = run(
            "bash", "-eo", "pipefail", "-c", script, cwd=home / "work", env=given, code=None
        )
        assert "Traceback" not in ended.stderr, ended.stderr
        with (home / "output").open("a") as log:
            log.write(ended.stdout + ended.stderr)
        if ended.returncode:
            raise StepError(ended.stderr)
        return dict(line.split("=", 1) for line in outputs.read_text().splitlines())

    def _action(self, action, inputs, work):
        store = self.folder / "artifacts"
        if action == "checkout":
            branch = ("--branch", inputs.get("ref", "main"))
            run("git", "clone", "--quiet", *branch, self.remote, work / inputs.get("path", ""))
        elif action == "upload-artifact" and inputs["path"].startswith("~"):
            self.recorded.append((action, inputs, work))  # The logs, which all tests share here.
        elif action in ("upload-artifact", "upload-pages-artifact"):
            root = work / inputs["path"].partition("*")[0]
            named = list(work.glob(inputs["path"]))
            found = [f for each in named for f in ([each] if each.is_file() else files.walk(each))]
            assert found or inputs["if-no-files-found"] == "ignore"
            for file in found:
                inner = file.name if file == root else file.relative_to(root)
                files.copy(file, store / inputs["name"] / inner)
            return {"artifact_id": (store / inputs["name"]).stat().st_ino if found else ""}
        elif action == "download-artifact":
            assert "name" in inputs or inputs["merge-multiple"]
            if "name" in inputs and not (store / inputs["name"]).exists():
                raise StepError(f"Artifact not found: {inputs['name']}")
            pattern = inputs.get("name") or inputs["pattern"]
            for each in run("bash", "-c", f"ls -d {pattern}", cwd=store, code=None).stdout.split():
                shutil.copytree(store / each, work / inputs.get("path", ""), dirs_exist_ok=True)
        else:
            assert action in RECORDED
            self.recorded.append((action, inputs, work))
        return {}
