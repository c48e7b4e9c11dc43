"""Metal, which every Mac with Apple silicon has."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from . import hardware


def is_present() -> bool:
    named = hardware.named("metal")
    return sys.platform == "darwin" if named is None else bool(named)


def describe() -> str:
    return "Apple GPU" if is_present() else "there is no Metal outside macOS"


def incompatibility(promise: Mapping[str, Any]) -> str | None:
    return None if is_present() else describe()
