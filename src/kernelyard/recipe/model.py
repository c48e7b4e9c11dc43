"""`package.toml`: the one description of a library."""

from typing import Literal, Self

from pydantic import Field, model_validator

from kernelyard.recipe import values as v
from kernelyard.strict import TomlModel

FORMAT = 1


class Package(TomlModel):
    name: v.Name
    """The library's name, which is also its folder's."""
    version: v.UpstreamVersion
    """Upstream's version."""
    summary: v.Line
    """One line for package indexes."""
    license: v.Licence
    """An SPDX expression for everything compiled in."""
    license_files: list[v.InnerPath] = Field(min_length=1)
    """Licence texts to ship, as paths in the source."""
    homepage: v.Url | None = None
    """Upstream's home page."""
    build_number: v.Count = 0
    """Raise it to publish a rebuild."""
    post: v.Count = 0
    """Raise it when the binary packages' metadata changes; it becomes `.postN`."""
    front_revision: v.Count = 0
    """Raise it when the front changes; it becomes the front's `.postN`."""
    conda_name: v.Name | None = None
    """One conda name for all targets, when they provide the same files."""


class Source(TomlModel):
    pypi: v.FileName | None = None
    """A project on the configured Python index; `sha256` says which of its files."""
    url: v.Url | None = None
    """A tar or zip archive."""
    git: v.Url | None = None
    """A git repository."""
    path: v.Line | None = None
    """A local folder, relative to the recipe."""
    sha256: v.Sha256 | None = None
    """The digest of the `pypi` file or the `url`."""
    commit: v.Commit | None = None
    """The commit to take from `git`."""
    include: list[v.InnerPath] = Field(default=[])
    """The parts of the source to keep; all of it by default."""
    patches: list[v.InnerPath] = Field(default=[])
    """Patches beside the recipe, applied in order with `git apply`."""

    @model_validator(mode="after")
    def _is_pinned(self) -> Self:
        if sum(each is not None for each in (self.pypi, self.url, self.git, self.path)) != 1:
            raise ValueError("give exactly one of `pypi`, `url`, `git` and `path`")
        if bool(self.pypi or self.url) != bool(self.sha256):
            raise ValueError("`pypi` and `url` need `sha256`, and no other source takes it")
        if bool(self.git) != bool(self.commit):
            raise ValueError("`git` needs `commit`, and no other source takes it")
        return self


class Toolchain(TomlModel):
    gcc: v.Dotted = "14"
    """The version of conda-forge's GCC."""
    glibc: v.Dotted = "2.28"
    """The oldest glibc to run on: the sysroot, the manylinux tag and the `__glibc` bound."""


class Settings(TomlModel):
    """What `[build]` sets for every target. A target's own lists add to it; the rest replaces."""

    library: v.FileName | None = None
    """The file under `lib/` that the front loads."""
    hardware: v.Hardware = "cpu"
    """The kind of device that it computes on."""
    devices: list[v.Device] = Field(default=[])
    """The device architectures that it holds code for."""
    defines: dict[v.CMakeName, str | bool | int] = Field(default={})
    """CMake cache variables."""
    cpu_levels: list[v.CpuLevel] = Field(default=[])
    """On x86-64, one build for each level; the lowest is the floor. The baseline by default."""
    tools: list[v.CondaSpec] = Field(default=[])
    """More conda-forge packages that run during the build. `{subdir}` is the target's."""
    libraries: list[v.CondaSpec] = Field(default=[])
    """conda-forge packages, for the target's platform, to link against."""
    external: list[v.Glob] = Field(default=[])
    """Sonames that the host provides, and that are never bundled."""
    from_dependencies: dict[v.FileName, v.InnerPath] = Field(default={})
    """Sonames that `wheel-requires` provide, each with its folder in site-packages."""
    opens: list[v.InnerPath] = Field(default=[])
    """The package's own libraries that its code opens at run time, such as `lib/plugin.so`."""
    dispatches: bool = False
    """Whether its code checks the CPU at run time, and so may hold instructions above its level."""
    audit_waivers: dict[v.Name, v.Line] = Field(default={})
    """Audit rules whose findings are accepted, each with the reason."""
    wheel_requires: list[v.PipSpec] = Field(default=[])
    """What the wheel depends on."""
    conda_requires: list[v.CondaSpec] = Field(default=[])
    """What the conda package depends on, beyond its libraries' run exports."""
    smoke_requires: list[v.PipSpec] = Field(default=[])
    """What the smoke tests import, beyond pytest."""


class TargetSettings(Settings):
    platforms: list[v.PlatformName] = Field(min_length=1)
    """The platforms to build for."""
    priority: v.Count = 0
    """Among the installed targets that fit the host, the front takes the highest."""
    waiver: v.Line | None = None
    """Why it may be published on less evidence than the gate asks; the site shows it."""


class Recipe(TomlModel):
    format: Literal[1]
    """The version of this file's format."""
    package: Package
    source: Source
    toolchain: Toolchain = Field(default_factory=Toolchain)
    build: Settings = Field(default_factory=Settings)
    targets: dict[v.Name, TargetSettings] = Field(min_length=1)

    def settings(self, variant: str) -> TargetSettings:
        """`[targets.<variant>]` laid over `[build]`."""
        own = self.targets[variant]
        merged = {}
        for name in self.build.model_fields_set:
            common, mine = getattr(self.build, name), getattr(own, name)
            if isinstance(common, list):
                merged[name] = list(dict.fromkeys(common + mine))
            elif isinstance(common, dict):
                merged[name] = common | mine
            elif name not in own.model_fields_set:
                merged[name] = common
        return own.model_copy(update=merged)

    @model_validator(mode="after")
    def _targets_are_whole(self) -> Self:
        for variant in self.targets:
            if self.settings(variant).library is None:
                raise ValueError(f"`library` is missing from [build] and [targets.{variant}]")
        return self
