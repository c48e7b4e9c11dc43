"""Small Python indexes, and the wheels and sdists that fill them."""

import tarfile
import zipfile

from packaging.utils import canonicalize_name

from kernelyard.plumbing.files import sha256_file


def make_wheel(folder, name, version, files=None, *, requires=(), extras=(), tag="py3-none-any"):
    stem = f"{name.replace('-', '_')}-{version}"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    fields += [f"Provides-Extra: {each}" for each in extras]
    fields += [f"Requires-Dist: {each}" for each in requires]
    members = {
        **(files or {}),
        f"{stem}.dist-info/METADATA": "\n".join(fields) + "\n",
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{stem}.dist-info/RECORD": "",
    }
    members[f"{stem}.dist-info/RECORD"] = "".join(f"{member},,\n" for member in members)
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{stem}-{tag}.whl", "w") as wheel:
        for member, content in members.items():
            wheel.writestr(member, content)
    return folder / f"{stem}-{tag}.whl"


def make_archive(folder, stem, source):
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(folder / f"{stem}.tar.gz", "w:gz") as archive:
        archive.add(source, stem)
    return folder / f"{stem}.tar.gz"


def write_index(folder, *, yanked=(), digests=True):
    """List the files in `folder` under `folder/simple`, and return that."""
    pages = {}
    for path in sorted([*folder.glob("*.whl"), *folder.glob("*.tar.gz")]):
        fragment = f"#sha256={sha256_file(path)}" if digests else ""
        mark = ' data-yanked="broken"' if path.name in yanked else ""
        link = f'<a href="../../{path.name}{fragment}"{mark}>{path.name}</a>\n'
        project = canonicalize_name(path.name.partition("-")[0])
        pages[project] = pages.get(project, "<!DOCTYPE html>\n") + link
    for project, page in pages.items():
        (folder / "simple" / project).mkdir(parents=True, exist_ok=True)
        (folder / "simple" / project / "index.html").write_text(page)
    return folder / "simple"


def only_index(url):
    """The variables under which pip, uv and kernelyard know this index and no other."""
    return {
        "PIP_CONFIG_FILE": "/dev/null",
        "PIP_INDEX_URL": url,
        "PIP_EXTRA_INDEX_URL": None,
        "PIP_FIND_LINKS": None,
        "UV_NO_CONFIG": "1",
        "UV_DEFAULT_INDEX": url,
    }
