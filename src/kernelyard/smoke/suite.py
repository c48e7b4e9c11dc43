"""Running a library's pytest files under `plugin.py`."""

import os
from collections.abc import Mapping
from pathlib import Path

from kernelyard.errors import InputError, KernelyardError
from kernelyard.plumbing import files
from kernelyard.plumbing.steps import Step
from kernelyard.recipe import LibrarySpec
from kernelyard.smoke import driver, observed
from kernelyard.smoke.environments import Interpreter


def tests_of(library: LibrarySpec) -> files.Tree:
    folder = library.wrapper_dir / "smoke"
    if not (tests := files.read_tree(folder)):
        raise InputError(
            f"{folder} holds no tests", "Add a pytest file there; docs/recipes.md shows one."
        )
    return tests


def with_plugin(tests: files.Tree) -> files.Tree:
    plugin = Path(__file__).with_name("plugin.py").read_bytes()
    return {"pytest.ini": b"", **tests, "kernelyard_smoke.py": plugin}


def run_tests(
    current: Step,
    launcher: list[str],
    interpreter: Interpreter,
    tests: files.Tree,
    facts: Mapping[str, object],
    folder: Path,
) -> KernelyardError | None:
    """Run a copy of `tests` in `folder`, and return any failure. The plugin tells them `facts`."""
    env = driver.variables(str(facts["hardware"]), folder.with_name("driver"))
    told = {**facts, "launcher": launcher, "drivers": env.get(driver.PATH)}
    files.write_tree(folder, {**with_plugin(tests), "run.json": files.json_bytes(told)})
    env["PYTHONPATH"] = os.pathsep.join(map(str, [folder, *interpreter.path]))
    env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    try:
        current.run(
            [*launcher, interpreter.python, *observed.PYTEST],
            cwd=folder,
            env=env,
            remedy="The artifact cannot be published until its smoke tests pass on this host.",
        )
    except KernelyardError as error:
        return error
    return None
