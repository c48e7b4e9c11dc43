"""Markdown tables."""

import re
from collections.abc import Iterable, Sequence


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    cells = ([" ".join(cell.split()).replace("|", "\\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def plain(text: str) -> str:
    """Somebody's text, kept from being read as markup."""
    return re.sub(r"[\\`*_\[\]<>&]", r"\\\g<0>", text)
