"""Tiny, real Python projects with native code, one for each kind of backend."""

import sys
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent
from zipfile import ZipFile

from kernelyard.model.artifact import Artifact
from tests.support.commands import failure, kernelyard, run

_COMMON = {
    "LICENSE": "The tiny licence.",
    "README.md": "# Tiny operators",
    "tinyops/__init__.py": """
        from tinyops._C import answer

        def main():
            print(answer())
    """,
    "tests/test_own.py": """
        import tinyops

        def test_answer():
            assert tinyops.answer() == 42
    """,
}
_METADATA = """
    [project]
    name = "tiny_ops"
    version = "1.2"
    description = "Tiny operators"
    readme = "README.md"
    license = "MIT"
    requires-python = ">=3.10"
    dependencies = ["six>=1.10"]
    optional-dependencies.plots = ["matplotlib"]
    scripts.tinyops = "tinyops:main"
"""


def _pyproject(requires, backend, more=""):
    head = f'[build-system]\nrequires = {requires}\nbuild-backend = "{backend}"\n'
    return head + dedent(_METADATA) + dedent(more)


SETUPTOOLS = _COMMON | {
    "pyproject.toml": _pyproject(["setuptools>=77"], "setuptools.build_meta"),
    "setup.py": """
        from setuptools import Extension, setup

        module = Extension("tinyops._C", ["answer.c"], extra_compile_args=["-march=native"])
        setup(packages=["tinyops"], ext_modules=[module])
    """,
    "answer.c": """
        #define Py_LIMITED_API 0x030A0000
        #include <Python.h>

        static PyObject *answer(PyObject *self, PyObject *none) { return PyLong_FromLong(42); }
        static PyObject *has_avx2(PyObject *self, PyObject *none) {
        #ifdef __AVX2__
            Py_RETURN_TRUE;
        #endif
            Py_RETURN_FALSE;
        }
        static PyMethodDef methods[] = {
            {"answer", answer, METH_NOARGS}, {"has_avx2", has_avx2, METH_NOARGS}, {0}};
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", "NONCE", 0, methods};
        PyMODINIT_FUNC PyInit__C(void) { return PyModule_Create(&module); }
    """,
}
ABI3 = SETUPTOOLS | {
    "setup.py": """
        from setuptools import Extension, setup

        setup(
            packages=["tinyops"],
            ext_modules=[Extension("tinyops._C", ["answer.c"], py_limited_api=True)],
            options={"bdist_wheel": {"py_limited_api": "cp310"}},
        )
    """
}
PYBIND11 = _COMMON | {
    "pyproject.toml": _pyproject(
        ["scikit-build-core", "pybind11"],
        "scikit_build_core.build",
        '[tool.scikit-build]\nwheel.packages = ["tinyops"]\n',
    ),
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(tinyops CXX)
        set(PYBIND11_FINDPYTHON ON)
        find_package(pybind11 CONFIG REQUIRED)
        add_library(core SHARED core.cpp)
        pybind11_add_module(_C NO_EXTRAS module.cpp)
        target_link_libraries(_C PRIVATE core)
        install(TARGETS _C DESTINATION tinyops)
        install(TARGETS core DESTINATION tinyops/lib)
    """,
    "core.cpp": """
        #include <sstream>
        int answer() { std::istringstream text("42 NONCE"); int n; text >> n; return n; }
    """,
    "module.cpp": """
        #include <pybind11/pybind11.h>
        int answer();
        PYBIND11_MODULE(_C, module) { module.def("answer", &answer); }
    """,
}
NANOBIND = _COMMON | {
    "pyproject.toml": _pyproject(
        ["scikit-build-core", "nanobind"],
        "scikit_build_core.build",
        '[tool.scikit-build]\nwheel.packages = ["tinyops"]\nwheel.py-api = "cp312"\n',
    ),
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.26)
        project(tinyops CXX)
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module
          OPTIONAL_COMPONENTS Development.SABIModule)
        find_package(nanobind CONFIG REQUIRED)
        nanobind_add_module(_C STABLE_ABI module.cpp)
        install(TARGETS _C DESTINATION tinyops)
    """,
    "module.cpp": """
        #include <nanobind/nanobind.h>
        NB_MODULE(_C, module) { module.def("answer", [] { return 42; }, "NONCE"); }
    """,
}
# As most extensions do, it declares torch neither for building nor for running.
TORCH = _COMMON | {
    "tinyops/__init__.py": """
        import torch
        from tinyops import _C

        def answer(device="cpu"):
            return int(torch.ops.tinyops.twice(torch.tensor([21.0], device=device)))
    """,
    "setup.py": """
        import os
        from setuptools import setup
        from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension

        if os.environ.get("FORCE_CUDA"):
            module = CUDAExtension("tinyops._C", ["twice.cpp", "kernel.cu"])
        else:
            module = CppExtension("tinyops._C", ["twice.cpp"])
        setup(
            name="tiny-ops", version="1.2", description="Tiny operators", packages=["tinyops"],
            ext_modules=[module], cmdclass={"build_ext": BuildExtension},
        )
    """,
    "twice.cpp": """
        #include <Python.h>
        #include <ATen/core/Tensor.h>
        #include <torch/library.h>

        TORCH_LIBRARY(tinyops, m) { m.def("twice(Tensor x) -> Tensor"); }
        TORCH_LIBRARY_IMPL(tinyops, CPU, m) {
            m.impl("twice", [](const at::Tensor &x) { return x.mul(2); });
        }
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", "NONCE"};
        PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&module); }
    """,
    "kernel.cu": """
        #include <ATen/core/Tensor.h>
        #include <ATen/cuda/CUDAContext.h>
        #include <torch/library.h>

        __global__ void twice(float *x) { x[threadIdx.x] *= 2; }
        static at::Tensor launch(const at::Tensor &x) {
            auto y = x.clone();
            twice<<<1, y.numel(), 0, at::cuda::getCurrentCUDAStream()>>>(y.data_ptr<float>());
            return y;
        }
        TORCH_LIBRARY_IMPL(tinyops, CUDA, m) { m.impl("twice", &launch); }
    """,
}
STABLE_TORCH = TORCH | {
    "kernel.cu": None,
    "twice.cpp": """
        #include <Python.h>
        #include <torch/csrc/stable/library.h>
        #include <torch/csrc/stable/ops.h>

        using torch::stable::Tensor;
        static Tensor twice(Tensor x) {
            return torch::stable::fill_(torch::stable::clone(x), *(float *)x.data_ptr() * 2);
        }
        STABLE_TORCH_LIBRARY(tinyops, m) { m.def("twice(Tensor x) -> Tensor"); }
        STABLE_TORCH_LIBRARY_IMPL(tinyops, CPU, m) { m.impl("twice", TORCH_BOX(&twice)); }
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", "NONCE"};
        PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&module); }
    """,
}
JAX_FFI = _COMMON | {
    "pyproject.toml": _pyproject(["setuptools>=77", "jaxlib==0.10.2"], "setuptools.build_meta"),
    "tinyops/__init__.py": """
        import ctypes, importlib.util
        import jax

        library = ctypes.CDLL(importlib.util.find_spec("tinyops._C").origin)
        jax.ffi.register_ffi_target("answer", jax.ffi.pycapsule(library.Answer))

        def answer():
            return int(jax.ffi.ffi_call("answer", jax.ShapeDtypeStruct((), "int32"))())
    """,
    "setup.py": """
        import jaxlib
        from setuptools import Extension, setup

        headers = [f"{jaxlib.__path__[0]}/include"]
        module = Extension("tinyops._C", ["answer.cpp"], include_dirs=headers)
        setup(packages=["tinyops"], ext_modules=[module])
    """,
    "answer.cpp": """
        #include <Python.h>
        #include "xla/ffi/api/ffi.h"

        using namespace xla::ffi;
        static Error answer(ResultBuffer<S32> out) { *out->typed_data() = 42; return {}; }
        XLA_FFI_DEFINE_HANDLER_SYMBOL(Answer, answer, Ffi::Bind().Ret<Buffer<S32>>());
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", "NONCE"};
        PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&module); }
    """,
}
# One CMake project for the CPU and for CUDA, with no torch.
CUDA = SETUPTOOLS | {
    "pyproject.toml": _pyproject(
        ["scikit-build-core"],
        "scikit_build_core.build",
        '[tool.scikit-build]\nwheel.packages = ["tinyops"]\n',
    ),
    "setup.py": None,
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.26)
        project(tinyops C)
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
        python_add_library(_C MODULE WITH_SOABI answer.c)
        if(DEFINED ENV{FORCE_CUDA})
          enable_language(CUDA)
          target_sources(_C PRIVATE kernel.cu)
        endif()
        install(TARGETS _C DESTINATION tinyops)
    """,
    "kernel.cu": """
        __global__ void fill(int *out) { *out = 42; }
        extern "C" void tinyops_fill(int *out) { fill<<<1, 1>>>(out); }
    """,
}
COMPUTES = """

def test_answer(smoke, binary):
    import tinyops

    assert tinyops.answer() == 42
    (smoke.loaded if smoke.manifest["cuda"] else smoke.computed)(binary)
"""


@dataclass(frozen=True)
class TinyProject:
    """Its recipe lives in its own folder."""

    root: Path

    @classmethod
    def create(cls, root, files=SETUPTOOLS):
        """Its source is unique, so nothing of it is cached."""
        for name, text in files.items():
            if text is not None:
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_text(dedent(text).lstrip().replace("NONCE", uuid.uuid4().hex))
        return cls(root)

    def new(self, *arguments, source=("--path", "."), **options):
        """Write its recipe, and a smoke test that checks an answer."""
        said = self.kernelyard("new", "tiny-ops", "--project", *source, *arguments, **options)
        with (self.root / "wheels/tiny-ops/smoke/test_installed.py").open("a") as tests:
            tests.write(COMPUTES)
        return said

    @property
    def recipe(self):
        return self.root / "recipes/tiny-ops/package.toml"

    @property
    def dist(self):
        return self.root / "dist"

    @property
    def site(self):
        return self.root / "site"

    def edit(self, path, old, new):
        text = (self.root / path).read_text()
        assert old in text
        (self.root / path).write_text(text.replace(old, new))

    def kernelyard(self, *arguments, **options):
        return kernelyard(*arguments, cwd=self.root, **options)

    def write(self, files):
        TinyProject.create(self.root, files)

    def build_wheel(self, *arguments, **options):
        return self.kernelyard("build", "tiny-ops", "--format", "wheel", *arguments, **options)

    def refusal(self, *arguments, code=1, **options):
        """The message of a wheel's build that must fail, and deliver nothing."""
        call = ("build", "tiny-ops", "--format", "wheel", *arguments)
        message = self.failure(*call, code=code, **options)
        assert not list(self.dist.glob("*.whl"))
        return message

    def wheel(self):
        (path,) = self.dist.glob("*.whl")
        return path

    def members(self):
        return Artifact(self.wheel()).members(bool)

    def run_in_wheel(self, expression):
        """What the built module gives, from the unpacked wheel."""
        with tempfile.TemporaryDirectory() as folder:
            ZipFile(self.wheel()).extractall(folder)
            code = f"import tinyops; print(tinyops.{expression})"
            return run(sys.executable, "-c", code, cwd=folder).stdout.strip()

    def install(self, environment, *arguments, **options):
        where = ("--index", self.site, "--python", environment)
        return self.kernelyard("install", "tiny-ops", *where, *arguments, **options)

    def failure(self, *arguments, **options):
        return failure(*arguments, cwd=self.root, **options)


def answer(environment, asked="answer()", module="tinyops"):
    code = f"import {module}; print({module}.{asked})"
    return run(environment / "bin/python", "-I", "-c", code).stdout.strip()
