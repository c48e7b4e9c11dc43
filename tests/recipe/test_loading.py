import json

import pytest

from kernelyard.errors import InputError
from tests.support.commands import CHECKOUT, failure, kernelyard


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("summary =", "sumary =", "unknown key `package.sumary`; did you mean `summary`?"),
        ("platforms", "cpu_levels = []\nplatforms", "did you mean `cpu-levels`?"),
        ('"1.2"', "1.2", "`package.version`: should be a valid string (it is 1.2)"),
        ('"linux-x86_64"', '"linux-amd64"', "should be one of linux-x86_64"),
        ("format = 1", "format = 2", "has format 2"),
        ("format = 1", "", "`format` is missing"),
        ('name = "tiny"', 'name = "other"', "its folder is 'tiny'"),
        ('path = "../../upstream"', 'pypi = "tiny"', "need `sha256`"),
        ('path = "../../upstream"', 'pypi = "tiny"\nsha256 = "abc"', "64 hex digits"),
        ('["LICENSE"]', '["../LICENSE"]', "relative path"),
        ('library = "libtiny.so"', "", "`library` is missing"),
        ("[build]", "[build", "line 13"),
        ("format = 1", "```toml\nformat = 1", "The line is '```toml'"),
        ("format = 1", "format =\u00a01", "with a NO-BREAK SPACE there"),
        ("format = 1", "format = " + "[" * 5000, "nest"),
        ("format = 1", "#" * (5 << 20), "larger than 4 MiB"),
    ],
    ids=lambda value: value[:24],
)
def test_a_wrong_recipe_names_the_file_and_the_cause(tiny, old, new, said):
    tiny.edit(tiny.recipe, old, new)
    with pytest.raises(InputError) as raised:
        _ = tiny.library
    assert said in raised.value.cause
    assert str(tiny.recipe) in raised.value.cause


def test_a_recipe_saved_on_windows_is_the_same_recipe(tiny):
    clean = tiny.library.recipe
    tiny.recipe.write_text(tiny.recipe.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert tiny.library.recipe == clean


def test_a_recipe_in_another_encoding_is_refused(tiny):
    tiny.recipe.write_text(tiny.recipe.read_text(), encoding="utf-16")
    assert "not UTF-8" in tiny.failure("list", code=2)


def test_a_target_adds_to_the_common_settings(tiny):
    tiny.edit(tiny.recipe, "[build]", '[build]\nexternal = ["liba.so"]')
    tiny.edit(tiny.recipe, "platforms", 'external = ["libb.so"]\ndefines = { B = true }\nplatforms')
    settings = tiny.library.cells()[0].settings
    assert settings.external == ["liba.so", "libb.so"]
    assert settings.defines == {"ANSWER": 42, "B": True}


def test_list_gives_each_target_and_platform():
    rows = json.loads(kernelyard("list", "gk-cp?", "--json", cwd=CHECKOUT).stdout)
    cells = {row["platform"]: row for row in rows}
    assert cells["linux-aarch64"]["runner"] == "ubuntu-24.04-arm"
    expected = {"target": "gk-cpu", "library": "gk", "buildable": True, "reason": None}
    assert expected.items() <= cells["linux-x86_64"].items()


def test_a_wrong_selector_suggests_the_near_miss():
    assert "did you mean `gk-cpu`?" in failure("build", "gk-cpy", code=2, cwd=CHECKOUT)


def test_a_target_is_not_built_for_a_platform_that_it_lacks(tiny):
    message = tiny.failure("build", "tiny", "--platform", "linux-aarch64", code=2)
    assert "has no target for linux-aarch64" in message
