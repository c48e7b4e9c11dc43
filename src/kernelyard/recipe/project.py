"""`[project]`: what a recipe says of a Python project, which its own backend builds."""

from typing import Literal, Self

from pydantic import Field, model_validator

from kernelyard.plumbing.strict import TomlModel
from kernelyard.recipe import values as v


class PythonProject(TomlModel):
    """With this table, the source is a Python project, and is published under its own name."""

    build_requires: list[v.PipSpec] = Field(default=[])
    """What its backend needs, as in `[build-system]`. Each cell's own torch is added."""
    abi: Literal["cpython", "abi3", "none"] = "cpython"
    """How the backend tags its wheel. With `abi3` or `none`, the oldest Python builds for all."""
    abi3_from: v.CPython | None = None
    """The first Python for which the backend makes an `abi3` wheel. Each older one gets its own."""
    torch_abi: Literal["c++", "stable"] = "c++"
    """With `stable`, the oldest torch builds one wheel for all, and the others only test it."""
    config_settings: dict[v.Line, v.Line] = Field(default={})
    """Settings for the backend, as `build --config-setting` passes them."""
    tests: list[v.InnerPath] = Field(default=[])
    """The project's own tests, as paths in the source. They run beside the smoke tests."""
    torch_indexes: dict[v.Name, v.Url] = Field(default={})
    """Where a torch is that pip's own indexes lack, for `cpu` or for a CUDA, such as `cu12`."""
    conda_names: dict[v.FileName, str] = Field(default={})
    """The conda package for a dependency whose name differs there. An empty name drops it."""
    clear_exec_stack: bool = False
    """Whether to clear a library's request for an executable stack. Code that uses one crashes."""

    @model_validator(mode="after")
    def _floor_is_for_abi3(self) -> Self:
        if self.abi3_from and self.abi != "abi3":
            raise ValueError('`abi3-from` needs abi = "abi3"')
        return self
