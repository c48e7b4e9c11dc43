"""A recipe repository with one tiny, real C library."""

import uuid
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

from kernelyard.authoring.locks import lock_new
from kernelyard.plumbing.cache import Cache
from kernelyard.repository import Repository
from tests.support.commands import failure, kernelyard

FILES = {
    "recipes/tiny/package.toml": """
        format = 1

        [package]
        name = "tiny"
        version = "1.2"
        summary = "A tiny library"
        license = "MIT"
        license-files = ["LICENSE"]

        [source]
        path = "../../upstream"

        [build]
        library = "libtiny.so"
        defines = { ANSWER = 42 }

        [targets.cpu]
        platforms = ["linux-x86_64"]
    """,
    "upstream/LICENSE": "The tiny licence.",
    "upstream/tiny.c": """
        int tiny_answer(void) { return ANSWER; }
        int helper(void) { return 0; }
        const char *tiny_nonce(void) { return "NONCE"; }
    """,
    "upstream/CMakeLists.txt": """
        add_library(tiny SHARED tiny.c)
        target_compile_definitions(tiny PRIVATE ANSWER=${ANSWER})
    """,
    "wheels/tiny/CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.26)
        include(../../cmake/Kernelyard.cmake)
        project(tiny C CXX)
        add_subdirectory("${KY_SOURCE}" upstream EXCLUDE_FROM_ALL)
        kernelyard_library(tiny EXPORT "tiny_*")
        kernelyard_package()
    """,
    "wheels/tiny/front/kernelyard_tiny/__init__.py": """
        from kernelyard_runtime import Library

        library = Library(__file__)
        load = library.load
    """,
    "wheels/tiny/smoke/test_tiny.py": """
        import kernelyard_tiny

        def test_answer(smoke):
            binary = kernelyard_tiny.load()
            smoke.selected(binary)
            assert binary.cdll.tiny_answer() == 42
            smoke.computed(binary)
    """,
}


@dataclass(frozen=True)
class Tiny:
    root: Path

    files = FILES

    @classmethod
    def create(cls, root):
        """Its source is unique, so nothing of it is cached."""
        for name, text in cls.files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(dedent(text).lstrip().replace("NONCE", uuid.uuid4().hex))
        created = cls(root)
        created.lock()
        return created

    def lock(self):
        """It needs no solve, since a real recipe has pins for the same packages."""
        lock_new(Cache.default(), self.library)

    @property
    def recipe(self):
        return self.root / "recipes/tiny/package.toml"

    @property
    def dist(self):
        return self.root / "dist"

    @property
    def library(self):
        return Repository(self.root).libraries[0]

    def edit(self, name, old, new):
        path = self.root / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def kernelyard(self, *arguments, **options):
        return kernelyard(*arguments, cwd=self.root, **options)

    def failure(self, *arguments, **options):
        return failure(*arguments, cwd=self.root, **options)

    def build_wheel(self, *arguments, **options):
        return self.kernelyard("build", "tiny", "--format", "wheel", *arguments, **options)

    def wheel(self):
        (path,) = self.dist.glob("kernelyard_tiny_cpu-*.whl")
        return path


CUDA_FILES = {
    "recipes/tiny/package.toml": FILES["recipes/tiny/package.toml"].partition("[build]")[0]
    + """[build]
        library = "libtiny.so"
        hardware = "cuda"
        wheel-requires = ["nvidia-cuda-runtime >={cuda}.0,<{cuda+1}"]
        from-dependencies = { "libcudart.so.{cuda}" = "nvidia/cu{cuda}/lib" }

        [targets.sm80]
        platforms = ["linux-x86_64"]
        devices = ["sm_80"]

        [targets.sm90]
        platforms = ["linux-x86_64"]
        devices = ["sm_90"]
    """,
    "upstream/tiny.cu": """
        namespace {
        __global__ void answer(int *out) { *out = 42; }
        }

        extern "C" const char *tiny_nonce() { return "NONCE"; }

        extern "C" int tiny_runtime_version() {
            int version = 0;
            cudaRuntimeGetVersion(&version);
            return version;
        }

        extern "C" int tiny_answer() {
            int *on_device, result = 0;
            if (cudaMalloc(&on_device, sizeof result)) return -1;
            answer<<<1, 1>>>(on_device);
            cudaMemcpy(&result, on_device, sizeof result, cudaMemcpyDeviceToHost);
            cudaFree(on_device);
            return result;
        }
    """,
    "upstream/CMakeLists.txt": "add_library(tiny SHARED tiny.cu)",
    "wheels/tiny/CMakeLists.txt": FILES["wheels/tiny/CMakeLists.txt"].replace("CXX", "CXX CUDA"),
    "wheels/tiny/smoke/test_tiny.py": """
        import kernelyard_tiny

        def test_it_loads(smoke):
            binary = kernelyard_tiny.load(None if smoke.has_device else smoke.target)
            smoke.selected(binary)
            assert binary.cdll.tiny_runtime_version() // 1000 == int(smoke.manifest["cuda"][:2])
            smoke.loaded(binary)

        def test_answer(smoke):
            smoke.need_device()
            binary = kernelyard_tiny.load()
            assert binary.cdll.tiny_answer() == 42
            smoke.computed(binary)
    """,
}


class TinyCuda(Tiny):
    """The same library as a real CUDA kernel, with a target for each of two SMs."""

    files = FILES | CUDA_FILES

    def wheel(self, variant="sm90"):
        (path,) = self.dist.glob(f"kernelyard_tiny_{variant}-*.whl")
        return path
