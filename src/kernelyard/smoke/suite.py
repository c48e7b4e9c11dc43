"""Running a library's pytest files under `plugin.py`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from kernelyard.errors import InputError, KernelyardError
from kernelyard.plumbing import files
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.secrets import is_secret_file
from kernelyard.plumbing.steps import Step
from kernelyard.recipe import LibrarySpec
from kernelyard.smoke import driver, image, observed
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
    # A kit takes these to other people's machines.
    public = {name: content for name, content in tests.items() if not is_secret_file(name)}
    return {"pytest.ini": b"", **public, "kernelyard_smoke.py": plugin}


@dataclass(frozen=True)
class Venue:
    """Where the tests run."""

    interpreter: Interpreter
    variables: dict[str, str]
    """What they are given of the host's drivers."""
    launcher: list[str]
    """An emulator, which they must put before their own children too."""
    image: str | None = None
    is_wine: bool = False


def run_tests(
    cache: Cache,
    current: Step,
    venue: Venue,
    tests: files.Tree,
    facts: Mapping[str, object],
    folder: Path,
) -> KernelyardError | None:
    """Run a copy of `tests` in `folder`, and return any failure. The plugin tells them `facts`."""
    env = dict(venue.variables)
    # Under wine the tests are on Windows, where a child needs no launcher.
    for_children, separator = ([], ";") if venue.is_wine else (venue.launcher, os.pathsep)
    told = {**facts, "launcher": for_children, "drivers": env.get(driver.PATH)}
    files.write_tree(folder, {**with_plugin(tests), "run.json": files.json_bytes(told)})
    env["PYTHONPATH"] = separator.join(map(str, [folder, *venue.interpreter.path]))
    # As activating conda's environment does on Windows. MKL finds its own parts only through PATH.
    if (dlls := venue.interpreter.python.parent / "Library/bin").is_dir():
        path = f"{dlls};{os.environ.get('PATH', '')}"
        env |= {"WINEPATH": f"Z:{dlls}"} if venue.is_wine else {"PATH": path}
    env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    launcher = image.launcher(cache, venue.image, folder, env) if venue.image else venue.launcher
    try:
        current.run(
            [*launcher, venue.interpreter.python, *observed.PYTEST],
            cwd=folder,
            env={} if venue.image else env,
            remedy="The artifact cannot be published until its smoke tests pass on this host.",
        )
    except KernelyardError as error:
        return error
    return None
