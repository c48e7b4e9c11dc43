"""Running a library's pytest files under `plugin.py`, and reading what they showed."""

import json
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernelyard.errors import InputError, KernelyardError
from kernelyard.model.receipt import DEPTHS, ENVIRONMENTS, Environment, Evidence
from kernelyard.plumbing import files
from kernelyard.plumbing.steps import Step
from kernelyard.recipe import Library
from kernelyard.smoke.environments import Interpreter

# What says which devices a job may use, and where their drivers are.
_PASSED = re.compile(
    r"\w+_VISIBLE_DEVICES|VK_\w+|ROCM_PATH|HSA_OVERRIDE_\w+|ASCEND_\w+|KERNELYARD_SMOKE_\w+"
)


@dataclass(frozen=True)
class Results:
    """What the plugin wrote. With its defaults, that of a pytest that died first."""

    python: str = "unknown"
    outcomes: list[str] = field(default_factory=list)
    claims: list[dict[str, str]] = field(default_factory=list)
    """Those of the tests that passed."""
    error: KernelyardError | None = None

    @property
    def counts(self) -> dict[str, int]:
        return {"passed": 0, "failed": 0, "skipped": 0} | Counter(self.outcomes)

    @property
    def selected(self) -> str | None:
        return next((claim["file"] for claim in self.claims if claim["what"] == "selected"), None)

    @property
    def failure(self) -> KernelyardError | None:
        if self.error or self.selected:
            return self.error
        return KernelyardError(
            "no passing test showed which binary the front selects",
            "Call `smoke.selected(front.load())` in a smoke test.",
        )

    def evidence(self, file: str, host: Environment) -> Evidence:
        """The deepest that a passing test reached with this binary; no more real than `host`."""
        shown = [
            Evidence.model_validate(
                {"file": file, "depth": claim["what"], "environment": claim["environment"]}
            )
            for claim in self.claims
            if claim["file"] == file and claim["what"] in DEPTHS
        ]
        unrun = Evidence(file=file, depth="unrun", environment="real")
        best = max(shown, key=lambda each: each.reach, default=unrun)
        least_real = max(best.environment, host, key=ENVIRONMENTS.index)
        return best.model_copy(update={"environment": least_real})


def tests_of(library: Library) -> files.Tree:
    folder = library.wrapper_dir / "smoke"
    if not (tests := files.read_tree(folder)):
        raise InputError(
            f"{folder} holds no tests", "Add a pytest file there; docs/recipes.md shows one."
        )
    return tests


def run_tests(
    current: Step,
    launcher: list[str],
    interpreter: Interpreter,
    tests: files.Tree,
    facts: Mapping[str, object],
    folder: Path,
) -> Results:
    """Run a copy of `tests` in `folder`. `facts` are what the plugin tells them."""
    ours = {
        "kernelyard_smoke.py": Path(__file__).with_name("plugin.py").read_bytes(),
        "run.json": files.json_bytes({**facts, "launcher": launcher}),
    }
    files.write_tree(folder, {"pytest.ini": b"", **tests, **ours})
    env = {name: value for name, value in os.environ.items() if _PASSED.fullmatch(name)}
    env["PYTHONPATH"] = os.pathsep.join(map(str, [folder, *interpreter.path]))
    env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    failed = None
    try:
        current.run(
            [*launcher, interpreter.python, "-m", "pytest", "-p", "kernelyard_smoke", "-v", "-ra"],
            cwd=folder,
            env=env,
            remedy="The artifact cannot be published until its smoke tests pass on this host.",
        )
    except KernelyardError as error:
        failed = error
    result = folder / "result.json"
    return Results(**(json.loads(result.read_bytes()) if result.exists() else {}), error=failed)
