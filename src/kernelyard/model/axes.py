"""Axes: the versions that a binary is bound to, and what each does to its names and its needs.

The runtime matches a host against them: `runtime/cuda.py` for CUDA, `runtime/frameworks.py` for
torch, and the installer's own tags for Python.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.version import Version

# The first CUDA whose nvcc has an SM, and the first that has dropped it.
_SM_LIFETIMES = {
    **dict.fromkeys((50, 52, 53, 60, 61, 62, 70, 72), ("0", "13")),
    **dict.fromkeys((89, 90), ("11.8", None)),
    **dict.fromkeys((100, 120), ("12.8", None)),
    **dict.fromkeys((103, 121), ("12.9", None)),
    **dict.fromkeys((88, 110), ("13", None)),
    101: ("12.8", "13"),
}
# Up to CUDA 12, each of NVIDIA's wheels has a folder of its own. Most are named after the library.
_COMPONENTS = {
    "cudart": "cuda_runtime",
    "cublasLt": "cublas",
    "nvblas": "cublas",
    "cufftw": "cufft",
    "cusolverMg": "cusolver",
    "cupti": "cuda_cupti",
    "nvrtc": "cuda_nvrtc",
    "nvrtc-builtins": "cuda_nvrtc",
    "nvJitLink": "nvjitlink",
}
_TOOLKIT_WHEEL = re.compile(
    r"^nvidia[-_](cuda[-_](runtime|nvrtc|cupti|nvcc|cccl)"
    r"|cublas|cufft|cufile|curand|cusolver|cusparse|nvjitlink|nvjpeg|nvtx)(?![\w-])"
)
_ONE_FOLDER_SINCE = 13
AND_LATER = "+"
"""Ends the torch in the manifest of a package that is on torch's stable ABI, as in 2.13+."""


@dataclass(frozen=True)
class Cuda:
    """One of the versions in a recipe's `[toolchain] cuda`."""

    version: str
    among: tuple[str, ...]
    """All of them. The first gives no name a suffix, so that adding a version renames nothing."""

    @classmethod
    def values(cls, versions: Sequence[str]) -> list["Cuda"]:
        return [cls(version, tuple(versions)) for version in versions]

    @property
    def major(self) -> int:
        return Version(self.version).major

    @property
    def label(self) -> str | None:
        """Its part of a name."""
        return None if self.version == self.among[0] else self.tag

    @property
    def tag(self) -> str:
        return f"cu{self.major}"

    @property
    def rank(self) -> int:
        """How many of the recipe's versions are older."""
        return sum(Version(other) < Version(self.version) for other in self.among)

    def compiles_for(self, device: str) -> bool:
        number = re.search(r"\d+", device)
        first, dropped = _SM_LIFETIMES.get(int(number[0]) if number else 0, ("0", None))
        own = Version(self.version)
        return Version(first) <= own and (dropped is None or own < Version(dropped))

    def fill(self, text: str) -> str:
        return text.replace("{cuda}", str(self.major)).replace("{cuda+1}", str(self.major + 1))

    def wheel_requirement(self, requirement: str) -> str:
        """Recipes name NVIDIA's wheels as CUDA 13 does. Before it, the names end in the major."""
        if self.major >= _ONE_FOLDER_SINCE:
            return requirement
        return _TOOLKIT_WHEEL.sub(rf"\g<0>-cu{self.major}", requirement)

    def wheel_folder(self, soname: str, folder: str) -> str:
        """Where in site-packages a library is, given where CUDA 13 would have it."""
        if self.major >= _ONE_FOLDER_SINCE or folder != f"nvidia/cu{self.major}/lib":
            return folder
        library = soname.removeprefix("lib").partition(".so")[0]
        return f"nvidia/{_COMPONENTS.get(library, library)}/lib"


@dataclass(frozen=True)
class Torch:
    """One of the minor releases in a recipe's `[toolchain] torch`. Each has its own C++ ABI."""

    version: str
    is_first: bool
    is_floor: bool = False
    """Whether the binaries use only its stable ABI, and so work with every later release too."""

    @classmethod
    def values(cls, versions: Sequence[str]) -> list["Torch"]:
        return [cls(version, version == versions[0]) for version in dict.fromkeys(versions)]

    @property
    def promised(self) -> str:
        return self.version + AND_LATER if self.is_floor else self.version

    @property
    def tag(self) -> str:
        return torch_tag(self.promised)

    @property
    def label(self) -> str | None:
        """Its part of a library's names. As with CUDA, the first has none."""
        return None if self.is_first else self.tag

    def fill(self, text: str) -> str:
        return text.replace("{torch}", self.version)

    @property
    def wheel_requirement(self) -> str:
        return f"torch>={self.version}" if self.is_floor else f"torch=={self.version}.*"

    def conda_requirement(self, *, for_cuda: bool) -> str:
        versions = f">={self.version}" if self.is_floor else f"{self.version}.*"
        return f"pytorch {versions} cuda*" if for_cuda else f"pytorch {versions}"


def torch_tag(promised: str) -> str:
    """Its part of a project's names: torch214 for 2.14, and torch214plus for 2.14+."""
    return f"torch{promised.replace('.', '').replace(AND_LATER, 'plus')}"


@dataclass(frozen=True)
class Python:
    """One of a target's `pythons`. Its packages share a name, and installers choose by tag."""

    version: str
    """Such as 3.12, or 3.14t for a free-threaded one."""

    @property
    def release(self) -> str:
        return self.version.removesuffix("t")

    @property
    def is_free_threaded(self) -> bool:
        return self.version != self.release

    @property
    def conda_spec(self) -> str:
        build = f" *_{self.tag}" if self.is_free_threaded else ""
        return f"python {self.release}.*{build}"

    @property
    def digits(self) -> str:
        return self.version.replace(".", "")

    @property
    def tag(self) -> str:
        return f"cp{self.digits}"

    @property
    def conda_requirements(self) -> list[str]:
        return python_requirements(self.release, self.digits)


def python_requirements(version: str, digits: str) -> list[str]:
    """What ties a conda package to one CPython. The arguments may be template expressions."""
    return [f"python {version}.*", f"python_abi {version}.* *_cp{digits}"]


def sample(text: str) -> str:
    """`text` with its placeholders filled in, to check its form before the axes are expanded."""
    return Torch("2.0", True).fill(Cuda("13", ("13",)).fill(text))
