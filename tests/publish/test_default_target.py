"""A front's plain name installs its default target, wherever that is published."""

import venv

from tests.publish.support import PUBLISH, add_target, answer, install
from tests.support.commands import run

EXPLAIN = "import kernelyard_tiny; print(kernelyard_tiny.library.explain())"


def test_the_plain_name_follows_what_the_site_has(tiny, tmp_path):
    tiny.edit(tiny.recipe, "summary", 'default-target = "cpu"\nsummary')
    add_target(tiny, "other")
    index, count = (tiny.root / "site/simple").as_uri(), iter(range(9))

    def targets(requirement, installer="uv"):
        folder = tmp_path / str(next(count))
        came = {name.split("-")[0] for name in install(installer, index, requirement, folder)}
        assert answer(folder) == 42
        return {name.rpartition("_")[2] for name in came} - {"tiny", "runtime"}

    # Its smoke run has a fresh environment, for which pip must not look for the default target.
    tiny.build_wheel()
    tiny.kernelyard("smoke", "tiny-other")
    kept = tiny.wheel().rename(tmp_path / tiny.wheel().name)
    tiny.kernelyard(*PUBLISH)
    assert targets("kernelyard-tiny[other]") == {"other"}

    kept.rename(tiny.dist / kept.name)
    tiny.kernelyard("smoke", "tiny-cpu")
    tiny.kernelyard(*PUBLISH)
    assert targets("kernelyard-tiny", "pip") == targets("kernelyard-tiny") == {"cpu"}
    assert targets("kernelyard-tiny[other]") == {"cpu", "other"}
    tiny.kernelyard("verify", "site")

    tiny.kernelyard("yank", "tiny-cpu", "1.2", "--to", "site")
    venv.create(tmp_path / "env", symlinks=True)
    tiny.kernelyard("install", "tiny[other]", "--index", "site", "--python", tmp_path / "env")
    assert "tiny-other: chosen" in run(tmp_path / "env/bin/python", "-c", EXPLAIN).stdout
    assert "1 added" in tiny.kernelyard(*PUBLISH).stdout
    assert targets("kernelyard-tiny[other]==1.2.post2") == {"other"}


def test_only_a_cpu_target_can_be_the_default(tiny):
    tiny.edit(tiny.recipe, "summary", 'default-target = "gpu"\nsummary')
    assert "should name a CPU target: cpu" in tiny.failure("list", code=2)
