"""Checks the host, then becomes upstream's `xlite`, from the installed binary package."""

from kernelyard_runtime import handover
from kernelyard_xlite import load

handover.hand_over(__name__, load(), beside=".")
