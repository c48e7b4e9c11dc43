"""Deploying a site that is a git checkout: big files to GitHub releases, the rest to its branch."""

import os
import shutil
from itertools import groupby
from pathlib import Path
from urllib.parse import urlsplit

from kernelyard.errors import InputError, KernelyardError, listing
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.git import checked, ls_files
from kernelyard.plumbing.steps import Step, logger, step
from kernelyard.publish import login
from kernelyard.publish.ledger import ASSETS, NAME, Ledger
from kernelyard.publish.site import existing, pages, require_agreement

_AGAIN = (
    "Check that your token may write to the repository, and run it again. "
    "If the branch has moved, publish into a fresh clone."
)
_NOTES = "Files that the package index and the conda channel link to. Do not change or delete them."
_GIT = ["git", "-c", "user.name=kernelyard", "-c", "user.email=kernelyard@localhost"]
_GIT += ["-c", "credential.helper=!gh auth git-credential"]


def deploy(cache: Cache, site: Path) -> None:
    """Assets go first, so that no pushed page links to a file that is not there."""
    with existing(site) as record, step(cache, f"Deploy {site}") as current:
        require_agreement(site, record)
        if not (site / ".git").exists():
            raise InputError(
                f"{site} is not a git checkout", "Publish into a clone of the site's branch."
            )
        own = [place for place in _places(site, record) if (site / place).is_file()]
        assets = sorted(site / place for place in own if place.startswith(f"{ASSETS}/"))
        repository = "/".join(urlsplit(record.assets_url or "").path.split("/")[1:3])
        for folder, paths in groupby(assets, lambda path: path.parent):
            _upload(current, repository, folder, list(paths))
        git = [*_GIT, "-C", str(site)]
        _stage(site, [place for place in own if not place.startswith(f"{ASSETS}/")])
        if _run(current, *git, "diff", "--cached", "--name-only"):
            _run(current, *git, "commit", "--quiet", "--message=Update the site")
        _run(current, *git, "push", "origin", "HEAD")
        if record.assets_url:
            shutil.rmtree(site / ASSETS, ignore_errors=True)


def _places(site: Path, record: Ledger) -> set[str]:
    """Every file that publishing writes. A clone may hold others, such as its owner's `.env`."""
    found = {NAME, *(place for place, _ in pages(record))}
    for entry in record.entries:
        place = record.place(entry)
        found |= {place, f"{place}.metadata", entry.report, record.debug_place(entry)}
        found |= {record.source_place(name) for name in entry.sources}
    for variant in record.variants:
        place = record.variant_place(variant)
        found |= {place, f"{place}.metadata"}
    return found | {f"locks/{lock.name}" for lock in site.glob("locks/*.lock")}


def _stage(site: Path, places: list[str]) -> None:
    """Our files, even if git ignores them, and any change to a file that is tracked already."""
    checked(site, "update-index", "--add", "-z", "--stdin", given="\0".join(places))
    checked(site, "add", "--update")
    if others := ls_files(site, "--others", "--exclude-standard", "--", f":!{ASSETS}"):
        logger.info("%s", listing("Not pushed, until you `git add` them:", others))


def _upload(current: Step, repository: str, folder: Path, paths: list[Path]) -> None:
    def release(verb: str, *words: str | Path) -> None:
        _run(current, "gh", "release", verb, folder.name, f"--repo={repository}", *words)

    try:
        release("view", "--json=name")
    except KernelyardError:
        release("create", "--latest=false", f"--title={folder.name}", f"--notes={_NOTES}")
    # An asset of the same name is left from a run that stopped before it pushed: nothing lists it.
    release("upload", "--clobber", *paths)


def _run(current: Step, *command: str | Path) -> list[str]:
    tokens = [value for name, value in os.environ.items() if name.endswith("_TOKEN")]
    code, said = login.run(current, command, secrets=tokens)
    if code:
        raise KernelyardError("\n  ".join([f"{command[0]} failed:", *said[-8:]]), _AGAIN)
    return said


def serve(cache: Cache, site: Path, artifact: int) -> str:
    """Have Pages serve the artifact that was made from the deployed `site`."""
    from kernelyard.publish.pages import deploy_pages

    with existing(site), step(cache, f"Serve {site} from Pages") as current:
        (commit,) = _run(current, "git", "-C", site, "rev-parse", "HEAD")
        return deploy_pages(current, artifact, commit.strip())
