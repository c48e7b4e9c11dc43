"""Will an artifact load on every machine that it promises to? Answered without running it."""

from importlib import import_module
from typing import TYPE_CHECKING

from kernelyard.audit.run import audit

if TYPE_CHECKING:
    from kernelyard.audit.abi.diff import AbiDiff, Change, abi_diff
    from kernelyard.audit.installed.run import audit_env, audit_root
    from kernelyard.audit.report import RULES, ArtifactReport, BinaryReport, Finding, Report
else:

    def __getattr__(name):
        """An audit starts to read before these are imported."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = "abi.diff" if name in ("AbiDiff", "Change", "abi_diff") else "report"
        home = "installed.run" if name.startswith("audit_") else home
        return getattr(import_module(f"{__name__}.{home}"), name)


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
    "audit_env",
    "audit_root",
]
