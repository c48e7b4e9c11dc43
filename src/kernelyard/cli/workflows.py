"""`matrix` and `collect`: what spreads a release over machines, and gathers it again."""

import json
import os
from pathlib import Path

from kernelyard.cli import options as shared
from kernelyard.cli.options import Commands, Options
from kernelyard.errors import InputError
from kernelyard.model.platforms import PLATFORMS


def register(commands: Commands) -> None:
    parser = shared.command(commands, "matrix", matrix, "", "--since origin/main --json")
    shared.add_selectors(parser, required=False)
    parser.add_argument("--since", metavar="COMMIT", help="only what has changed since this")
    parser.add_argument("--fork", action="store_true", help="use no self-hosted runner")
    shared.add_json(parser, "print each job's matrix")
    parser.add_argument("--github", action="store_true", help="write the step's outputs too")

    parser = shared.command(commands, "collect", collect, "built")
    parser.add_argument("built", type=Path, metavar="DIR", help="holds each job's dist folder")
    shared.add_repo(parser)
    shared.add_dist(parser)


def matrix(options: Options) -> None:
    """Show where CI builds and tests each target."""
    from kernelyard.ci import plan, report, runners
    from kernelyard.ci.affected import affected
    from kernelyard.recipe.matrix import one_for_each_id

    repository = shared.repository(options)
    targets = repository.select(options.selectors, PLATFORMS.get(options.platform))
    if options.since:
        targets = affected(repository, targets, options.since)
    machines = runners.read(repository)
    planned = [plan.job(target, machines, fork=options.fork) for target in one_for_each_id(targets)]
    jobs = report.jobs(planned)
    if options.json:
        shared.print_json(jobs)
    else:
        shared.print_table(report.table(planned))
    if options.github:
        _append("GITHUB_OUTPUT", "".join(f"{k}={json.dumps(v)}\n" for k, v in jobs.items()))
        _append("GITHUB_STEP_SUMMARY", report.summary(planned))
        if gaps := [job.cell.id for job in planned if not job.tester]:
            print(f"::warning title=Not tested::{', '.join(gaps)}. The summary says why.")


def _append(variable: str, text: str) -> None:
    if not os.environ.get(variable):
        raise InputError(f"{variable} is not set", "Pass --github only in GitHub Actions.")
    with Path(os.environ[variable]).open("a", encoding="utf-8") as file:
        file.write(text)


def collect(options: Options) -> None:
    """Merge the CI jobs' packages and receipts into one folder, for `publish`."""
    from kernelyard.ci.collect import collect

    for job in collect(shared.repository(options), options.built, options.dist):
        print(f"left out {job.cell.id}: {job.gap}")
