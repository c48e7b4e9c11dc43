"""What an index has withdrawn, and why."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from kernelyard.errors import InputError
from kernelyard.fetch import index
from kernelyard.fetch.download import read_if_there
from kernelyard.install.site import Site
from kernelyard.model.formats import Identity, identity


@dataclass(frozen=True)
class Yank:
    location: str
    reason: str

    @property
    def identity(self) -> Identity:
        return identity(self.location)

    def __str__(self) -> str:
        named = self.identity
        build = f", build {named.build}," if named.build else ""
        return f"{named.name} {named.version}{build} is yanked: {self.reason}"


def on_site(root: str) -> list[Yank] | None:
    """From a site's record, since a conda channel has no place for a reason. None if no site."""
    with suppress(ValueError, LookupError, TypeError, InputError):
        entries = json.loads(read_if_there(f"{root}/catalogue.json") or b"")["entries"]
        yanked = (each for each in entries if each["yanked"] and identity(each["location"]))
        return [Yank(each["location"], str(each["yanked"])) for each in yanked]
    return None


def of(site: Site, projects: Iterable[str]) -> list[Yank]:
    """At least those of the named projects."""
    if (recorded := on_site(site.root)) is not None:
        return recorded
    return [
        Yank(each.link.filename, each.link.yank_reason or "No reason was given.")
        for project in projects
        for url in site.candidates("simple")
        for each in index.matches(project, [f"{url}/"], yanked=True)
        if each.link.is_wheel and each.link.yank_reason is not None
    ]
