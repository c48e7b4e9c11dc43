"""Merging the dist folders that the jobs of a release left, one for each cell."""

from pathlib import Path

from kernelyard.ci import plan, runners
from kernelyard.errors import InputError
from kernelyard.model.artifact import artifacts_in
from kernelyard.plumbing import files
from kernelyard.recipe import Repository
from kernelyard.recipe.matrix import one_for_each_id


def collect(repository: Repository, built: Path, dist: Path) -> list[plan.Job]:
    """Fill `dist`, and return the cells left out because they have neither runner nor waiver.

    Any other cell is copied whatever its receipts say, and is the gate's to judge.
    """
    machines = runners.read(repository)
    every = (plan.job(cell, machines) for cell in one_for_each_id(repository.select([])))
    planned = [job for job in every if artifacts_in(built / job.cell.id)]
    if not planned:
        raise InputError(
            f"{built} holds no job's packages",
            "Put each job's dist folder in it, under the name TARGET.PLATFORM.",
        )
    # Every job builds the fronts and the runtime, and its receipts are for its own copies.
    # A tested copy is written last, and so is the one kept.
    for job in sorted(planned, key=lambda each: bool(each.tester)):
        folder = built / job.cell.id
        if job.is_released:
            for artifact in artifacts_in(folder):
                artifact.copied(dist)
            for receipt in folder.glob("receipts/*.json"):
                files.copy(receipt, dist / "receipts" / receipt.name)
    return [job for job in planned if not job.is_released]
