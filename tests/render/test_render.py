import re

import yaml
from hypothesis import given
from hypothesis import strategies as st

from kernelyard.render.text import cmake_string, conda_yaml
from tests.support.commands import CHECKOUT, kernelyard, program, run

AWKWARD = 'a "b" ${HOME} $ENV{HOME} @x@ \\n ; ]] ) # [linux] {{ 1/0 }} {% if %} é'


def test_the_committed_files_match_their_recipes():
    kernelyard("render", "--check", cwd=CHECKOUT)


def test_drift_is_found_and_mended(tiny):
    tiny.kernelyard("render")
    tiny.edit(tiny.recipe, "[targets.cpu]", "[targets.plain]")
    message = tiny.failure("render", "--check", code=1)
    assert "recipes/tiny/conda/tiny-cpu/recipe.yaml" in message
    assert "recipes/tiny/conda/tiny-plain/recipe.yaml" in message
    tiny.kernelyard("render")
    tiny.kernelyard("render", "--check")
    assert not (tiny.root / "wheels/tiny/tiny-cpu").exists()
    assert (tiny.root / "wheels/tiny/CMakeLists.txt").exists()


@given(st.text(st.characters(exclude_categories=("Cs", "Cn", "Cc")), min_size=1) | st.just(AWKWARD))
def test_text_in_a_conda_recipe_stays_text(text):
    written = conda_yaml({"summary": text}).decode()
    assert yaml.safe_load(written) == {"summary": text}
    assert not re.search(r"[{\[#]", written.partition("\n")[2])


def test_text_in_a_cmake_file_stays_text(tmp_path):
    (tmp_path / "a.cmake").write_text(f"file(WRITE out {cmake_string(AWKWARD)})")
    run(program("cmake"), "-P", "a.cmake", cwd=tmp_path)
    assert (tmp_path / "out").read_text() == AWKWARD
