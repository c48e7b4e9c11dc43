"""Which of the planned jobs a site still needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from kernelyard.ci.plan import Job
from kernelyard.kinds.library import pure
from kernelyard.model.formats import CONDA, FORMATS, WHEEL
from kernelyard.model.names import upstream_of
from kernelyard.publish import front, names, sameness
from kernelyard.publish.published import PublishedFile
from kernelyard.recipe import Cell, LibrarySpec
from kernelyard.smoke.artifacts import front_code


@dataclass(frozen=True)
class Remaining:
    jobs: list[Job]
    published: list[Cell]
    unnumbered: dict[str, str]
    """The cells and fronts that have changed and need a new number, each with the reason."""


def remaining(jobs: Sequence[Job], present: Sequence[PublishedFile], scratch: Path) -> Remaining:
    found = Remaining([], [], {})
    has_runtime = all(names.published_runtime(form, present) for form in FORMATS.values())
    for library in {job.cell.library.name: job.cell.library for job in jobs}.values():
        has_front, front_fault = _front(library, present, scratch)
        if front_fault:
            found.unnumbered[library.front] = front_fault
        wanted: list[Job] = []
        had: list[Job] = []
        for job in (each for each in jobs if each.cell.library.name == library.name):
            is_there, fault = _binaries(job.cell, present, scratch)
            if fault:
                found.unnumbered[job.cell.id] = fault
            if fault or (front_fault and not is_there):
                wanted.append(Job(job.cell, gap=fault or f"{library.front}: {front_fault}"))
            else:
                (had if is_there else wanted).append(job)
        # A front is tested with a binary. A new runtime is tested with the first library's.
        is_new = not has_front or not (
            has_runtime or any(_has_runtime(each) for each in found.jobs)
        )
        if (
            is_new
            and library.companions
            and not front_fault
            and not any(each.build for each in wanted)
        ):
            quickest = sorted((e for e in had if e.build), key=lambda e: bool(e.test_image))[:1]
            wanted += [replace(each, for_front=True) for each in quickest]
            had = [each for each in had if each not in quickest]
        found.jobs.extend(wanted)
        found.published.extend(job.cell for job in had)
    return found


def _has_runtime(job: Job) -> bool:
    return bool(job.build and job.cell.library.companions)


def _binaries(
    first: Cell, present: Sequence[PublishedFile], scratch: Path
) -> tuple[bool, str | None]:
    """Whether the site has every file of the job, and why it cannot take today's, if it cannot."""
    cells = first.for_each_python()
    found = [names.published_as(c, f, present, scratch) for c in cells for f in FORMATS.values()]
    if change := next((change for _, change in found if change), None):
        return False, f"it is published, and {change}. Raise `build-number`."
    return all(taken for taken, _ in found), None


def _front(
    library: LibrarySpec, present: Sequence[PublishedFile], scratch: Path
) -> tuple[bool, str | None]:
    """The same for a library's front."""
    if not library.companions:
        return True, None
    package, project = library.recipe.package, pure.front_package(library).project
    release = upstream_of(Version(library.front_version))
    own = [each for each in present if each.identity.name == library.front]
    wheels = (
        e for e in own if (e.identity.format, upstream_of(e.identity.version)) == (WHEEL, release)
    )
    last = max(wheels, key=lambda each: each.identity.order, default=None)
    if last is None:
        return False, None
    before = front_code(published := last.opened(scratch))
    if front.revision(published, before) < package.front_revision:
        return False, None
    rendered = pure.front_files(library).items()
    now = pure.front_tree(library) | {n.removeprefix(f"{project}/"): c for n, c in rendered}
    # A wheel that offers other targets gets its own .postN. A conda package has only the one name.
    wanted = (CONDA, Version(library.front_version), package.build_number)
    has_conda = any((e.identity.format, *e.identity.order) == wanted for e in own)
    kinds = (".py", sameness.LISTING) if has_conda else (".py",)
    tops = (library.front_module, *package.imports)
    old, new = (
        {n: c for n, c in each.items() if n.endswith(kinds) and n.partition("/")[0] in tops}
        for each in (before, now)
    )
    if change := sameness.front_change(old, new):
        return False, f"it is published, and {change}. Raise `front-revision`."
    return True, None
