"""Where conda-forge is for this user, and how to reach it, from conda's and mamba's settings.

conda could read them itself, but it is among the packages that must first be downloaded.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from kernelyard.errors import InputError

NAME = "conda-forge"


def _expanded(value: Any) -> Any:
    return os.path.expandvars(value) if isinstance(value, str) else value


Text = Annotated[str, BeforeValidator(_expanded)]
"""As in conda, it may hold `${VARIABLE}`, which keeps a password out of the file."""


class CondaSettings(BaseModel):
    channels: list[Text] = Field(default=[])
    channel_alias: Text | None = None
    default_channels: list[Text] = Field(default=[])
    custom_channels: dict[str, Text] = Field(default={})
    custom_multichannels: dict[str, list[Text]] = Field(default={})
    mirrored_channels: dict[str, list[Text]] = Field(default={})
    ssl_verify: bool | Text = Field(default=True, union_mode="left_to_right")
    """Or a file or a folder of certificates."""
    client_ssl_cert: Text | None = None
    client_ssl_cert_key: Text | None = None
    proxy_servers: dict[str, Text | None] = Field(default={})


def settings() -> CondaSettings:
    import yaml

    merged: dict[str, Any] = {}
    for path in _files():
        try:
            found = dict(yaml.safe_load(path.read_bytes()) or {})
            found = {key: value for key, value in found.items() if value is not None}
            CondaSettings.model_validate(found)
        except ValidationError as error:
            key = error.errors()[0]["loc"][0]
            raise InputError(
                f"`{key}` in {path} is not as conda takes it", "Correct it."
            ) from error
        except (yaml.YAMLError, TypeError, ValueError) as error:
            raise InputError(f"{path} is not a conda configuration", "Correct it.") from error
        # Lists from several files add up, with the later file's entries first.
        merged |= found | {"channels": [*found.get("channels", ()), *merged.get("channels", ())]}
    for key in ("channel_alias", "ssl_verify", "client_ssl_cert", "client_ssl_cert_key"):
        for name in (f"CONDA_{key.upper()}", f"MAMBA_{key.upper()}"):
            merged |= {key: os.environ[name]} if os.environ.get(name) else {}
    if listed := os.environ.get("CONDA_CHANNELS"):
        merged["channels"] = [*map(str.strip, listed.split(",")), *merged.get("channels", ())]
    return CondaSettings.model_validate(merged)


def _files() -> Iterator[Path]:
    """In conda's order, where a later one wins."""
    home = Path(os.path.expanduser("~"))  # Path.home() raises for a user who has none.
    named = [os.environ.get(name) for name in ("CONDA_ROOT", "MAMBA_ROOT_PREFIX")]
    if program := os.environ.get("CONDA_EXE"):
        named.append(str(Path(program).parent.parent))
    folders = ["/etc/conda", "/var/lib/conda", sys.base_prefix, *named]
    folders += [f"{os.environ.get('XDG_CONFIG_HOME') or home / '.config'}/conda", f"{home}/.conda"]
    paths = [path for folder in filter(None, folders) for path in _in_folder(Path(folder))]
    paths += [home / ".condarc", home / ".mambarc"]
    paths += _in_folder(Path(prefix)) if (prefix := os.environ.get("CONDA_PREFIX")) else []
    paths += [Path(os.environ[name]) for name in ("CONDARC", "MAMBARC") if name in os.environ]
    return filter(os.path.isfile, paths)


def _in_folder(folder: Path) -> list[Path]:
    return [folder / ".condarc", folder / "condarc", *sorted(folder.glob("condarc.d/*.y*ml"))]


def channel_urls() -> list[str]:
    """What stands for conda-forge, best first. There are several if the settings leave it open."""
    from rattler import Channel

    public, config = Channel(NAME).base_url.rstrip("/"), settings()
    alias = (config.custom_channels.get(NAME) or config.channel_alias or "").rstrip("/")
    listed = [each.rstrip("/") for each in config.channels]
    if NAME not in listed and (not listed or "defaults" in listed):
        listed += [each.rstrip("/") for each in config.default_channels]
    # Where conda itself would ask only a company's channels, one of them is its mirror.
    own = [e for e in listed if "://" in e and not e.startswith(public.removesuffix(NAME))]
    chosen = (
        [*filter(None, [os.environ.get("KERNELYARD_CONDA_CHANNEL")])]
        or config.mirrored_channels.get(NAME)
        or config.custom_multichannels.get(NAME)
        or [each for each in listed if each.endswith(f"/{NAME}")][:1]
        or (own if NAME not in listed and NAME not in config.custom_channels else [])
        or [f"{alias}/{NAME}" if alias else public]
    )

    def url(channel: str) -> str:
        is_name = not channel.startswith(("/", ".", "~"))
        return f"{alias}/{channel}" if alias and is_name else Channel(channel).base_url

    return [(each if "://" in each else url(each)).rstrip("/") for each in chosen]


def channel_url() -> str:
    return channel_urls()[0]
