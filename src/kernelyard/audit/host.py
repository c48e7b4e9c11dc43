"""What every host provides. It comes from tables, so the answer is the same on any machine."""

import re
from functools import cache
from importlib.resources import files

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
_FAMILIES = ("CXXABI", "GCC", "GLIBC", "GLIBCXX", "LIBATOMIC", "ZLIB")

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
def _policy(subject: str) -> dict[str, tuple[int, ...]]:
    """The first manylinux policy with each library, or with each of a machine's symbol versions."""
    lines = files(__package__).joinpath("manylinux.txt").read_text().splitlines()
    rows = (line.split() for line in lines if line.startswith(f"{subject} "))
    return {name: floor for row in rows for floor in [numbers(row[1])] for name in row[2:]}


def _in_policy(subject: str, name: str, glibc: tuple[int, ...] | None) -> bool:
    policy = _policy(subject)
    return name in policy and (glibc is None or policy[name] <= max(glibc, min(policy.values())))


def provides(name: str, system: str | None, glibc: tuple[int, ...] | None) -> bool:
    """Whether every host of this kind has the library."""
    if name.startswith(MACOS_FOLDERS):
        return name.endswith(".dylib") or ".framework/" in name
    if system == "musl":
        return name == "libz.so.1" or bool(MUSL.fullmatch(name) or GLIBC.fullmatch(name))
    return bool(GLIBC.fullmatch(name)) or _in_policy("libraries", name, glibc)


def allows(version: str, machine: str, glibc: tuple[int, ...]) -> bool:
    """Whether every host with this glibc has a symbol version, such as GLIBCXX_3.4.21."""
    family, _, number = version.partition("_")
    if family == "GLIBC" and number[:1].isdigit():
        return numbers(number)[:2] <= glibc
    is_governed = family in _FAMILIES and bool(_policy(machine))
    return not is_governed or _in_policy(machine, version, glibc)


def oldest_glibc(versions: list[str], machine: str) -> tuple[int, ...] | None:
    """The first policy that allows all of these."""
    floors = sorted(set(_policy(machine).values()))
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
