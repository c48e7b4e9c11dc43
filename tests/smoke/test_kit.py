"""A kit, run by a Python that has no pip, no kernelyard and no network."""

import json
import shutil
import sys

import pytest

from kernelyard.model.receipt import receipts_in
from tests.support.commands import run
from tests.support.index import make_wheel, write_index
from tests.support.tiny import Tiny

USES_SIX = """
def test_dependency():
    import six
    from importlib import metadata
    assert metadata.version("kernelyard-test-only") == "1.0"
"""
# Nothing listens on this port, so any download would fail.
OFFLINE = dict.fromkeys(("http_proxy", "https_proxy", "PIP_INDEX_URL"), "http://127.0.0.1:9")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    tiny = Tiny.create(tmp_path_factory.mktemp("tiny"))
    # Only the recipe's own index has this one.
    make_wheel(extra := tmp_path_factory.mktemp("index"), "kernelyard-test-only", "1.0")
    write_index(extra)
    needs = 'smoke-requires = ["six"]\ndevice-requires = ["kernelyard-test-only"]'
    tiny.edit(tiny.recipe, "[build]", f'[build]\n{needs}\ndevice-index = "{extra.as_uri()}/simple"')
    (tiny.root / "wheels/tiny/smoke/test_six.py").write_text(USES_SIX)
    tiny.build_wheel()
    tiny.kernelyard("smoke", "tiny", "--kit", "whole")
    tiny.kernelyard("smoke", "tiny", "--kit", "small", "--without", "Si*")
    return tiny


@pytest.fixture
def node(made, tmp_path):
    """Runs a copy of a kit."""
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "python")

    def on_node(*arguments, kit="whole", code=0):
        if not (tmp_path / "my kit").exists():
            shutil.copytree(made.root / kit, tmp_path / "my kit")
        command = (tmp_path / "python/bin/python", "my kit/run.py", *arguments)
        result = run(*command, cwd=tmp_path, env=OFFLINE | {"PYTHONPATH": None}, code=code)
        assert "Traceback" not in result.stderr
        return result

    return on_node


def test_its_receipt_is_the_one_that_smoke_writes_and_the_gate_takes_it(made, node, tmp_path):
    assert not receipts_in(made.dist)
    assert "computed (real), selected" in node().stdout
    (theirs,) = receipts_in(tmp_path / "my kit")

    tiny = Tiny(shutil.copytree(made.root, tmp_path / "recipes"))
    tiny.failure("publish", "--to", "site", code=1)
    shutil.copytree(tmp_path / "my kit/receipts", tiny.dist / "receipts")
    tiny.kernelyard("publish", "--to", "site")

    shutil.rmtree(tiny.dist / "receipts")
    tiny.kernelyard("smoke", "tiny", "--format", "wheel")
    (ours,) = receipts_in(tiny.dist)
    assert theirs.model_dump(exclude={"created"}) == ours.model_dump(exclude={"created"})


def test_what_is_left_out_comes_from_the_node(made, node, tmp_path):
    assert not list(made.root.glob("small/wheels/six-*"))
    assert "made without six" in node(kit="small", code=2).stderr
    (six,) = made.root.glob("whole/wheels/six-*")
    run(sys.executable, "-m", "pip", "--python", tmp_path / "python/bin/python", "install", six)
    node("--receipts", tmp_path / "elsewhere/receipts")
    (receipt,) = receipts_in(tmp_path / "elsewhere")
    assert (receipt.passed, receipt.fresh, receipt.tests["passed"]) == (True, False, 2)


def test_with_no_compiled_module_it_is_for_any_python(made):
    theirs = [each.name for each in made.root.glob("whole/wheels/*") if "tiny_cpu" not in each.name]
    assert len(theirs) > 5
    assert all(name.endswith("py3-none-any.whl") for name in theirs)


def test_a_failure_has_a_receipt_and_a_log(made, node, tmp_path):
    kit = shutil.copytree(made.root / "whole", tmp_path / "my kit")
    (kit / "tests/tiny/test_wrong.py").write_text("def test_wrong(): assert 6 * 9 == 42")
    assert "tiny-cpu failed" in node(code=1).stderr
    assert [each.passed for each in receipts_in(kit)] == [False]
    assert "6 * 9" in next(kit.glob("receipts/*.log")).read_text()


def test_a_wheel_that_changed_on_the_way_is_refused(made, node, tmp_path):
    kit = shutil.copytree(made.root / "whole", tmp_path / "my kit")
    with next(kit.glob("wheels/kernelyard_tiny_cpu-*")).open("ab") as wheel:
        wheel.write(b"\0")
    assert "has changed since the kit was made" in node(code=2).stderr


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("wheels", {"3.99": ["numpy-2-cp399-cp399-linux_x86_64.whl"]}, "for Python 3.99"),
        ("receipt", {"platform": "macos-arm64"}, "is for macos-arm64"),
    ],
)
def test_another_kind_of_node_is_told_so(made, node, tmp_path, key, value, said):
    kit = shutil.copytree(made.root / "whole", tmp_path / "my kit")
    plan = json.loads((kit / "kit.json").read_bytes())
    (only,) = plan["runs"]
    only[key] = value if key == "wheels" else only[key] | value
    (kit / "kit.json").write_text(json.dumps(plan))
    assert said in node(code=2).stderr
    assert "It has tiny-cpu" in node("tiny-gpu", code=2).stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--kit", "recipes"], "holds other files"),
        (["--kit", "new", "--format", "conda"], "a kit tests wheels"),
        (["--kit", "new", "--without", "jax"], "matches no dependency"),
        (["--without", "six"], "Add --kit"),
    ],
)
def test_a_wrong_call_is_refused(made, arguments, said):
    assert said in made.failure("smoke", "tiny", *arguments, code=2)
    assert not (made.root / "new").exists()
