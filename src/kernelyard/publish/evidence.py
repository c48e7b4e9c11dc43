"""Whether an artifact's receipts show enough."""

from kernelyard.model.artifact import Artifact
from kernelyard.model.receipt import DEPTHS, Depth, Receipt


def has_failed(artifact: Artifact, receipts: list[Receipt]) -> bool:
    return any(not each.passed and each.sha256 == artifact.sha256 for each in receipts)


def shortfall(artifact: Artifact, receipts: list[Receipt]) -> str | None:
    """What the artifact's own `receipts` leave unshown, if anything. A waiver may cover it."""
    passed = [each for each in receipts if each.passed]
    if not passed:
        return "no smoke run has tested these exact bytes"
    if artifact.manifest is None:
        return None
    needed: Depth = "computed" if artifact.manifest.hardware == "cpu" else "loaded"
    if any(
        each.file == receipt.selected
        and each.environment == "real"
        and DEPTHS.index(each.depth) >= DEPTHS.index(needed)
        for receipt in passed
        for each in receipt.binaries
    ):
        return None
    shown = {"computed": "computed a result", "loaded": "loaded"}[needed]
    return f"it has not {shown} on real hardware, and no waiver covers it"
