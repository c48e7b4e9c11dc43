"""`doctor` and `install`."""

import argparse
import dataclasses
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from kernelyard.cache import Cache
from kernelyard.cli import options as shared
from kernelyard.cli.options import Commands, Options
from kernelyard.errors import InputError, KernelyardError
from kernelyard.steps import redact

if TYPE_CHECKING:
    from kernelyard.doctor.report import Report, TargetReport
    from kernelyard.install.choose import Plan, Wanted
    from kernelyard.install.environment import Environment


def register(commands: Commands) -> None:
    parser = shared.command(commands, "doctor", doctor, "", "--json", "--python .venv")
    parser.set_defaults(holds_cache=False)
    shared.add_json(parser)
    _add_machine(parser)
    shared.add_repo(parser)

    examples = (
        "gk --index https://example.org/site",
        "gk --index site --dry-run",
        "qmm --index https://example.org/site --hardware sm_90",
    )
    parser = shared.command(commands, "install", install, *examples)
    parser.set_defaults(holds_cache=False)
    shared.add_library(parser, "a library that the index has")
    parser.add_argument(
        "--index", required=True, metavar="URL", help="a published site, as a URL or a folder"
    )
    parser.add_argument("--dry-run", action="store_true", help="only print the command")
    parser.add_argument("--version", type=shared.version, help="this one (default: the newest)")
    parser.add_argument("--target", help="take this target, such as cuda, whatever would fit")
    parser.add_argument(
        "--installer",
        choices=("pip", "uv", "conda"),
        help="what installs it (default: the one that owns the environment)",
    )
    _add_machine(parser)


def _add_machine(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--hardware",
        "--device",
        type=_devices,
        metavar="NAME",
        help="take the machine to have this, such as sm_90, gfx1100, vulkan, ascend910b3 or cpu",
    )
    parser.add_argument(
        "--python",
        metavar="PATH",
        help="an interpreter, or an environment's folder (default: the active one, else this one)",
    )


def _devices(text: str) -> str:
    from kernelyard.runtime.devices import NAME, named_in

    words = named_in(text)
    if not words or not all(re.fullmatch(rf"cpu|vulkan|metal|{NAME}", word) for word in words):
        raise argparse.ArgumentTypeError(
            f"{text!r} should name devices, such as sm_90, gfx1100, ascend910b3, vulkan or cpu"
        )
    return ",".join(words)


def _environment(options: Options) -> "Environment":
    from kernelyard.install.environment import Environment
    from kernelyard.runtime import hardware

    if options.hardware:
        os.environ[hardware.OVERRIDE] = options.hardware
    return Environment.find(options.python)


def doctor(options: Options) -> int:
    """Describe this machine, say which targets fit it, and check those that are installed."""
    from kernelyard.doctor.report import examine

    report = examine(shared.repository(options).root, _environment(options))
    if options.json:
        print(json.dumps(dataclasses.asdict(report), indent=2))
    else:
        _print_report(report)
    return 1 if report.problems else 0


def _print_report(report: "Report") -> None:
    from kernelyard.host import hardware_name

    machine, place = report.host, report.environment
    facts = [
        ("Platform", machine["platform"]),
        ("CPU level", machine["cpu_level"]),
        ("glibc", machine["glibc"]),
        *((hardware_name(kind), said) for kind, said in machine["devices"].items()),
        ("Python", f"{place['python']} (installed into with {place['installer']})"),
    ]
    shared.print_table([fact for fact in facts if fact[1]])
    for library in report.libraries:
        verdict = f"{library.best} is the best fit" if library.best else "no target fits"
        selected = f"; load() gives {library.selected}" if library.selected else ""
        print(f"\n{library.library} {library.version}: {verdict}{selected}")
        shared.print_table([(f"  {each.target}", _state(each)) for each in library.targets])
    for problem in report.problems:
        print(f"\nproblem: {problem.cause}\nfix: {problem.remedy}")
    if not report.problems:
        print("\nNo problem found.")


def _state(target: "TargetReport") -> str:
    fit = "fits" if target.fits else f"no: {target.reason}"
    if target.installed is None:
        return fit
    return f"{fit}; {target.installed} is installed, and {'loads' if target.loads else 'fails'}"


def install(options: Options) -> None:
    """Install the published target that fits this machine."""
    plan = _plan(options, _wanted(options), _environment(options))
    for target, reason in plan.passed_over.items():
        print(f"not {target}: {reason}", file=sys.stderr)
    print(f"{plan.target} {plan.version} is chosen", file=sys.stderr)
    settings = [f"{name}={shlex.quote(value)}" for name, value in plan.variables.items()]
    for command in plan.commands:
        shown = redact(" ".join([*settings, shlex.join(command)]))
        print(shown, file=sys.stdout if options.dry_run else sys.stderr, flush=True)
        if options.dry_run:
            continue
        if status := subprocess.run(command, env=os.environ | plan.variables).returncode:
            raise KernelyardError(
                f"installing {plan.target} failed (exit {status})",
                "The installer's own message is above. Mend that, and run this again.",
            )


def _wanted(options: Options) -> "Wanted":
    """The library, which may be spelled as pip would have it: kernelyard-NAME[TARGET]==VERSION."""
    from kernelyard.install.choose import Wanted

    form = r"(?:kernelyard-)?([a-z0-9]+(?:-[a-z0-9]+)*)(?:\[([\w-]+)\])?(?:==(\d[\w.]*))?"
    try:
        if found := re.fullmatch(form, options.library.lower().replace("_", "-")):
            version = options.version or (found[3] and shared.version(found[3]))
            return Wanted(found[1], options.target or found[2], version)
    except argparse.ArgumentTypeError as error:
        raise InputError(str(error), "Correct it, or leave it out for the newest.") from error
    raise InputError(
        f"`{options.library}` is not a library's name", "`kernelyard list` shows some."
    )


def _plan(options: Options, wanted: "Wanted", environment: "Environment") -> "Plan":
    from kernelyard.install.site import Site

    site, installer = Site(shared.as_url(options.index)), options.installer or environment.owner
    # Not the tool's cache: an image that is being built should gain nothing but the packages.
    with tempfile.TemporaryDirectory() as folder:
        if installer == "conda":
            from kernelyard.install import conda

            return conda.plan(Cache(Path(folder)), site, wanted, environment)
        from kernelyard.install import wheels

        return wheels.plan(Cache(Path(folder)), site, wanted, environment, installer)
