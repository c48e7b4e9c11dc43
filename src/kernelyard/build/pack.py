"""Packing finished files as a conda package, where there is nothing to build."""

import io
import tarfile
from collections.abc import Mapping
from pathlib import Path

from conda_package_streaming.create import conda_builder

from kernelyard.build.sandbox import EPOCH
from kernelyard.plumbing import files
from kernelyard.recipe import Cell


def write_conda(
    cell: Cell, prefix: Path, own: Mapping[str, object], more: files.Tree, out: Path
) -> None:
    """Pack the files under `prefix`. `own` adds to `index.json`, and `more` to `info/`."""
    package = cell.recipe.package
    payload = {path.relative_to(prefix).as_posix(): path for path in files.walk(prefix)}
    index = {
        "name": cell.names.conda_name,
        "version": cell.library.binary_version,
        "build_number": cell.kind.conda_build_number(cell),
        "subdir": cell.platform.subdir,
        "license": package.license,
        **own,
    }
    paths = [
        {
            "_path": inner,
            "path_type": "hardlink",
            "sha256": files.sha256_file(path),
            "size_in_bytes": path.stat().st_size,
        }
        for inner, path in payload.items()
    ]
    about = {"home": package.homepage, "license": package.license, "summary": package.summary}
    info = {
        "info/index.json": files.json_bytes(index),
        "info/paths.json": files.json_bytes({"paths": paths, "paths_version": 1}),
        "info/files": text_lines(list(payload)),
        "info/about.json": files.json_bytes(about),
        **more,
    }
    folder, stem = out / "conda" / cell.platform.subdir, "{name}-{version}-{build}".format(**index)
    folder.mkdir(parents=True, exist_ok=True)
    with conda_builder(stem, folder, compression_level=12) as archive:
        for inner, content in info.items():
            _add(archive, inner, content, 0o644)
        for inner, path in payload.items():
            _add(archive, inner, path.read_bytes(), files.plain_mode(path.stat().st_mode))


def _add(archive: tarfile.TarFile, name: str, content: bytes, mode: int) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode, member.mtime = len(content), mode, int(EPOCH["SOURCE_DATE_EPOCH"])
    archive.addfile(member, io.BytesIO(content))


def text_lines(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
