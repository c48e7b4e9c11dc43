"""A cold `kernelyard build gk-cpu`, beside the same packages built by hand with the stock tools.

Each side gets a new cache, in which `kernelyard fetch` has put the source and the toolchain. The
hand build uses the committed projects, so it shares objects between the formats too.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kernelyard.fetch.conda_settings import channel_url
from kernelyard.kinds.library.pure import runtime_files
from kernelyard.plumbing import files

CHECKOUT = Path(__file__).resolve().parents[1]
KERNELYARD = [sys.executable, "-m", "kernelyard"]
BY_HAND = """
export PATH=$PWD/.kernelyard/gk-cpu/linux-x86_64/toolchain/bin:$PWD/.kernelyard/tools/bin:$PATH
export CONDA_PKGS_DIRS=$PWD/pkgs
python -m build --wheel --no-isolation --outdir raw wheels/gk/gk-cpu
auditwheel repair --plat manylinux_2_28_x86_64 -w dist raw/*.whl
python -m build --wheel --no-isolation --outdir dist wheels/gk/front
python -m build --wheel --no-isolation --outdir dist wheels/runtime
conda-build --override-channels -c "$1" --error-overlinking --no-test --croot "$PWD/conda" \
    recipes/gk/conda/gk-cpu recipes/gk/conda/front recipes/runtime/conda/runtime
"""


def cold(command: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "checkout")
        for name in ("cmake", "recipes", "wheels"):
            shutil.copytree(CHECKOUT / name, root / name)
        files.write_tree(root, runtime_files())
        env = os.environ | {"KERNELYARD_CACHE": f"{folder}/cache", "PYTHONDONTWRITEBYTECODE": ""}
        for words in ([*KERNELYARD, "fetch", "gk-cpu"], command):
            started = time.perf_counter()
            subprocess.run(words, cwd=root, env=env, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started


if __name__ == "__main__":
    ours = cold([*KERNELYARD, "build", "gk-cpu"])
    theirs = cold(["bash", "-ec", BY_HAND, "bash", channel_url()])
    print(f"kernelyard {ours:.0f} s, by hand {theirs:.0f} s: {ours / theirs:.2f}x")
