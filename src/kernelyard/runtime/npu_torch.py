"""What torch-npu needs of this process. Once it is installed, `import torch` imports it too."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from importlib import util

from .cann import Toolkit
from .installed import LoadError

CPU_INDEX = "https://download.pytorch.org/whl/cpu"
AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"

# Its extension is linked to these, and has no rpath to CANN.
LINKED = ("ascendcl", "hccl", "acl_op_compiler", "acl_tdt_channel", "ge_runner", "graph")
# It opens these later, by bare name: the operators, and what its graph compiler is linked to.
_OPENED = ("nnopbase", "opapi", "fmk_parser", "ascend_protobuf")


def is_imported_with_torch() -> bool:
    return util.find_spec("torch_npu") is not None and os.environ.get(AUTOLOAD, "1") == "1"


def prepare() -> None:
    """Make `import torch_npu` work without `set_env.sh`, or raise `LoadError` to say why not."""
    version, accelerator = _torch_build()
    if accelerator:
        plain = version.partition("+")[0]
        raise LoadError(
            f"torch-npu refuses to run with torch {version}, which is built for {accelerator}, "
            f"as PyPI's is. Run `pip install 'torch=={plain}+cpu' --extra-index-url {CPU_INDEX}`."
        )
    toolkit = Toolkit.find()
    for name in LINKED:
        toolkit.load(f"lib{name}.so")
    for name in _OPENED:
        with suppress(LoadError):  # They come in packages of their own, which not every job needs.
            toolkit.load(f"lib{name}.so")


def _torch_build() -> tuple[str, str | None]:
    """torch's version, and the other accelerator that it is for. Importing it would fail."""
    spec = util.find_spec("torch")
    try:
        folder = os.path.dirname(spec.origin) if spec and spec.origin else os.devnull
        with open(os.path.join(folder, "version.py"), encoding="utf-8") as file:
            facts = dict(re.findall(r"^(\w+)(?::[^=]+)? *= *['\"](.+)['\"]", file.read(), re.M))
    except OSError:
        return "", None
    names = {"cuda": "CUDA", "hip": "ROCm", "xpu": "Intel GPUs"}
    return facts.get("__version__", ""), next((names[key] for key in names if key in facts), None)
