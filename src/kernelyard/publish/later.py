"""Adding receipts to files that a site has already, such as those from someone who has the GPU."""

import json
from pathlib import Path

from kernelyard.model.receipt import Receipt
from kernelyard.plumbing import files
from kernelyard.publish import describe, evidence
from kernelyard.publish.batch import Batch
from kernelyard.publish.ledger import Ledger, SiteFile


def with_receipts(site: Path, record: Ledger, batch: Batch) -> tuple[Ledger, list[SiteFile]]:
    """The ledger with what the batch's receipts add, and the entries that they change."""
    published = {each.sha256 for each in record.entries}
    # A failure beside a front that was never published says nothing about what users install.
    offered = [
        each
        for each in batch.receipts
        if batch.ran_current_tests(each)
        and (each.passed or published >= set(each.installed_with.values()))
    ]
    changed = {}
    for entry in record.entries:
        new = [each for each in offered if each.sha256 == entry.sha256]
        if entry.promise and new and (updated := _updated(site, entry, new)):
            changed[entry.location] = updated
    entries = [changed.get(each.location, each) for each in record.entries]
    return record.model_copy(update={"entries": entries}), list(changed.values())


def _updated(site: Path, entry: SiteFile, new: list[Receipt]) -> SiteFile | None:
    if not (site / entry.report).is_file():
        return None  # `verify` reports it.
    report = json.loads((site / entry.report).read_bytes())
    stored = [Receipt.model_validate(each) for each in report["receipts"]]
    every = [*stored, *(each for each in new if each not in stored)]
    passed, failed = [r for r in every if r.passed], evidence.standing_failures(every)
    changes = {
        "evidence": [describe.best(each.file, passed) for each in entry.evidence],
        "failures": sorted(set(map(describe.machine, failed))),
        "waiver": entry.waiver
        if evidence.shortfall_of(report["manifest"]["hardware"], passed)
        else None,
    }
    updated = entry.model_copy(update=changes)
    # Another run of the same kind, with the same result, would only make the site grow.
    if updated == entry and all(any(r.host == s.host for s in stored) for r in new):
        return None
    updated = updated.model_copy(update={"runs": describe.runs(every)})
    report |= {"receipts": [each.model_dump() for each in every], "entry": updated.model_dump()}
    files.write(site / entry.report, files.json_bytes(report | {"waiver": updated.waiver}))
    return updated
