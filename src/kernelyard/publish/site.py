"""The static site: `simple/` for pip and uv, `conda/` for conda and mamba."""

from collections.abc import Iterable
from html import escape
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

from kernelyard import files
from kernelyard.artifact import Artifact, artifacts_in
from kernelyard.cache import Cache
from kernelyard.errors import InputError, KernelyardError
from kernelyard.publish.gate import refusal
from kernelyard.recipe import Repository
from kernelyard.smoke.receipt import receipts_in
from kernelyard.steps import step
from kernelyard.toolchain.tools import tools


def publish_site(
    cache: Cache,
    repository: Repository,
    dist: Path,
    site: Path,
    only: Iterable[Artifact] | None = None,
) -> list[Artifact]:
    """Add the artifacts in `dist` (or `only` these) to `site`: all of them, or none."""
    artifacts = artifacts_in(dist) if only is None else list(only)
    if not artifacts:
        raise InputError(f"{dist} holds no packages", "Run `kernelyard build`, or pass --dist.")
    waivers = {target.name: target.settings.waiver for target in repository.select([])}
    receipts, prefix = receipts_in(dist), tools(cache)
    with (
        FileLock(cache.folder("locks") / f"site-{files.digest(str(site.resolve()))}"),
        step(cache, f"Publish to {site}") as current,
    ):
        refused = []
        for artifact in artifacts:
            waiver = waivers.get(artifact.manifest.target) if artifact.manifest else None
            published = _place(site, artifact)
            if reason := refusal(artifact, receipts, waiver):
                refused.append(f"{artifact.location}: {reason}")
            elif published.exists() and files.sha256_file(published) != artifact.sha256:
                refused.append(f"{artifact.location}: it is already published with other bytes")
        if refused:
            raise KernelyardError(
                "nothing was published:\n  " + "\n  ".join(refused),
                "Run `kernelyard smoke` on a matching machine; to publish a rebuild, raise "
                "`build-number` or `front-revision` in the recipe.",
            )
        for artifact in artifacts:
            if not _place(site, artifact).exists():
                files.copy(artifact.path, _place(site, artifact))
        _write_simple(site)
        (site / "conda/noarch").mkdir(parents=True, exist_ok=True)
        current.run(
            [prefix / "bin/python", "-m", "conda_index", "--no-rss", "--zst", site / "conda"],
            remedy="Remove any damaged package from the site's conda folder.",
        )
    return artifacts


def _place(site: Path, artifact: Artifact) -> Path:
    if artifact.format == "conda":
        return site / artifact.location
    return site / "simple" / artifact.name / artifact.path.name


def _write_simple(site: Path) -> None:
    projects = sorted({wheel.parent for wheel in site.glob("simple/*/*.whl")})
    for project in projects:
        wheels = sorted(project.glob("*.whl"))
        links = {w.name: f"{quote(w.name)}#sha256={files.sha256_file(w)}" for w in wheels}
        files.write(project / "index.html", _page(links))
    files.write(site / "simple/index.html", _page({p.name: f"{p.name}/" for p in projects}))
    files.write(site / "index.html", _page({"pip index": "simple/", "conda channel": "conda/"}))


def _page(links: dict[str, str]) -> bytes:
    anchors = (f'<a href="{escape(url)}">{escape(text)}</a><br>\n' for text, url in links.items())
    return f"<!DOCTYPE html>\n<title>kernelyard</title>\n{''.join(anchors)}".encode()
