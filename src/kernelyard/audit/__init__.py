"""Will an artifact load on every machine that it promises to? Answered without running it."""

from kernelyard.audit.abi.diff import AbiDiff, Change, abi_diff
from kernelyard.audit.report import RULES, ArtifactReport, BinaryReport, Finding, Report
from kernelyard.audit.run import audit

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
