"""A recipe repository with one tiny, real C library."""

import uuid
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

from kernelyard.recipe import Repository
from tests.support.commands import CHECKOUT, failure, kernelyard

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
    locked_as = ("gk", {"gk-cpu": "tiny-cpu"})

    @classmethod
    def create(cls, root):
        """Its source is unique, so nothing of it is cached. It borrows a real recipe's lock."""
        for name, text in cls.files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(dedent(text).lstrip().replace("NONCE", uuid.uuid4().hex))
        lender, names = cls.locked_as
        lock = (CHECKOUT / f"recipes/{lender}/toolchain.lock").read_text()
        for theirs, ours in names.items():
            lock = lock.replace(f'"{theirs} ', f'"{ours} ')
        (root / "recipes/tiny/toolchain.lock").write_text(lock)
        return cls(root)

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
