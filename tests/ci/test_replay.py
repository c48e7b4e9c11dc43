"""A repository of recipes calls our workflows: a tag with a failure, two more tags and a yank."""

import json
import shutil

import pytest

from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.files import sha256_file
from kernelyard.plumbing.markdown import plain
from kernelyard.toolchain.tools import tools
from tests.ci.hub import hosted
from tests.ci.kinds import EveryKind, vendors_image
from tests.ci.support import commit
from tests.publish.support import answer, install
from tests.publish.uploads import LOGIN, empty_index, pypiserver
from tests.support.commands import CHECKOUT, kernelyard, run

CELLS = {
    f"tiny-{name}.linux-{'aarch64' if name == 'cross' else 'x86_64'}"
    for name in ("cpu", "cross", "cuda", "vulkan", "vendor", "theirs")
}
BROKEN, SITE = "tiny-theirs.linux-x86_64", "Publish the site"


@pytest.fixture(scope="module")
def hub(container, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    tiny = EveryKind.create(folder / "remote")
    index = tiny.add_upstreams_wheel(folder / "index")
    shutil.copytree(CHECKOUT / "cmake", tiny.root / "cmake")
    tiny.kernelyard("render")
    env = vendors_image(container, tmp_path_factory.mktemp("image"))
    with hosted(folder, tiny, env | {"PIP_EXTRA_INDEX_URL": index.as_uri()}) as hub:
        yield hub


@pytest.fixture(scope="module")
def first(hub):
    tag = hub.run("first", env={"KERNELYARD_SMOKE_BROKEN": "tiny-theirs"})
    tag.served = hub.served()
    return tag


@pytest.fixture(scope="module")
def second(hub, first):
    """With a newer tool's linker flags."""
    hub.tiny.edit("cmake/KernelyardToolchain.cmake", '--gc-sections"', '--gc-sections,-z,now"')
    commit(hub.tiny.root)
    return hub.run("second")


def test_a_tag_releases_every_kind_of_cell_but_the_one_that_fails(first):
    assert first.built == CELLS
    assert first.failed == {f"Test {BROKEN}", SITE}
    assert first.jobs["Test tiny-cross.linux-aarch64"] == ["ubuntu-24.04-arm"]
    shown = [("tiny-cpu", "computed", "real"), ("tiny-cross", "computed", "emulated")]
    shown += [(f"tiny-{name}", "loaded", "real") for name in ("cuda", "vendor", "vulkan")]
    assert first.served == sorted(shown * 2)


def test_a_failure_is_red_and_shows_its_cause_and_its_logs(first):
    assert not first.is_green
    assert "it is broken" in first.said(f"Test {BROKEN}")
    assert f"logs-hosted-{BROKEN}-1" in [inputs.get("name") for _, inputs, _ in first.recorded]
    summary = first.said(SITE, "summary")
    assert "its smoke tests failed" in summary
    assert f"| {plain(BROKEN)} |" in summary


def test_vulkan_computes_on_lavapipe_and_the_vendors_cell_loads_in_its_image(first):
    assert first.said("Test tiny-vulkan.linux-x86_64").count("computed (emulated)") == 2
    stored = first.folder.glob("artifacts/receipts-hosted-tiny-vendor*/*/receipts/*.json")
    images = [json.loads(each.read_bytes())["host"]["image"] for each in stored]
    assert images == ["localhost/kernelyard-test-vendor:1"] * 2


def test_what_was_added_is_attested_and_its_locks_are_kept(first):
    deployed = first.folder / "artifacts/pages-1"
    assert not [*deployed.rglob("*x86_64.whl"), *deployed.glob("conda/linux-64/*.conda")]
    ((_, inputs, work),) = (each for each in first.recorded if each[0].startswith("attest"))
    attested = set((work / inputs["subject-checksums"]).read_text().split()[::2])
    entries = json.loads((deployed / "catalogue.json").read_bytes())["entries"]
    assert attested == {each["sha256"] for each in entries}
    assert attested >= {sha256_file(each) for each in deployed.rglob("*.whl")}
    kept = (deployed / "locks/tiny-cuda.linux-x86_64-1.2.lock").read_text()
    assert "cuda-nvcc" in kept
    assert "rattler-build" in kept


def test_the_next_tag_builds_only_what_the_site_lacks(hub, second, tmp_path):
    assert (second.built, second.is_green) == ({BROKEN}, True)
    for installer, extra in (("pip", "cpu"), ("uv", "theirs")):
        wanted = f"kernelyard-tiny[{extra}]"
        install(installer, f"{hub.url}/pages/simple", wanted, tmp_path / installer)
        assert answer(tmp_path / installer) == 42
    plan = hub.tiny.kernelyard("matrix", "--json", "--site", f"{hub.url}/pages").stdout
    assert not any(json.loads(plan).values())


def test_stock_conda_installs_from_release_assets(hub, second, tmp_path):
    conda, env = tools(Cache.default()) / "bin/conda", tmp_path / "env"
    settings = {"HOME": tmp_path, "CONDA_PKGS_DIRS": tmp_path / "pkgs", "CONDA_EXE": conda}
    (env / "conda-meta").mkdir(parents=True)
    (env / "conda-meta/history").touch()
    wanted = ("tiny", "--target", "cpu", "--index", f"{hub.url}/pages", "--python", env)
    kernelyard("install", *wanted, "--installer", "conda", env=settings)
    ask = "import kernelyard_tiny; print(kernelyard_tiny.load().cdll.tiny_answer())"
    assert run(env / "bin/python", "-c", ask).stdout == "42\n"


def test_a_pull_request_says_what_needs_a_new_number(hub, second, tmp_path):
    tiny = EveryKind(shutil.copytree(hub.tiny.root, tmp_path / "branch"))
    tiny.edit(tiny.recipe, '["sm_80"]', '["sm_80"]\ndefines = { MORE = 1 }')
    site = ("--site", hub.folder / "pages")
    said = tiny.kernelyard("matrix", *site, env={"GITHUB_ACTIONS": "true"}).stderr
    (line,) = said.splitlines()
    assert line.startswith("::warning title=Needs a new number::tiny-cuda.linux-x86_64: ")
    assert "`build-number`" in line
    assert "`build-number`" in tiny.failure("matrix", *site, "--check", code=1)


def test_a_new_front_compiles_nothing_and_the_index_gets_the_sites_wheels(hub, second, tmp_path):
    hub.tiny.edit("wheels/tiny/front/kernelyard_tiny/__init__.py", "load =", "new = load =")
    hub.tiny.kernelyard("render")
    commit(hub.tiny.root)
    login = {name.replace("TWINE", "INDEX"): value for name, value in LOGIN.items()}
    with pypiserver(empty_index(tmp_path)) as url:
        third = hub.run("third", vars={"INDEX_UPLOAD_URL": url}, secrets=login)
        assert (third.built, third.is_green) == ({"tiny-cpu.linux-x86_64"}, True)
        assert "Build tiny-cpu (" not in third.said("Build tiny-cpu.linux-x86_64")
        for name, index in (("site", f"{hub.url}/pages/simple"), ("index", f"{url}simple")):
            install("pip", index, "kernelyard-tiny[cpu]", tmp_path / name)
            assert "new =" in (tmp_path / name / "kernelyard_tiny/__init__.py").read_text()


def test_a_yank_changes_what_pages_serves_though_main_has_not_moved(hub, second, tmp_path):
    wanted = {"name": "tiny", "version": "1.2", "reason": "-$(echo) `it`"}
    assert hub.run("yank", "yank", wanted).is_green
    page = hub.folder / "pages/simple/kernelyard-tiny/index.html"
    assert 'yanked="-$(echo) `it`"' in page.read_text()
    install("uv", f"{hub.url}/pages/simple", "kernelyard-tiny", tmp_path, code=1)
