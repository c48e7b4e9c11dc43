from dataclasses import dataclass
from pathlib import Path

import pytest

from kernelyard.plumbing import files
from tests.support.git import commit_all, git

MIT = """Permission is hereby granted, free of charge, to any person [...]
The above copyright notice and this permission notice shall be included in all copies."""


@dataclass(frozen=True)
class Upstream:
    """A CMake library as its makers would write it, knowing nothing of kernelyard."""

    folder: Path

    def write(self, **texts):
        names = {"cmake": "CMakeLists.txt", "c": "adder.c", "h": "include/adder.h"}
        files.write_tree(self.folder, {names.get(k, k): v.encode() for k, v in texts.items()})

    def tag(self, name):
        commit = commit_all(self.folder)
        git(self.folder, "tag", "--annotate", "-m", name, name)
        return commit


@pytest.fixture
def upstream(tmp_path):
    made = Upstream(tmp_path / "adder source")
    made.write(
        LICENSE=MIT,
        cmake="""
            cmake_minimum_required(VERSION 3.16)
            project(adder VERSION 2.1 DESCRIPTION "Adds numbers" LANGUAGES C)
            option(ADDER_NATIVE "Tune for this machine" ON)
            add_library(adder adder.c)
            target_include_directories(adder PUBLIC include)
        """,
        c="int adder_add(int a, int b) { return a + b; }\nint helper(void) { return 0; }\n",
        h="int adder_add(int a, int b);\n",
    )
    return made


@pytest.fixture
def repo(tmp_path):
    (tmp_path / "my recipes").mkdir()
    return tmp_path / "my recipes"
