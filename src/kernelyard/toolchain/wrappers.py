"""The scripts through which every build runs its compilers, and the one set of ccache settings.

A build system may ignore CFLAGS, or replace them. None ignores the compiler that it is given, so
our flags are inside the scripts. `run-compiler.sh` has what they do besides.
"""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from kernelyard.model.platforms import LINUX, MACOS, WINDOWS, host_platform
from kernelyard.model.toolchain import Toolchain
from kernelyard.plumbing import files
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.steps import step
from kernelyard.recipe import Cell
from kernelyard.toolchain.compilers import host_libraries, installed

_RUNNER = Path(__file__).with_name("run-compiler.sh")
# Other programs that link, which a recipe's `tools` may bring.
_LINKERS = re.compile(r"(.+-)?(ld|gfortran|flang|clang|clang\+\+|go|zig)")
_BINUTILS = ("ar", "as", "nm", "objcopy", "objdump", "ranlib", "readelf", "strip")
_XCODE_TOOLS = ("ar", "install_name_tool", "nm", "otool", "ranlib", "strip")
# nvcc hashes the source's absolute path, and a random number, into the names of anonymous
# namespaces, and records its temporary files, which are named by process id.
_NVCC_SAME_BYTES = (
    "--objdir-as-tempdir",
    "-frandom-seed=0",
    "-Xcudafe=--orig_src_path_name=upstream",
    "-Xcicc=--orig_src_path_name=upstream",
)
# torch, CMake projects and others put any ccache or sccache that they find in front of a compiler.
# With its own settings that one would serve stale objects, so they find this in its place.
_PASS_THROUGH = """\
#!/bin/sh
case $1 in -* | '') exec {ccache} "$@" ;; esac
exec "$@"
"""
# The only file of settings that it reads is the one in which a build is told of a shared cache.
_CCACHE = """\
#!/bin/sh
export CCACHE_CONFIGPATH="${{KERNELYARD_OUTPUTS:-/dev/null}}/../network/ccache.conf"
[ -f "$CCACHE_CONFIGPATH" ] || CCACHE_CONFIGPATH=/dev/null
exec {command} "$@"
"""


def triplet(cell: Cell) -> str:
    system = "w64-mingw32" if cell.platform.system is WINDOWS else "conda-linux-gnu"
    return f"{cell.platform.machine}-{system}"


def wrappers(
    cache: Cache,
    cell: Cell,
    locked: Toolchain,
    first: Sequence[str] = (),
    last: Sequence[str] = (),
    launcher: Sequence[str] = (),
) -> Path:
    """A prefix with the wrappers in `bin/`, and with CUDA a `cuda/` that serves as CUDA_HOME.

    The C and C++ compilers get `first` before a build's own arguments, and `last` after them.
    `launcher` is a command that every wrapper runs through.
    """
    real, host = installed(cache, cell, locked), host_libraries(cache, cell, locked)
    # The environments are named after their lock entries, so this key stands for the compilers.
    code = [_RUNNER.read_bytes(), Path(__file__).read_bytes()]
    # It leaves out where the cache is, so that machines can share objects.
    given = [shlex.join(words).replace(str(cache.root), "") for words in (first, last, launcher)]
    key = files.digest(real.name, host.name, cell.platform.name, given, code)
    final = cache.path("envs", key)

    def make(folder: Path) -> None:
        _write_ccache(cache, folder, real, key)
        files.copy(_RUNNER, folder / _RUNNER.name)
        (folder / _RUNNER.name).chmod(0o755)

        def wrap(name: str, kind: str, command: Sequence[str], after: Sequence[str] = ()) -> None:
            before = shlex.join([*launcher, f"{final}/{_RUNNER.name}", kind, *command])
            _script(folder / "bin" / name, f'#!/bin/sh\nexec {before} "$@" {shlex.join(after)}\n')

        flags = [f"-ffile-prefix-map={cache.root}=cache", *first]
        if cell.platform.system is MACOS:
            for name in ("clang", "clang++"):
                wrap(name, "cc", [f"/usr/bin/{name}", *flags], last)
            for name in _XCODE_TOOLS:
                files.symlink(folder / "bin" / name, Path("/usr/bin", name))
            return
        prefix = f"{triplet(cell)}-"
        if cell.platform.system is LINUX:
            files.write(folder / "link.specs", _specs(cache, real / f"bin/{prefix}gcc", host))
            flags.append(f"-specs={final}/link.specs")
        for tool in sorted((real / "bin").iterdir()):
            if tool.name.removeprefix(prefix) in ("gcc", "cc", "g++", "c++"):
                wrap(tool.name, "cc", [str(tool), *flags], last)
            elif _LINKERS.fullmatch(tool.name):
                wrap(tool.name, "uncached", [str(tool)])
            elif tool.name.startswith(prefix):  # CMake looks for these beside the compiler.
                files.symlink(folder / "bin" / tool.name, tool)
        if cell.platform == host_platform():
            for name in ("gcc", "cc", "g++", "c++", "ld", *_BINUTILS):
                files.symlink(folder / "bin" / name, Path(prefix + name))
        if cell.cuda:
            wrap("nvcc", "nvcc", [f"{real}/bin/nvcc", *_NVCC_SAME_BYTES])
            _link_cuda_home(folder / "cuda", real)

    return cache.entry("envs", key, make)


def _write_ccache(cache: Cache, folder: Path, real: Path, key: str) -> None:
    settings = {
        "cache_dir": cache.root / "ccache",
        # Objects that other wrappers have cached are never served: the host compiler's flags shape
        # nvcc's objects unseen, and a fault in a wrapper may have spoiled some.
        "compiler_check": f"string:{key}",
        # The toolchain's headers are hard links, so their ctime changes whenever another
        # environment is installed. ccache would take that for an edit, and keep nothing.
        "sloppiness": "locale,include_file_ctime",
    }
    # On the command line they outrank any variable or file that a project has for its own ccache.
    command = shlex.join([f"{real}/bin/ccache", *(f"{k}={v}" for k, v in settings.items())])
    _script(folder / "ccache", _CCACHE.format(command=command))
    for name in ("ccache", "sccache"):
        _script(folder / "bin" / name, _PASS_THROUGH.format(ccache=real / "bin/ccache"))


def _specs(cache: Cache, gcc: Path, host: Path) -> bytes:
    """conda-forge's GCC adds its own folder as an rpath. Its built-in specs do not."""
    with step(cache, "Set up the compilers") as current:
        remedy = "Run `kernelyard cache --prune`, and try again."
        built_in = current.run([gcc, "-dumpspecs"], remedy=remedy)
    # Not `-z noexecstack`, which would take an executable stack from code that uses one.
    return f"{built_in}*link:\n+ --as-needed -z relro -rpath-link {host}/lib\n\n".encode()


def _link_cuda_home(home: Path, real: Path) -> None:
    toolkit = next(real.glob("targets/*-linux"))
    files.symlink(home / "bin", Path("../bin"))
    for name, part in {"include": "include", "lib64": "lib", "lib": "lib"}.items():
        files.symlink(home / name, toolkit / part)


def _script(path: Path, text: str) -> None:
    files.write(path, text.encode())
    path.chmod(0o755)
