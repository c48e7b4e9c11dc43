import json
import re
import tomllib

import jsonschema
import pytest

from kernelyard.manual.pages import stale
from kernelyard.manual.schema import schema
from kernelyard.repository import Repository
from tests.support.commands import CHECKOUT

WORDS = ("front", "target", "cell", "receipt")
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def test_the_generated_files_are_current():
    names = list(stale(Repository(CHECKOUT)))
    assert not names, "Run `kernelyard docs`, and commit the result."


def test_every_key_is_in_the_reference():
    page = (CHECKOUT / "docs/recipes.md").read_text()
    keys = {key for model in schema()["$defs"].values() for key in model["properties"]}
    assert [key for key in keys if f"| `{key}` |" not in page] == []


@pytest.mark.parametrize(
    "path", sorted(CHECKOUT.glob("recipes/*/package.toml")), ids=lambda p: p.parent.name
)
def test_the_schema_accepts_our_recipes(path):
    jsonschema.validate(tomllib.loads(path.read_text()), schema())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("summary", "sumary"),
        ("linux-x86_64", "linux"),
        ("targets.cpu", "targets.CPU"),
        ("42", "[]"),
    ],
)
def test_the_schema_refuses_what_the_tool_does(tiny, old, new):
    tiny.edit(tiny.recipe, old, new)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(tomllib.loads(tiny.recipe.read_text()), schema())


def test_the_support_table_shows_what_receipts_show(built_tiny):
    def wheel_evidence():
        return (
            (built_tiny.root / "docs/support.md").read_text().split("`tiny-cpu`")[1].split("|")[3]
        )

    assert "docs/support.md" in built_tiny.failure("docs", "--check", code=1)
    built_tiny.kernelyard("docs", "--record", "dist")
    assert wheel_evidence() == " computed (real) "

    (path,) = built_tiny.dist.glob("receipts/*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"passed": False}))
    built_tiny.kernelyard("docs", "--record", "dist")
    assert wheel_evidence() == " **failed** "

    built_tiny.edit(built_tiny.recipe, '"1.2"', '"1.3"')
    built_tiny.kernelyard("docs")
    assert wheel_evidence() == " no receipt "


def test_a_run_on_a_device_is_replaced_only_by_another_on_that_device(built_tiny):
    (path,) = built_tiny.dist.glob("receipts/*.json")
    receipt = json.loads(path.read_text())

    def record(day, device, passed=True):
        changes = {"created": f"2030-01-0{day}T00:00:00+00:00", "passed": passed}
        host = receipt["host"] | {"device": device}
        path.write_text(json.dumps(receipt | changes | {"host": host}))
        built_tiny.kernelyard("docs", "--record", "dist")
        return (built_tiny.root / "docs/support.md").read_text()

    assert "Device" not in record(1, None, passed=False)
    assert "failed" not in record(2, "H100; driver 1")
    assert "| H100; driver 1 | computed (real) | 2030-01-02 |" in record(3, None)
    page = record(4, "T4; driver 1", passed=False)
    assert "| H100; driver 1 | computed" in page
    assert "| T4; driver 1 | **failed** |" in page
    assert "failed" not in record(5, "T4; driver 2")


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / name if name else page
        assert linked.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.+)$", linked.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_a_page_explains_our_words_before_it_uses_them(page):
    """The sentence that explains one has it in italics."""
    prose = re.sub(
        r"^```.*?^```|`[^`]*`|^#[^\n]*|front page", "", page.read_text(), flags=re.M | re.S
    )
    firsts = (re.search(rf"\*?\b{word}s?\b", prose, re.I) for word in WORDS)
    assert [each[0] for each in firsts if each and not each[0].startswith("*")] == []
