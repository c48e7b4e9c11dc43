"""Which of a package's declared dependencies the audit was not given."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from kernelyard.audit.read.metadata import canonical
from kernelyard.audit.read.package import Distribution

_NAME = re.compile(r"[\w.-]+")
_MAX_MARKER = 1000


@dataclass(frozen=True)
class Absent:
    required: list[str]
    optional: list[str]
    """Those of its extras."""


def declared(package: Distribution) -> list[str]:
    """Its dependencies' names, without its extras and conda's virtual packages."""
    specs = (each for each in package.requires if "extra" not in each.partition(";")[2])
    names = (_NAME.match(spec) for spec in specs if not spec.startswith("__"))
    return list(dict.fromkeys(canonical(name[0]) for name in names if name))


def absent(package: Distribution, given: Sequence[Distribution]) -> Absent:
    """The dependencies of dependencies count too, since they are installed as well."""
    present = {each.name for each in (package, *given)}
    required, optional = [], []
    for owner in (package, *given):
        for spec in owner.requires:
            name = _NAME.match(spec)
            if name is None or spec.startswith("__") or canonical(name[0]) in present:
                continue
            marker = spec.partition(";")[2]
            if "extra" in marker:
                optional += [canonical(name[0])] if owner is package else []
            elif not marker or _applies(marker, package):
                required.append(canonical(name[0]))
    return Absent(list(dict.fromkeys(required)), list(dict.fromkeys(optional)))


def _applies(marker: str, package: Distribution) -> bool:
    """False only for a marker that rules out the package's operating system."""
    from packaging.markers import Marker

    variables = set(re.findall(r"[a-z]+_[a-z_]+", re.sub(r"'[^']*'|\"[^\"]*\"", "", marker)))
    system = "Darwin" if package.tags.system == "macos" else "Linux"
    known = {"sys_platform": system.lower(), "platform_system": system, "os_name": "posix"}
    if len(marker) > _MAX_MARKER or not variables <= known.keys():
        return True
    try:
        return Marker(marker).evaluate(known)
    except (ValueError, RecursionError):
        return True
