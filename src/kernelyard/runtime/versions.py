"""Comparing versions by their leading numbers, which is all that the host's floors need."""

from __future__ import annotations

import re


def is_below(version: str, floor: str) -> bool:
    """8.3.RC1 is not below 8.3, and neither is a version that starts with no number."""
    have = _release(version)
    return have is not None and have < (_release(floor) or [])


def _release(version: str) -> list[int] | None:
    found = re.match(r"[0-9]+(\.[0-9]+)*", version)
    return [*map(int, found[0].split(".")), 0, 0][:3] if found else None
