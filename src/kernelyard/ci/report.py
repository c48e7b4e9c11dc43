"""The plan, as the workflow's matrices and as a table for people."""

from collections.abc import Sequence
from html import escape

from kernelyard.ci.plan import Job
from kernelyard.plumbing import markdown

_JOBS = ("build", "hosted", "hardware", "kit")


def jobs(planned: Sequence[Job]) -> dict[str, list[dict[str, object]]]:
    """The entries of the `build`, `hosted`, `hardware` and `kit` jobs."""
    matrices: dict[str, list[dict[str, object]]] = {name: [] for name in _JOBS}
    for job in planned:
        cell = job.cell
        names = {"cell": cell.id, "target": cell.name, "platform": cell.platform.name}
        kit = job.tester.kit if job.tester else None
        if build := job.build:
            how = {"builder": build.builder, "format": str(build.only or "")}
            if kit is not None:
                how["kit"] = " ".join(["--kit=kit", *kit])
            where = {"runner": build.runner, "packages": " ".join(build.packages)}
            matrices["build"].append({**names, **how, **where})
        if tester := job.tester:
            kind = "hardware" if tester.self_hosted else "hosted"
            matrices[kind if kit is None else "kit"].append({**names, "runner": tester.labels})
    return matrices


def table(planned: Sequence[Job]) -> list[tuple[str, ...]]:
    return [("TARGET", "PLATFORM", "BUILT ON", "TESTED ON", "RELEASED"), *map(_row, planned)]


def summary(planned: Sequence[Job]) -> str:
    if not planned:
        return "This change affects no target.\n"
    head, *rows = table(planned)
    return markdown.table([each.capitalize() for each in head], ([*map(escape, r)] for r in rows))


def _row(job: Job) -> tuple[str, ...]:
    build, tester = job.build, job.tester
    built = "-"
    if build:
        built = f"{build.runner} ({build.builder}{f', {build.only} only' if build.only else ''})"
    released = f"{'waived' if job.is_released else 'no'}: {job.gap}"
    if tester:
        released = "yes, under its waiver if need be" if job.cell.settings.waiver else "yes"
    tested = ", ".join(tester.labels) if tester else "-"
    return job.cell.name, job.cell.platform.name, built, tested, released
