"""`contents` and `verify`."""

from pathlib import Path

from kernelyard.cli import options as shared
from kernelyard.cli.options import Commands, Options
from kernelyard.errors import KernelyardError
from kernelyard.plumbing.cache import Cache


def register(commands: Commands) -> None:
    parser = shared.command(commands, "contents", contents, "site", "site --json")
    parser.add_argument("site", type=Path, metavar="SITE", help="the site's folder")
    shared.add_json(parser, "print an array of objects")

    parser = shared.command(commands, "verify", verify, "site", "site --repair --dist dist")
    parser.add_argument("site", type=Path, metavar="SITE", help="the site's folder")
    parser.add_argument(
        "--repair",
        action="store_true",
        help="restore the record from the pages, files from --dist, and pages from the record",
    )
    shared.add_dist(parser)
    shared.add_repo(parser)


def contents(options: Options) -> None:
    """List a site's files, with their versions, builds, evidence and yanks."""
    from kernelyard.model.names import OURS
    from kernelyard.publish.site import existing

    with existing(options.site) as record:
        entries = sorted(record.entries, key=lambda e: (e.identity.name, e.identity.order))
    rows = [
        {
            "name": each.promise.target if each.promise else each.identity.name.removeprefix(OURS),
            "version": str(each.identity.version),
            "build": each.identity.build,
            "format": each.identity.format.name,
            "platform": each.promise.platform if each.promise else "any",
            "depth": max(each.evidence, key=lambda e: e.weight).depth if each.evidence else None,
            "failures": each.failures,
            "yanked": each.yanked,
            "published": each.published,
            "file": each.location,
            "sha256": each.sha256,
        }
        for each in entries
    ]
    if options.json:
        shared.print_json(rows)
        return
    shown = [row | {"depth": "failed"} if row["failures"] else row for row in rows]
    keys = ("name", "version", "build", "format", "platform", "depth", "yanked")
    lines = (["-" if row[key] is None else str(row[key]) for key in keys] for row in shown)
    shared.print_table([[key.upper() for key in keys], *lines])


def verify(options: Options) -> None:
    """Check every file and page of a site against its record, and repair it if asked."""
    from kernelyard.model.artifact import artifacts_in
    from kernelyard.publish.verify import verify

    site, repository = options.site.absolute(), shared.repository(options)
    copies = artifacts_in(options.dist)
    faults = verify(Cache.default(), site, repository, copies, repair=options.repair)
    for each in faults:
        print(f"{each.place}: {each.problem}" + " (repaired)" * each.mended)
    if left := sum(not each.mended for each in faults):
        remedy = "Run it again with --repair."
        if options.repair:
            remedy = "Give --dist a folder that has those files, or restore them from a backup."
        raise KernelyardError(f"{options.site} differs from its record in {left} places", remedy)
    print(f"{options.site} matches its record.")
