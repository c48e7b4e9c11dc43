"""Empty Python environments, and what a test finds in them."""

import sys
import venv
from pathlib import Path

from tests.support.commands import run

OUR_PATH = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}


def make_venv(folder, owner="pip"):
    if owner == "uv":
        run("uv", "venv", "--python", sys.executable, folder, env=OUR_PATH)
    else:
        venv.create(folder, symlinks=True)
    return folder


def site_packages(folder):
    (found,) = folder.glob("lib/python3.??/site-packages")
    return found
