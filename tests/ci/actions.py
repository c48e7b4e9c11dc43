"""Enough of GitHub Actions to run our workflows' own commands, each job in a folder of its own.

`run` steps go to bash as they are written. Checkouts and artifacts are real copies, and kernelyard
is really installed, once. The other actions only talk to GitHub, and are recorded.
"""

import json
import re
import shutil
import sysconfig
import venv
from dataclasses import dataclass, field
from os import environ, pathsep
from pathlib import Path

import yaml

from kernelyard.plumbing import files
from tests.support.commands import CHECKOUT, run

PIN = f"us/kernelyard@{'0' * 40}"
"""Where the replayed GitHub has this checkout."""
RECORDED = ("cache", "attest-build-provenance")
_LEVELS = (None, "read", "write")
_TOKEN = re.compile(r"'[^']*'|&&|\|\||[!=]=|!|[\w-]+(?:\.[\w-]+)*")


def workflow(name, root=CHECKOUT):
    return yaml.safe_load((root / ".github/workflows" / name).read_text())


def resolve(uses, is_ours):
    """The path in this checkout that a `uses` names. `$/` is the repository of its own file."""
    repository, ref = PIN.split("@")
    found = re.fullmatch(r"\$/(.+)" if is_ours else rf"{repository}/(.+)@{ref}", uses)
    assert found, f"{uses} is not in kernelyard's repository"
    return CHECKOUT / found[1]


def with_defaults(declared, given):
    assert given.keys() <= declared.keys()
    assert all(name in given for name, each in declared.items() if each.get("required"))
    return {name: given.get(name, each.get("default", "")) for name, each in declared.items()}


def as_text(value):
    """An action's inputs and a step's variables are strings, whatever the YAML has."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def evaluate(expression, context, folder=Path(), failed=False):
    def look_up(path):
        value = context
        for key in path.split("."):
            value = value.get(key, "") if isinstance(value, dict) else ""
        return value

    functions = {
        "fromJSON": json.loads,
        "always": lambda: True,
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
    is_skipped = failed and not re.search(r"(always|cancelled|failure)\(\)", condition)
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
class Machine:
    """What lasts from one step of a job to the next."""

    home: Path
    env: dict

    @property
    def work(self):
        return self.home / "work"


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

    def trigger(self, name, inputs=None):
        """Run a workflow of the remote repository, and say whether it ends green."""
        document = workflow(name, self.remote)
        declared = (document[True].get("workflow_dispatch") or {}).get("inputs", {})
        return self._workflow(document, with_defaults(declared, inputs or {}))

    def _workflow(self, document, inputs, granted=None):
        """A called one may do no more than its caller has `granted`."""
        needs, is_ours = {}, granted is not None
        for key, job in document["jobs"].items():
            github = self.context.get("github", {}) | {"job": key}
            context = self.context | {"inputs": inputs, "needs": needs, "github": github}
            before = job.get("needs", [])
            before = [before] if isinstance(before, str) else before
            is_held = any(needs[each]["result"] != "success" for each in before)
            needs[key] = {"outputs": {}, "result": "skipped"}
            permissions = job.get("permissions", document["permissions"])
            for scope, level in permissions.items() if is_ours else ():
                assert _LEVELS.index(level) <= _LEVELS.index(granted.get(scope)), scope
            if not is_run(job, context, failed=is_held):
                continue
            if "uses" in job:
                called = workflow(resolve(job["uses"], is_ours).name)
                declared = called[True]["workflow_call"]["inputs"]  # To YAML 1.1, `on` is true.
                given = with_defaults(declared, expand(job.get("with", {}), context))
                passed = self._workflow(called, given, permissions)
            else:
                strategy = expand(job.get("strategy", {"matrix": {"include": [{}]}}), context)
                assert strategy["matrix"]["include"], "GitHub fails a job whose matrix is empty"
                assert not strategy.get("fail-fast", "strategy" in job)
                count = len(self.failed)
                for matrix in strategy["matrix"]["include"]:
                    own = context | {"matrix": matrix}
                    needs[key]["outputs"] = self.job(job, document.get("env", {}), own, is_ours)
                passed = len(self.failed) == count
            needs[key]["result"] = "success" if passed else "failure"
        return all(each["result"] != "failure" for each in needs.values())

    def said(self, job, name="output"):
        """What a job printed or, as "summary", what it wrote for the run's page."""
        return (self.folder / job / name).read_text()

    def job(self, job, env, context, is_ours=True):
        name = expand(job["name"], context)
        self.jobs[name] = expand(job["runs-on"], context)
        machine = Machine(self.folder / name, expand(env | job.get("env", {}), context))
        machine.work.mkdir(parents=True)
        context = {"github": {}} | context | {"steps": {}}
        if not self._steps(job["steps"], context, machine, is_ours):
            self.failed.add(name)
        return expand(job.get("outputs", {}), context)

    def _steps(self, steps, context, machine, is_ours):
        """Those of a job or of a composite action. Whether they pass."""
        has_failed = False
        for step in steps:
            if not is_run(step, context, machine.work, has_failed):
                continue
            try:
                outputs = self._step(step, context, machine, is_ours)
                result = {"outputs": outputs, "outcome": "success"}
            except StepError as error:
                print(f"{machine.home.name} failed: {error}")
                result = {"outcome": "failure"}
                has_failed |= not step.get("continue-on-error")
            context["steps"][step.get("id")] = result
        return not has_failed

    def _step(self, step, context, machine, is_ours):
        if "run" in step:
            own = {"GITHUB_ACTION_PATH": context["github"].get("action_path")}
            return self._script(step["run"], own | expand(step.get("env", {}), context), machine)
        inputs = {k: as_text(v) for k, v in expand(step.get("with", {}), context).items()}
        if step["uses"].startswith("actions/"):
            return self._action(re.split("[/@]", step["uses"])[1], inputs, machine)
        folder = resolve(step["uses"], is_ours)
        action = yaml.safe_load((folder / "action.yml").read_text())
        steps = action["runs"]["steps"]
        assert all(each["shell"] == "bash" for each in steps if "run" in each)
        # It sees neither `secrets` nor `vars`.
        inner = {"github": context["github"] | {"action_path": folder}, "steps": {}}
        inner["inputs"] = with_defaults(action.get("inputs", {}), inputs)
        if not self._steps(steps, inner, machine, is_ours=True):
            raise StepError(step["uses"])
        return {}

    @property
    def _python(self):
        return self.folder.parent / "python"

    def _script(self, script, given, machine):
        if "pip install" in script and (self._python / "bin/kernelyard").exists():
            return {}
        assert "sudo" not in script
        home = machine.home
        written = {"GITHUB_OUTPUT": home / "outputs", "GITHUB_ENV": home / "variables"}
        for path in written.values():
            path.write_text("")
        path = [self.folder.parent / "bin", self._python / "bin", environ["PATH"]]
        env = machine.env | given | written | {"GITHUB_STEP_SUMMARY": home / "summary"}
        env |= {"GITHUB_ACTIONS": "true", "PATH": pathsep.join(map(str, path))} | self.env
        ended = run("bash", "-eo", "pipefail", "-c", script, cwd=machine.work, env=env, code=None)
        assert "Traceback" not in ended.stderr, ended.stderr
        with (home / "output").open("a") as log:
            log.write(ended.stdout + ended.stderr)
        if ended.returncode:
            raise StepError(ended.stderr)
        outputs, variables = (
            dict(line.split("=", 1) for line in path.read_text().splitlines())
            for path in written.values()
        )
        machine.env |= variables
        return outputs

    def _checkout(self, inputs, work):
        words = ["--branch", inputs.get("ref", "main")]
        words += ["--depth=1"] * (inputs.get("fetch-depth") != "0")
        words += ["--recurse-submodules"] * ("submodules" in inputs)
        git = ("git", "-c", "protocol.file.allow=always", "clone", "--quiet")
        ended = run(*git, *words, self.remote.as_uri(), work / inputs.get("path", ""), code=None)
        if ended.returncode:
            raise StepError(ended.stderr)

    def _set_up_python(self):
        """It lacks kernelyard. It borrows pip and the dependencies, which saves a minute."""
        if not self._python.exists():
            venv.create(self._python, symlinks=True)
            (packages,) = self._python.glob("lib/*/site-packages")
            (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def _action(self, action, inputs, machine):
        store, work = self.folder / "artifacts", machine.work
        if action == "checkout":
            self._checkout(inputs, work)
        elif action == "setup-python":
            self._set_up_python()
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
