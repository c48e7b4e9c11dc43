"""Sizes of files, as people type and read them."""

import re

PYPI_LIMIT = 100 << 20
"""The largest file that PyPI takes, until a project asks for more."""

_PREFIXES = "KMGT"


def parse(text: str, *, bare: int | None) -> int | None:
    """The bytes in 20G, 100MB or 2GiB, or None if it is no size.

    A number with no unit counts in units of `bare` bytes, and is no size without that.
    """
    form = rf"([0-9]{{1,15}}(?:\.[0-9]+)?) ?(?:([{_PREFIXES}])(I?))?(B?)"
    if not (found := re.fullmatch(form, text.strip().upper())):
        return None
    number, prefix, binary, in_bytes = found.groups()
    if prefix:
        return int(float(number) * (1024 if binary else 1000) ** (_PREFIXES.index(prefix) + 1))
    unit = 1 if in_bytes else bare
    return None if unit is None else int(float(number) * unit)


def human(size: int) -> str:
    power = min(max((size.bit_length() - 1) // 10, 1), len(_PREFIXES))
    return f"{size / 1024**power:.1f} {_PREFIXES[power - 1]}iB"
