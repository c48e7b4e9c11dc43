"""Which SM's binary a host gets, from a stand-in driver."""

import shutil
import sys

import pytest

from tests.support.commands import run
from tests.support.drivers import cuda_driver
from tests.support.layout import lay_out_front, lay_out_target


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    lay_out_front(folder, "qmm")
    for sm in (80, 90, 100, 120):
        lay_out_target(folder, f"qmm-sm{sm}", "")
    return folder


@pytest.fixture
def explain(site):
    def explain(*sms, code, env=None, cwd=site, **driver):
        env = cuda_driver(site / "driver", *sms, **driver) | (env or {})
        result = run(sys.executable, "-S", "-m", "kernelyard_qmm", cwd=cwd, env=env, code=code)
        assert "Traceback" not in result.stderr
        return result.stdout + result.stderr

    return explain


@pytest.mark.parametrize(
    ("sms", "expected"),
    [([80], 80), ([86], 80), ([89], 80), ([90], 90), ([103], 100), ([121], 120), ([86, 89], 80)],
)
def test_a_gpu_gets_the_code_that_it_runs(explain, sms, expected):
    assert f"qmm-sm{expected}: chosen" in explain(*sms, code=0)


@pytest.mark.parametrize(
    ("sms", "driver", "said"),
    [
        ([75], {}, "it has code for sm_80, and this host has GPU 0, Stand-in (sm_75)"),
        ([90], {"version": 12080}, "needs a driver for CUDA 13"),
        ([86, 90], {}, "set CUDA_VISIBLE_DEVICES to show only GPU 1"),
        ([], {}, "shows no GPU"),
        ([90], {"broken": "crash"}, "the NVIDIA driver crashed"),
        ([90], {"broken": "error"}, "cuInit gave error 803"),
    ],
)
def test_a_host_that_no_target_serves_is_told_why(explain, sms, driver, said):
    assert said in explain(*sms, code=1, **driver)


def test_visible_devices_settle_a_mixed_host(explain):
    assert "qmm-sm90: chosen" in explain(86, 90, code=0, env={"CUDA_VISIBLE_DEVICES": "1"})
    assert "CUDA_VISIBLE_DEVICES=''" in explain(90, code=1, env={"CUDA_VISIBLE_DEVICES": ""})


@pytest.mark.parametrize("name", ["sm100", "sm_100", "qmm-sm100"])
def test_the_override_names_the_target(explain, name):
    assert "qmm-sm100: chosen" in explain(90, code=0, env={"KERNELYARD_QMM_TARGET": name})


def test_a_wrong_override_lists_the_targets(explain):
    assert "sm90, sm80" in explain(90, code=1, env={"KERNELYARD_QMM_TARGET": "h100"})


def test_a_missing_target_is_named_with_its_command(explain, site, tmp_path):
    shutil.copytree(site, tmp_path / "site", ignore=shutil.ignore_patterns("*_sm90"))
    said = explain(90, code=1, cwd=tmp_path / "site")
    assert "Stand-in (sm_90)" in said
    assert "qmm-sm80: cannot be used" in said
    assert "pip install 'kernelyard-qmm[sm90]'" in said
