"""Installed projects that kernelyard built: whether each suits this machine and its torch."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from kernelyard.install.environment import Environment
from kernelyard.model.manifest import Manifest
from kernelyard.model.names import PROJECT_MANIFEST
from kernelyard.runtime import child
from kernelyard.runtime.fit import Needs, fits

_IMPORT_SECONDS = 300
# The working folder may be the project's own source, which would be imported in its place.
_IMPORT = """
sys.path[:] = filter(None, sys.path)
try:
    answer = [importlib.import_module(name) for name in arguments] and None
except Exception as error:
    answer = f"{type(error).__name__}: {error}"
"""


def infos(environment: Environment) -> Iterator[Path]:
    """Their `.dist-info` folders."""
    for folder in environment.path:
        yield from (
            path.parents[1] for path in Path(folder).glob(f"*.dist-info/{PROJECT_MANIFEST}")
        )


@dataclass(frozen=True)
class InstalledBuild:
    info: Path
    manifest: Manifest

    @classmethod
    def read(cls, info: Path) -> "InstalledBuild":
        found = json.loads((info / PROJECT_MANIFEST).read_bytes())
        return cls(info, Manifest.model_validate(found, extra="ignore"))

    def mismatch(self, environment: Environment) -> str | None:
        needs = Needs(self.manifest.needs())
        if needs.torch and environment.torch is None:
            return f"it needs {needs.torch_title}, and this environment has no torch"
        # torch first: with the wrong one it does not even import.
        misfit = fits(needs.of_torch(), environment.host) or fits(needs, environment.host)
        return str(misfit) if misfit else None

    def import_error(self, environment: Environment) -> str | None:
        """Of its top-level packages, in a child, where a crash does no harm."""
        try:
            said = child.evaluate(
                [str(environment.python)],
                _IMPORT,
                *self._packages(environment),
                seconds=_IMPORT_SECONDS,
            )
        except child.ChildError as error:
            return f"importing it {error}"
        return str(said) if said else None

    def _packages(self, environment: Environment) -> list[str]:
        """Those that hold its native code. conda lists a package's files in a record of its own."""
        names = [str(each) for each in metadata.Distribution.at(self.info).files or ()]
        marker = f"{self.info.name}/{PROJECT_MANIFEST}"
        for record in (
            () if (self.info / "RECORD").exists() else environment.prefix.glob("conda-meta/*.json")
        ):
            if marker.encode() in (content := record.read_bytes()):
                names = [
                    each.partition("site-packages/")[2] for each in json.loads(content)["files"]
                ]
        native = (name for name in names if name.endswith(".so"))
        tops = {
            name.partition("/")[0] if "/" in name else name.partition(".")[0] for name in native
        }
        return sorted(filter(str.isidentifier, tops))
