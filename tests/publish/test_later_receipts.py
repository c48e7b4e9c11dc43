"""Anyone can test what is published, and the site then shows the result."""

import json
import shutil

from tests.publish.support import PUBLISH, smoke, state
from tests.support.commands import CHECKOUT, kernelyard
from tests.support.server import serve

TEST = "wheels/tiny/smoke/test_tiny.py"


def shown(tiny):
    rows = json.loads(tiny.kernelyard("contents", "site", "--json").stdout)
    (row,) = (each for each in rows if each["name"] == "tiny-cpu")
    return row["depth"], len(row["failures"])


def test_a_pass_and_a_failure_on_a_published_file_both_show(built_tiny, tmp_path):
    tiny, marker = built_tiny, tmp_path / "broken"
    breakable(tiny, marker)
    tiny.edit(tiny.recipe, "platforms", 'waiver = "No such machine"\nplatforms')
    shutil.rmtree(tiny.dist / "receipts")
    tiny.kernelyard(*PUBLISH)
    shutil.rmtree(tiny.dist)
    assert shown(tiny) == ("unrun", 0)

    with serve(tiny.root) as url:
        smoke = ("smoke", "tiny", "--index", f"{url}/site")
        tiny.kernelyard(*smoke)
        assert "added receipts to kernelyard_tiny_cpu" in tiny.kernelyard(*PUBLISH).stdout
        assert shown(tiny) == ("computed", 0)
        before = state(tiny.root / "site")
        tiny.kernelyard(*PUBLISH)
        assert state(tiny.root / "site") == before

        marker.touch()
        tiny.failure(*smoke, code=1)
        assert "it fails on" in tiny.kernelyard(*PUBLISH).stdout
        assert shown(tiny) == ("computed", 1)
        assert ">failed<" in (tiny.root / "site/index.html").read_text()
    tiny.kernelyard("verify", "site")


def test_published_conda_packages_are_tested_too(gk_release, tmp_path):
    where = ("--index", gk_release.site, "--dist", tmp_path)
    said = kernelyard("smoke", "gk-cpu", "--format", "conda", *where, cwd=CHECKOUT).stdout
    assert "conda/linux-64/kernelyard-libgk" in said
    assert "has no file of" in kernelyard("smoke", "qmm", *where, cwd=CHECKOUT, code=2).stderr


def breakable(tiny, marker):
    """Its smoke test fails while `marker` exists."""
    check = f"import os\nassert not os.path.exists({str(marker)!r})\nimport kernelyard"
    tiny.edit(TEST, "import kernelyard", check)


def test_an_older_pass_that_is_copied_in_last_clears_no_failure(built_tiny, tmp_path):
    tiny = built_tiny
    breakable(tiny, tmp_path / "broken")
    tiny.kernelyard("smoke", "tiny")
    older = shutil.copytree(tiny.dist / "receipts", tmp_path / "older")
    (tmp_path / "broken").touch()
    tiny.failure("smoke", "tiny", code=1)
    shutil.copytree(older, tiny.dist / "receipts", dirs_exist_ok=True)
    assert "its smoke tests failed" in tiny.failure(*PUBLISH, code=1)


def test_a_failure_counts_though_the_tests_were_edited_after_it(built_tiny, tmp_path):
    tiny = built_tiny
    breakable(tiny, tmp_path / "broken")
    smoke(tiny)
    tiny.kernelyard(*PUBLISH)
    shutil.rmtree(tiny.dist)
    (tmp_path / "broken").touch()
    tiny.failure("smoke", "tiny", "--index", "site", code=1)
    tiny.edit(TEST, "def test", "# A comment.\ndef test")
    assert "is not a site" in tiny.failure("publish", "--to", "stie", code=2)
    assert not (tiny.root / "stie").exists()
    tiny.kernelyard(*PUBLISH)
    assert shown(tiny) == ("computed", 1)
