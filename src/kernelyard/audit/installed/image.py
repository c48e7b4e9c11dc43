"""A saved OCI or Docker image as a tree. tarfile reads it, and no member is unpacked by name."""

import gzip
import io
import json
import posixpath
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from kernelyard.audit.installed.tree import DiskTree, EntryKind, Tree
from kernelyard.audit.read import metadata
from kernelyard.audit.read.data import Data, OnDisk
from kernelyard.audit.read.member import Member
from kernelyard.errors import DamagedError, InputError
from kernelyard.plumbing.compression import zstd
from kernelyard.plumbing.entries import MAX_MEMBERS, Allowance, chunks_of
from kernelyard.plumbing.tars import headers

SAVE = "Name a root folder, or a file from `docker save`, `podman save` or `docker export`."
_MAX_INDEXES, _MAX_DEPTH = 4, 128


class Stretch(NamedTuple):
    """A part of an open file."""

    file: IO[bytes]
    start: int
    size: int


class _StretchReader(io.RawIOBase):
    def __init__(self, stretch: Stretch) -> None:
        self._stretch, self._at = stretch, 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._stretch.size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        file, start, whole = self._stretch
        left = max(whole - self._at, 0)
        file.seek(start + self._at)
        data = file.read(left if size < 0 else min(size, left))
        self._at += len(data)
        return data


def _stream(stretch: Stretch) -> IO[bytes]:
    return cast(IO[bytes], _StretchReader(stretch))


# A folder, a link's target, or a file's bytes.
_Content = dict[str, "_Content"] | str | Stretch


class TarTree(Tree):
    """Tarballs laid over each other, as a container engine lays an image's layers."""

    def __init__(self) -> None:
        super().__init__()
        self._top: dict[str, _Content] = {}
        self._implied = 0

    def at(self, path: str) -> _Content | None:
        found: _Content | None = self._top
        for part in path.split("/")[1:]:
            found = found.get(part) if isinstance(found, dict) else None
        return found

    def kind(self, path: str) -> EntryKind | None:
        return None if (found := self.at(path)) is None else _kind(found)

    def target(self, link: str) -> str:
        return cast(str, self.at(link))

    def entries(self, folder: str) -> Mapping[str, EntryKind]:
        return {name: _kind(each) for name, each in self._folder(folder).items()}

    def opened(self, file: str) -> AbstractContextManager[Data]:
        return nullcontext(OnDisk(_stream(cast(Stretch, self.at(file)))))

    def _folder(self, path: str) -> dict[str, _Content]:
        """Made if it is absent. A layer may name a folder through an earlier layer's link."""
        at, folder = "", self._top
        for part in filter(None, path.split("/")):
            if isinstance(folder.get(part), str) and (real := self._follow(at, part)) is not None:
                at, found = real, self.at(real)
            else:
                at, found = f"{at}/{part}", folder.get(part)
            if not isinstance(found, dict):
                found = folder[part] = {}
                self._implied += 1
            if self._implied > MAX_MEMBERS or at.count("/") > _MAX_DEPTH:
                raise DamagedError(f"it has over {MAX_MEMBERS:,} folders, or one {_MAX_DEPTH} deep")
            folder = found
        return folder

    def lay(self, layer: Stretch, allowance: Allowance) -> None:
        members = []
        for info in headers(_stream(layer)):
            # As a path inside the root, whatever it says.
            name = posixpath.normpath(f"/{info.name.lstrip('/')}")
            allowance.admit(name.strip("/").replace("\\", "_"), 0, info.linkname)
            if info.offset_data + info.size > layer.size and info.isfile() and not info.issparse():
                raise DamagedError(f"{name} is cut short")
            folder, base = posixpath.split(name)
            # A whiteout hides only what lower layers hold, so it goes before this layer's files.
            if base == ".wh..wh..opq":
                self._folder(folder).clear()
            elif base.startswith(".wh."):
                self._folder(folder).pop(base[4:], None)
            elif base:
                members.append((folder, base, info))
        for folder, base, info in members:
            entries = self._folder(folder)
            if info.isdir():
                if not isinstance(entries.get(base), dict):
                    entries[base] = {}
            elif info.issym():
                entries[base] = info.linkname
            elif info.islnk():
                above, _, name = posixpath.normpath(f"/{info.linkname}").rpartition("/")
                if isinstance(same := self._folder(above).get(name), str | Stretch):
                    entries[base] = same
            elif info.isfile():
                size = 0 if info.issparse() else info.size
                entries[base] = Stretch(layer.file, layer.start + info.offset_data, size)


def _kind(content: _Content) -> EntryKind:
    return "folder" if isinstance(content, dict) else "link" if isinstance(content, str) else "file"


def is_image(tree: Tree) -> bool:
    is_docker = tree.read("/manifest.json").lstrip().startswith(b"[")
    return tree.is_file("/oci-layout") or (is_docker and not tree.is_folder("/usr"))


@contextmanager
def open_root(
    path: Path, max_unpacked: int, progress: Callable[[str], object]
) -> Iterator[tuple[Tree, dict[str, str]]]:
    """The files of a root folder, a tarball of one or an image, and the image's ENV."""
    with ExitStack() as stack:
        reader = _ImageReader(path, stack, Allowance(path, max_unpacked), progress)
        try:
            found = reader.read()
        except (DamagedError, EOFError, tarfile.TarError, zlib.error, zstd.ZstdError) as error:
            raise InputError(f"{path} is no image, or is damaged: {error}", SAVE) from error
        except gzip.BadGzipFile as error:
            raise InputError(f"{path} is damaged: {error}", SAVE) from error
        yield found


class _ImageReader:
    def __init__(
        self, path: Path, stack: ExitStack, allowance: Allowance, progress: Callable[[str], object]
    ) -> None:
        self._path, self._stack, self._allowance, self._progress = path, stack, allowance, progress
        self._outer: Tree = DiskTree(path)

    def read(self) -> tuple[Tree, dict[str, str]]:
        if self._path.is_file():
            self._outer = TarTree()
            self._outer.lay(self._plain(self._whole(self._path)), self._allowance)
        if not is_image(self._outer):
            return self._outer, {}
        config, layers = self._oci() if self._outer.is_file("/oci-layout") else self._docker()
        settings = self._json(config)
        if (system := metadata.typed(settings, "os", "linux")) != "linux":
            raise InputError(f"{self._path} is an image for {system}", "Name a Linux image.")
        tree = TarTree()
        for number, layer in enumerate(layers, 1):
            self._progress(f"reading layer {number} of {len(layers)}")
            tree.lay(self._plain(self._member(layer)), self._allowance)
        variables = metadata.strings(metadata.typed(settings, "config", {}), "Env")
        return tree, {name: value for name, _, value in (e.partition("=") for e in variables)}

    def _docker(self) -> tuple[str, list[str]]:
        listed = self._json("manifest.json", b'{"images": %b}')
        image = self._only(metadata.objects(listed, "images"))
        return metadata.typed(image, "Config", ""), metadata.strings(image, "Layers")

    def _oci(self) -> tuple[str, list[str]]:
        found = self._json("index.json")
        for _ in range(_MAX_INDEXES):
            if "manifests" not in found:
                layers = metadata.objects(found, "layers")
                return _blob(metadata.typed(found, "config", {})), list(map(_blob, layers))
            # Docker lists attestations, and platforms that it did not save. Tags repeat an image.
            saved = {
                _blob(each): each
                for each in metadata.objects(found, "manifests")
                if metadata.typed(metadata.typed(each, "platform", {}), "os", "") != "unknown"
                and self._outer.is_file(f"/{_blob(each)}")
            }
            found = self._json(_blob(self._only(list(saved.values()))))
        raise DamagedError(f"its indexes are nested over {_MAX_INDEXES} deep")

    def _only(self, images: list[dict[str, Any]]) -> dict[str, Any]:
        if len(images) != 1:
            cause = f"{self._path} holds {len(images)} images"
            raise InputError(cause, "Save one image, for one platform, to a file of its own.")
        return images[0]

    def _json(self, name: str, frame: bytes = b"%b") -> dict[str, Any]:
        member = Member(json.dumps(name))
        member.content = frame % self._outer.read(f"/{name}")
        return metadata.read_json(member)

    def _whole(self, path: Path) -> Stretch:
        return Stretch(self._stack.enter_context(path.open("rb")), 0, path.stat().st_size)

    def _member(self, name: str) -> Stretch:
        if not self._outer.is_file(f"/{name}"):
            raise DamagedError(f"it lacks the layer {name!r}")
        real = self._outer.real(f"/{name}") or ""
        if isinstance(self._outer, TarTree):
            return cast(Stretch, self._outer.at(real))
        return self._whole(self._path / real[1:])

    def _plain(self, packed: Stretch) -> Stretch:
        """A tarball is read in place. A compressed one goes through a nameless file."""
        magic = _stream(packed).read(4)
        stream: Any
        if magic.startswith(b"\x1f\x8b"):
            stream = gzip.GzipFile(fileobj=_stream(packed), mode="rb")
        elif magic == b"\x28\xb5\x2f\xfd":
            stream = zstd.ZstdFile(_stream(packed))
        else:
            return packed
        file = self._stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        for chunk in chunks_of(stream):
            self._allowance.spend(len(chunk))
            try:
                while chunk:
                    chunk = chunk[file.write(chunk) :]
            except OSError as error:
                cause = f"cannot unpack {self._path} in {tempfile.gettempdir()}: {error.strerror}"
                raise InputError(cause, "Make room there, or set TMPDIR.") from error
        return Stretch(file, 0, file.tell())


def _blob(descriptor: Mapping[str, Any]) -> str:
    return "blobs/" + metadata.typed(descriptor, "digest", "").replace(":", "/")
