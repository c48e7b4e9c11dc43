"""Stands in for `gh release`, and keeps each release in the folder that GitHub would serve."""

import os
import shutil
import sys
from pathlib import Path

command, verb, tag, *words = sys.argv[1:]
assert command == "release"
assert os.environ["GH_TOKEN"]
repository = next(word for word in words if word.startswith("--repo=")).partition("=")[2]
release = Path(os.environ["GITHUB_FILES"], repository, "releases/download", tag)
if verb == "create":
    release.mkdir(parents=True)
elif not release.is_dir():
    sys.exit("release not found")
elif verb == "upload":
    if os.environ.get("GITHUB_IS_DOWN"):
        sys.exit(f"HTTP 502 for the token {os.environ['GH_TOKEN']}")
    for path in (word for word in words if not word.startswith("--")):
        if (release / Path(path).name).exists() and "--clobber" not in words:
            sys.exit("asset under the same name already exists")
        shutil.copy(path, release)
elif verb == "delete-asset":
    (release / next(word for word in words if not word.startswith("--"))).unlink()
