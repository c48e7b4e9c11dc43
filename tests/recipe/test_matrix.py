"""How a recipe's targets expand into cells."""

import pytest

from kernelyard.errors import InputError
from kernelyard.repository import Repository
from tests.support.commands import CHECKOUT
from tests.support.tiny import TinyCuda


def cells(*selectors):
    return {cell.name: cell for cell in Repository(CHECKOUT).select(selectors)}


def test_a_cuda_has_cells_and_code_only_for_the_sms_that_it_knows():
    assert {name for name in cells("qmm") if name.endswith("-cu12")} == {
        f"qmm-sm{sm}-cu12" for sm in (80, 90, 100, 120)
    }
    new, old = (set(cells(name)[name].settings.devices) for name in ("gk-cuda", "gk-cuda-cu12"))
    assert (old - new, new - old) == ({"sm_70"}, {"sm_110"})


def test_nvidias_wheels_are_named_and_laid_out_as_each_cuda_has_them():
    settings = cells("qmm")["qmm-sm90-cu12"].settings
    assert "nvidia-cublas-cu12<13,>=12.0" in settings.wheel_requires
    assert settings.from_dependencies["libcublasLt.so.12"] == "nvidia/cublas/lib"
    assert any(each.startswith("jax[cuda12]") for each in settings.device_requires)


def test_each_python_is_a_cell():
    found = Repository(CHECKOUT).select(["xlite"])
    assert len({(cell.platform.name, cell.axes["python"]) for cell in found}) == len(found) == 4


def with_cuda(tmp_path, value):
    path = tmp_path / "recipes/tiny/package.toml"
    path.parent.mkdir(parents=True)
    path.write_text(f"{TinyCuda.files['recipes/tiny/package.toml']}\n[toolchain]\ncuda = {value}")
    return Repository(tmp_path).select([])


def test_the_first_cuda_keeps_the_plain_names_whichever_it_is(tmp_path):
    first, _ = with_cuda(tmp_path, '"12.9"')
    assert first.name == "tiny-sm80"
    assert first.settings.wheel_requires == ["nvidia-cuda-runtime-cu12<13,>=12.0"]


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("13.0", "in quotes"),
        ('"13.0,12.9"', "or a list"),
        ("[]", "one version of each major"),
        ('["12.8", "12.9"]', "one version of each major"),
        ('"11.2"', "compiles for sm_90"),
    ],
)
def test_a_wrong_cuda_is_explained(tmp_path, value, said):
    with pytest.raises(InputError, match=said):
        with_cuda(tmp_path, value)


def xlite_with(tmp_path, *edits):
    text = (CHECKOUT / "recipes/xlite/package.toml").read_text()
    for old, new in (("[build]", '[toolchain]\ntorch = ["2.10", "2.13"]\n[build]'), *edits):
        text = text.replace(old, new, 1)
    (tmp_path / "recipes/xlite").mkdir(parents=True)
    (tmp_path / "recipes/xlite/package.toml").write_text(text)
    return Repository(tmp_path).select([])


def test_a_librarys_later_torch_adds_a_suffix_and_has_no_upstream_wheel(tmp_path):
    leave_out = 'exclude = [{ torch = "2.13", python = "3.12" }]\nhardware ='
    found = xlite_with(tmp_path, ("pytorch 2.10", "pytorch {torch}"), ("hardware =", leave_out))
    assert [cell.name for cell in found] == ["xlite-a2a3"] * 4 + ["xlite-a2a3-torch213"] * 2
    first, later = found[0].settings, found[-1].settings
    assert first.upstream_wheels
    assert (later.upstream_wheels, later.waiver) == (None, None)
    assert "pytorch 2.13.* cpu_generic*" in later.python_libraries
    assert "torch==2.13.*" in later.wheel_requires


def test_a_torch_that_changes_nothing_is_refused(tmp_path):
    with pytest.raises(InputError, match="alike for every torch"):
        xlite_with(tmp_path)
