"""The indexes, certificates and proxy that the user has configured for pip."""

import ast
import functools
import os
import subprocess
import sys

from kernelyard.plumbing.secrets import with_quoted_password


def setting(name: str) -> str:
    """One of pip's options, from its variables and files, by its own rules. Empty if not set."""
    relevant = sorted(e for e in os.environ.items() if e[0].startswith(("PIP_", "XDG_", "HOME")))
    config, scopes = _listed(tuple(relevant)), (":env:", "download", "install", "global")
    return next((config[key] for s in scopes if (key := f"{s}.{name}") in config), "")


@functools.cache
def _listed(_variables: object) -> dict[str, str]:
    listing = subprocess.run(
        [sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True, check=False
    ).stdout
    pairs = (line.partition("=") for line in listing.splitlines())
    return {key: ast.literal_eval(value) for key, _, value in pairs}


def index_urls() -> list[str]:
    """pip's index and extra indexes; uv's index variable goes first where pip's is not set."""
    first = (
        os.environ.get("PIP_INDEX_URL")
        or os.environ.get("UV_DEFAULT_INDEX")
        or os.environ.get("UV_INDEX_URL")
        or setting("index-url")
        or _public_index()
    )
    return [with_quoted_password(url) for url in (first, *setting("extra-index-url").split())]


def _public_index() -> str:
    from unearth import PackageFinder

    return PackageFinder().sources[0]["url"]
