"""Yanking: installers stop choosing a release, and its files stay for those who pinned it."""

from pathlib import Path

from packaging.version import InvalidVersion, Version

from kernelyard.errors import InputError
from kernelyard.model.names import OURS, covers
from kernelyard.plumbing import strict
from kernelyard.publish.ledger import SiteFile
from kernelyard.publish.site import commit, existing


def yank(site: Path, name: str, version: str, reason: str | None) -> list[SiteFile]:
    """Yank a library's or a target's files or, given no reason, restore them."""
    try:
        wanted = Version(version)
    except InvalidVersion as error:
        raise InputError(f"`{version}` is not a version", "Write it like 0.9.7.") from error
    with existing(site) as record:
        named = [entry for entry in record.entries if name in _names(entry)]
        if not named:
            known = sorted({each for entry in record.entries for each in _names(entry)})
            raise InputError(
                f"{site} has no library or target `{name}`{strict.near_miss(name, known)}",
                "Its index.html shows what is published.",
            )
        chosen = [entry for entry in named if covers(wanted, entry.identity.version)]
        if not chosen:
            versions = map(str, sorted({entry.identity.version for entry in named})[-10:])
            raise InputError(f"{site} has no {name} {version}", f"It has {', '.join(versions)}.")
        changed = {each.location: each.model_copy(update={"yanked": reason}) for each in chosen}
        entries = [changed.get(entry.location, entry) for entry in record.entries]
        commit(site, record.model_copy(update={"entries": entries}))
    return list(changed.values())


def _names(entry: SiteFile) -> tuple[str, ...]:
    if entry.promise:
        return entry.promise.library, entry.promise.target
    return (entry.identity.name.removeprefix(OURS),)
