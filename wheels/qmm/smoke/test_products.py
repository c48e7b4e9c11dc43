"""Quantized products on the GPU, through ejkernel."""

import kernelyard_qmm
import pytest
from qmm_products import CASES, check_product


@pytest.mark.parametrize("case", CASES, ids=str)
def test_product(smoke, case):
    smoke.need_device()
    binary = kernelyard_qmm.register()
    check_product(case, "cuda")
    smoke.computed(binary)
