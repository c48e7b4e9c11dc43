"""Will an artifact load on every machine that it promises to? Answered without running it."""

from typing import TYPE_CHECKING

from kernelyard.audit.report import RULES, ArtifactReport, BinaryReport, Finding, Report
from kernelyard.audit.run import audit

if TYPE_CHECKING:
    from kernelyard.audit.abi.diff import AbiDiff, Change, abi_diff
else:

    def __getattr__(name):
        """An audit should not wait for these to be imported."""
        if name not in ("AbiDiff", "Change", "abi_diff"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from kernelyard.audit.abi import diff

        return getattr(diff, name)


__all__ = [
    "RULES",
    "AbiDiff",
    "ArtifactReport",
    "BinaryReport",
    "Change",
    "Finding",
    "Report",
    "abi_diff",
    "audit",
]
