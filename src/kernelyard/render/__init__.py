"""What follows from a recipe of any kind: its manifests and SBOMs, and its rendered files."""

from kernelyard.plumbing import files
from kernelyard.recipe import LibrarySpec
from kernelyard.render.text import NOTICE


def drift(library: LibrarySpec) -> list[str]:
    """The files that differ from what the recipe gives, or that it no longer gives."""
    rendered = library.kind.render(library)
    changed = [
        name
        for name, content in rendered.items()
        if not (library.root / name).is_file()
        or (library.root / name).read_bytes().replace(b"\r\n", b"\n") != content
    ]
    folders = (library.recipe_dir / "conda", library.wrapper_dir)
    orphans = [
        name
        for path in (path for folder in folders for path in files.walk(folder))
        if (name := path.relative_to(library.root).as_posix()) not in rendered
        and path.read_bytes().startswith(NOTICE.encode())
    ]
    return sorted(changed + orphans)


def write(library: LibrarySpec) -> list[str]:
    """Bring the library's rendered files up to date, and return those that changed."""
    rendered, changed = library.kind.render(library), drift(library)
    for name in changed:
        path = library.root / name
        if name in rendered:
            files.write(path, rendered[name])
        else:
            path.unlink()
            if not any(path.parent.iterdir()):
                path.parent.rmdir()
    return changed
