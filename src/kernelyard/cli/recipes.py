"""`list`, `render`, `lock` and `fetch`."""

from kernelyard.cli import options as shared
from kernelyard.cli.options import Commands, Options
from kernelyard.errors import InputError, KernelyardError, listing
from kernelyard.model.platforms import PLATFORMS, host_platform
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.steps import logger


def register(commands: Commands) -> None:
    parser = shared.command(commands, "list", list_targets, "", "'gk-*' --json")
    shared.add_selectors(parser, required=False)
    shared.add_json(parser, "print an array of objects")

    parser = shared.command(commands, "render", render, "", "--check")
    shared.add_repo(parser)
    parser.add_argument("--check", action="store_true", help="write nothing; fail on drift")

    parser = shared.command(commands, "lock", lock, "gk-cpu", "gk-cpu --upgrade", "--tools")
    shared.add_selectors(parser, required=False)
    parser.add_argument("--upgrade", action="store_true", help="solve current entries again too")
    parser.add_argument("--tools", action="store_true", help="lock the packaging tools instead")

    shared.add_selectors(shared.command(commands, "fetch", fetch, "gk-cpu"))


def list_targets(options: Options) -> None:
    """Show the targets, and which of them this machine can build."""
    from kernelyard.toolchain.compilers import why_unbuildable

    cells = [(target, why_unbuildable(target)) for target in shared.cells(options)]
    if options.json:
        rows = [
            {
                "target": target.name,
                "library": target.library.name,
                "version": target.library.binary_version,
                "platform": target.platform.name,
                "cell": target.id,
                **target.axes,
                "runner": target.runner,
                "buildable": reason is None,
                "reason": reason,
            }
            for target, reason in cells
        ]
        shared.print_json(rows)
        return
    table = [
        (
            t.name,
            t.library.binary_version,
            t.platform.name,
            t.runner,
            f"no: {why}" if why else "yes",
        )
        for t, why in {cell.id: (cell, why) for cell, why in cells}.values()
    ]
    shared.print_table([("TARGET", "VERSION", "PLATFORM", "RUNNER", "BUILDABLE HERE"), *table])


def render(options: Options) -> None:
    """Write the wheel projects and conda recipes that follow from each package.toml."""
    from kernelyard.render import drift, write

    libraries = shared.repository(options).libraries
    if not options.check:
        for name in (name for library in libraries for name in write(library)):
            print(name)
    elif stale := [name for library in libraries for name in drift(library)]:
        raise KernelyardError(
            listing("these files differ from their recipes:", stale),
            "Run `kernelyard render`, and commit the result.",
        )


def lock(options: Options) -> None:
    """Pin the toolchains that this machine builds with, by file name and sha256."""
    from kernelyard.toolchain import requests, tools
    from kernelyard.toolchain.solve import update_lock

    cache, machine = Cache.default(), host_platform()
    if options.tools:
        others = [tools.tools_request(each) for each in PLATFORMS.values()]
        wanted = [tools.tools_request(machine)]
        update_lock(cache, tools.TOOLS_LOCK, wanted, others, upgrade=options.upgrade)
        return
    selected = shared.cells(options)
    if not requests.requests_here(selected):
        raise InputError(f"{selected[0]} is not built on {machine.name}", "Lock it where it is.")
    for target in selected:
        if wanted := requests.requests_here([target]):
            path, others = requests.lock_path(target.library), requests.all_requests(target.library)
            update_lock(cache, path, wanted, others, upgrade=options.upgrade)


def fetch(options: Options) -> None:
    """Put the pinned source and toolchain in place, for stock cibuildwheel and conda-build."""
    from kernelyard.build.place import place
    from kernelyard.recipe.repository import shared_cmake

    root = shared.repository(options).root
    for target in shared.cells_here(options):
        print(place(Cache.default(), target, root))
    if (cmake := shared_cmake(root)).parent != root:
        logger.info("The stock tools also need a copy of %s in %s", cmake, root)
