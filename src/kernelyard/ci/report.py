"""The plan, as the workflow's matrices and as a table for people."""

from collections.abc import Sequence
from html import escape

from kernelyard.ci.plan import Cell
from kernelyard.plumbing import markdown


def jobs(cells: Sequence[Cell]) -> dict[str, list[dict[str, object]]]:
    """The entries of the `build`, `hosted` and `hardware` jobs."""
    matrices: dict[str, list[dict[str, object]]] = {"build": [], "hosted": [], "hardware": []}
    for cell in cells:
        target = cell.target
        names = {"cell": target.id, "target": target.name, "platform": target.platform.name}
        if build := cell.build:
            how = {"builder": build.builder, "format": build.only or ""}
            where = {"runner": build.runner, "packages": " ".join(build.packages)}
            matrices["build"].append({**names, **how, **where})
        if tester := cell.tester:
            job = "hardware" if tester.self_hosted else "hosted"
            matrices[job].append({**names, "runner": tester.labels})
    return matrices


def table(cells: Sequence[Cell]) -> list[tuple[str, ...]]:
    return [("TARGET", "PLATFORM", "BUILT ON", "TESTED ON", "RELEASED"), *map(_row, cells)]


def summary(cells: Sequence[Cell]) -> str:
    if not cells:
        return "This change affects no target.\n"
    head, *rows = table(cells)
    return markdown.table([each.capitalize() for each in head], ([*map(escape, r)] for r in rows))


def _row(cell: Cell) -> tuple[str, ...]:
    build, tester = cell.build, cell.tester
    built = "-"
    if build:
        built = f"{build.runner} ({build.builder}{f', {build.only} only' if build.only else ''})"
    released = f"{'waived' if cell.is_released else 'no'}: {cell.gap}"
    if tester:
        released = "yes, under its waiver if need be" if cell.target.settings.waiver else "yes"
    tested = ", ".join(tester.labels) if tester else "-"
    return cell.target.name, cell.target.platform.name, built, tested, released
