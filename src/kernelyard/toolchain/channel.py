"""Where conda-forge is for this user."""

import os
import sys
from pathlib import Path
from typing import Any

from kernelyard.errors import InputError

NAME = "conda-forge"


def channel_url() -> str:
    """`KERNELYARD_CONDA_CHANNEL`, else conda's or mamba's own settings, else conda's default."""
    from rattler import Channel

    config = _condarc()
    alias = (
        config.get("custom_channels", {}).get(NAME)
        or os.environ.get("CONDA_CHANNEL_ALIAS")
        or config.get("channel_alias")
    )
    mirrors = [
        *config.get("mirrored_channels", {}).get(NAME, ()),
        *(each for each in config.get("channels", ()) if each.rstrip("/").endswith(f"/{NAME}")),
    ]
    chosen = (
        os.environ.get("KERNELYARD_CONDA_CHANNEL")
        or next(iter(mirrors), None)
        or (f"{alias.rstrip('/')}/{NAME}" if alias else NAME)
    )
    return (chosen if "://" in chosen else Channel(chosen).base_url).rstrip("/")


def _condarc() -> dict[str, Any]:
    import yaml

    home = Path(os.path.expanduser("~"))  # Path.home() raises for a user who has none.
    merged: dict[str, Any] = {}
    for path in (
        Path("/etc/conda/.condarc"),
        Path("/etc/conda/condarc"),
        Path(sys.base_prefix, ".condarc"),
        home / ".config/conda/.condarc",
        home / ".conda/.condarc",
        home / ".condarc",
        home / ".mambarc",
        *(Path(os.environ[name]) for name in ("CONDARC", "MAMBARC") if name in os.environ),
    ):
        if path.is_file():
            try:
                settings = dict(yaml.safe_load(path.read_bytes()) or {})
            except (yaml.YAMLError, TypeError, ValueError) as error:
                raise InputError(f"{path} is not a conda configuration", "Correct it.") from error
            merged |= {key: value for key, value in settings.items() if value}
    return merged
