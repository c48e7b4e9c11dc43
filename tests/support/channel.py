"""Small conda channels, of real packages that hold nothing."""

import io
import json
import tarfile

from kernelyard.toolchain.install import index_folder


def write_channel(folder, subdir, *packages):
    """Each package is "NAME VERSION"."""
    (folder / subdir).mkdir(parents=True, exist_ok=True)
    for name, version in map(str.split, packages):
        index = {
            "name": name,
            "version": version,
            "build": "0",
            "build_number": 0,
            "subdir": subdir,
        }
        members = {"index": index | {"depends": []}, "paths": {"paths": [], "paths_version": 1}}
        with tarfile.open(folder / subdir / f"{name}-{version}-0.tar.bz2", "w:bz2") as archive:
            for stem, data in members.items():
                member = tarfile.TarInfo(f"info/{stem}.json")
                member.size = len(content := json.dumps(data).encode())
                archive.addfile(member, io.BytesIO(content))
    index_folder(folder)
    return folder
