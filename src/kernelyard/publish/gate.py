"""Which artifacts have earned publication."""

from kernelyard.artifact import Artifact
from kernelyard.smoke.receipt import Receipt, receipts_for


def refusal(artifact: Artifact, receipts: list[Receipt], waiver: str | None) -> str | None:
    """Why the artifact may not be published, if it may not."""
    own = receipts_for(artifact, receipts)
    if any(not receipt.passed and receipt.sha256 == artifact.sha256 for receipt in own):
        return "its smoke tests failed"
    passed = [receipt for receipt in own if receipt.passed]
    if not passed:
        return "no smoke run has tested these exact bytes"
    if artifact.is_pure or waiver:
        return None
    if not any(
        (each.file, each.depth, each.environment) == (receipt.selected, "computed", "real")
        for receipt in passed
        for each in receipt.binaries
    ):
        return "it has not computed a result on real hardware, and its recipe has no waiver"
    return None
