"""What every host provides. It comes from tables, so the answer is the same on any machine."""

import json
import re
from functools import cache
from importlib.resources import files
from typing import Any

from kernelyard.audit.read.binary import numbers

MACOS_FOLDERS = ("/usr/lib/", "/System/Library/")
GLIBC = re.compile(
    r"ld-linux[\w-]*\.so\.[0-9]|ld64\.so\.[12]"
    r"|lib(c|m|mvec|dl|rt|pthread|util|anl|nsl|resolv)\.so\.[0-9]"
)
MUSL = re.compile(r"libc\.so|(libc\.musl|ld-musl)-\w+\.so\.1")
IN_PYTHON = ("libc.so.6", "libm.so.6")
"""Loaded before any package is."""
PYTHON_API = ("Py", "_Py")

# What the policy's other libraries export, for references that carry no version.
_PREFIXES = {
    "libstdc++.so.6": r"_Z(T[VTISHC]|GV|Th\w+?_|Tv\w+?_)?N?K?(S[tabsiod]|9__gnu_cxx|10__cxxabiv1)"
    r"|_Z(n[wa]|d[la])|_ZT[IS]P?K?D?[a-z]$|__(cxa_|gxx_|dynamic_cast|once_proxy)",
    "libatomic.so.1": r"__atomic_|atomic_",
    "libmvec.so.1": r"_ZGV",
    "libz.so.1": r"inflate|deflate|gz|crc32|adler32|(un)?compress|zlib|zError|get_crc_table",
    "libexpat.so.1": r"XML_",
    "libX11.so.6": r"_?[Xx]",
    "libXext.so.6": r"_?X|DPMS",
    "libXrender.so.1": r"XRender",
    "libICE.so.6": r"_?Ice",
    "libSM.so.6": r"_?Sm",
    "libGL.so.1": r"gl[A-Z]",
    "libglib-2.0.so.0": r"_?g(lib)?_",
    "libgobject-2.0.so.0": r"_?g(lib)?_",
    "libgthread-2.0.so.0": r"_?g(lib)?_",
}


@cache
def _policies() -> list[tuple[tuple[int, ...], dict[str, Any]]]:
    text = files("auditwheel").joinpath("policy/manylinux-policy.json").read_bytes()
    found = [(numbers(each["name"]), each) for each in json.loads(text)]
    return sorted((each for each in found if each[0]), key=lambda each: each[0])


def _policy(glibc: tuple[int, ...] | None) -> dict[str, Any]:
    fitting = [policy for floor, policy in _policies() if glibc is None or floor <= glibc]
    return fitting[-1] if fitting else _policies()[0][1]


def provides(name: str, system: str | None, glibc: tuple[int, ...] | None) -> bool:
    """Whether every host of this kind has the library."""
    if name.startswith(MACOS_FOLDERS):
        return name.endswith(".dylib") or ".framework/" in name
    if system == "musl":
        return name == "libz.so.1" or bool(MUSL.fullmatch(name) or GLIBC.fullmatch(name))
    return bool(GLIBC.fullmatch(name)) or name in _policy(glibc)["lib_whitelist"]


def allows(version: str, machine: str, glibc: tuple[int, ...]) -> bool:
    """Whether every host with this glibc has a symbol version, such as GLIBCXX_3.4.21."""
    family, _, number = version.partition("_")
    if family == "GLIBC" and number[:1].isdigit():
        return numbers(number)[:2] <= glibc
    known = _policy(glibc)["symbol_versions"].get(machine, {})
    return family not in known or number in known[family]


def oldest_glibc(versions: list[str], machine: str) -> tuple[int, ...] | None:
    """The first policy that allows all of these."""
    floors = (floor for floor, policy in _policies() if machine in policy["symbol_versions"])
    return next((f for f in floors if all(allows(each, machine, f) for each in versions)), None)


@cache
def _symbols() -> dict[str, str]:
    lines = files(__package__).joinpath("host_symbols.txt").read_text().splitlines()
    rows = (line.split() for line in lines if not line.startswith("#"))
    return {name: row[0] for row in rows for name in row[1:]}


def first_version(symbol: str) -> str | None:
    """The version in which glibc or libgcc first exported a symbol."""
    return _symbols().get(symbol)


def defines(symbol: str, libraries: frozenset[str]) -> bool:
    """Whether glibc, or one of these host libraries, answers an unversioned reference."""
    if version := first_version(symbol):
        unwinder = not libraries.isdisjoint(("libgcc_s.so.1", "libstdc++.so.6"))
        return version.startswith("GLIBC") or unwinder
    return any(re.match(_PREFIXES[each], symbol) for each in libraries & _PREFIXES.keys())
