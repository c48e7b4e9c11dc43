import shutil
import sys

import pytest

from kernelyard.model.receipt import receipts_in
from kernelyard.plumbing.files import sha256_file

TEST = "wheels/tiny/smoke/test_tiny.py"


def rerun(tiny, code):
    """Smoke-test with this interpreter, which is quick, and return the receipt."""
    shutil.rmtree(tiny.dist / "receipts")
    tiny.kernelyard("smoke", "tiny", "--python", sys.executable, code=code)
    (receipt,) = receipts_in(tiny.dist)
    assert not receipt.fresh
    return receipt


def test_a_receipt_is_for_the_exact_bytes(built_tiny):
    (receipt,) = receipts_in(built_tiny.dist)
    assert receipt.sha256 == sha256_file(built_tiny.wheel())
    assert (receipt.passed, receipt.fresh, receipt.selected) == (True, True, "lib/libtiny.so")
    assert [(each.depth, each.environment) for each in receipt.binaries] == [("computed", "real")]


@pytest.mark.parametrize(
    "ending", ["assert False", "import pytest; pytest.skip()", "__import__('os').abort()"]
)
def test_only_a_passing_test_is_evidence(built_tiny, ending):
    built_tiny.edit(TEST, "smoke.computed(binary)", f"smoke.computed(binary); {ending}")
    receipt = rerun(built_tiny, code=1)
    assert not receipt.passed
    assert receipt.binaries[0].depth == "unrun"


def test_the_callers_library_path_does_not_reach_the_tests(built_tiny):
    arguments = ("smoke", "tiny", "--python", sys.executable)
    assert "computed" in built_tiny.kernelyard(*arguments, env={"LD_LIBRARY_PATH": "/x"}).stdout


def test_smoke_before_build_says_to_build(tiny):
    assert "kernelyard build tiny-cpu" in tiny.failure("smoke", "tiny", code=2)
