import json
import re
import shutil
import subprocess
import sys
import tarfile

import pytest

from kernelyard.plumbing import files
from kernelyard.plumbing.cache import Cache
from kernelyard.toolchain.tools import tools
from tests.publish.support import (
    CPU_WHEEL,
    PUBLISH,
    answer,
    conda_install,
    install,
    listed,
    rebuild,
    state,
)
from tests.support.commands import CHECKOUT, KERNELYARD, kernelyard, run
from tests.support.index import make_wheel, only_index, write_index
from tests.support.server import serve

# A site changes only when a file is renamed into it. So a copy taken before each rename is what a
# kill at that point would leave.
SNAPSHOTS = """
import itertools, os, shutil, sys
from kernelyard.cli import main

site, count = os.path.abspath("site"), itertools.count()

def watch(event, arguments):
    if event == "os.rename" and str(arguments[1]).startswith(site):
        shutil.copytree(site, f"killed/{next(count):03}")

sys.addaudithook(watch)
sys.exit(main())
"""

READS = """
import sys
from kernelyard.cli import main

sys.addaudithook(lambda event, said: event == "open" and print("opened", said[0]))
sys.exit(main())
"""


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_wheels_install_over_http_and_a_yanked_one_only_when_pinned(upgraded, tmp_path, installer):
    upgraded.kernelyard(*PUBLISH)
    upgraded.kernelyard("yank", "tiny", "1.3", "--to", "site", "--reason", 'It "drifts" & <sinks>')
    assert "0 added" in upgraded.kernelyard(*PUBLISH).stdout
    with serve(upgraded.root) as url:
        index = f"{url}/site/simple"
        came = install(installer, index, "kernelyard-tiny[cpu]", tmp_path / "a")
        assert {"kernelyard_tiny-1.2", "kernelyard_tiny_cpu-1.2"} < came
        assert answer(tmp_path / "a") == 42
        assert install(installer, index, "kernelyard-tiny-cpu==1.3", tmp_path / "b")
        upgraded.kernelyard("yank", "tiny", "1.3", "--to", "site", "--undo")
        came = install(installer, index, "kernelyard-tiny[cpu]", tmp_path / "c")
        assert "kernelyard_tiny_cpu-1.3" in came


def test_the_json_api(upgraded):
    upgraded.kernelyard(*PUBLISH)
    upgraded.kernelyard("yank", "tiny-cpu", "1.2", "--to", "site", "--reason", "Wrong")
    simple = upgraded.root / "site/simple"
    projects = json.loads((simple / "index.json").read_bytes())["projects"]
    assert {"name": "kernelyard-tiny-cpu"} in projects
    page = json.loads((simple / "kernelyard-tiny-cpu/index.json").read_bytes())
    assert page["versions"] == ["1.2", "1.3"]
    assert [each["yanked"] for each in page["files"]] == ["Wrong", False]
    assert page["files"][1]["size"] == upgraded.wheel().stat().st_size
    assert page["files"][1]["requires-python"] == ">=3.10"
    assert "yanked=" not in (simple / "kernelyard-tiny/index.html").read_text()


@pytest.mark.parametrize("program", [pytest.param("conda", marks=pytest.mark.slow), "micromamba"])
def test_conda_packages_install_over_http_with_binaries_as_assets(gk_release, tmp_path, program):
    with serve(tmp_path) as pages, serve(tmp_path / "releases") as assets:
        where = ("--to", tmp_path / "site", "--assets-url", f"{assets}/o/r/releases/download")
        kernelyard("publish", "--dist", gk_release.dist, *where, cwd=CHECKOUT)
        (tmp_path / "releases/o/r/releases").mkdir(parents=True)
        (tmp_path / "site/assets").rename(tmp_path / "releases/o/r/releases/download")
        prefix = conda_install(program, f"{pages}/site/conda", tmp_path, "kernelyard-gk")
    assert str(prefix / "lib") in run(prefix / "bin/python", "-m", "kernelyard_gk").stdout


def test_the_channel_is_what_conda_index_makes_and_a_yank_leaves_it(gk_release, tmp_path):
    site = shutil.copytree(gk_release.site, tmp_path / "site")
    stock = shutil.copytree(gk_release.dist / "conda", tmp_path / "stock")
    run(tools(Cache.default()) / "bin/python", "-m", "conda_index", "--threads=1", stock)
    for subdir in ("linux-64", "noarch"):
        ours, theirs = (
            json.loads((channel / subdir / "repodata.json").read_bytes())
            for channel in (site / "conda", stock)
        )
        for record in (*ours["packages.conda"].values(), *theirs["packages.conda"].values()):
            record.pop("indexed_timestamp", None)
        assert ours == theirs
    version = next(stock.glob("linux-64/*.conda")).name.split("-")[-2]
    kernelyard("yank", "gk", version, "--to", site)
    assert [name for name in listed(site) if name.endswith(".conda") and "gk" in name] == []
    assert list(site.glob("conda/linux-64/*.conda"))


def test_publishing_again_changes_nothing(upgraded):
    upgraded.kernelyard(*PUBLISH, "--checksums", "added")
    added = dict(line.split()[::-1] for line in (upgraded.root / "added").read_text().splitlines())
    assert len(added) == 2
    assert added[upgraded.wheel().name] == files.sha256_file(upgraded.wheel())
    before = state(upgraded.root / "site")
    upgraded.kernelyard(*PUBLISH, "--checksums", "added")
    assert state(upgraded.root / "site") == before
    assert not (upgraded.root / "added").exists()


def test_publishing_reads_no_other_package_than_the_one_that_it_succeeds(upgraded, gk_release):
    kernelyard(*PUBLISH, "--dist", gk_release.dist, "--repo", CHECKOUT, cwd=upgraded.root)
    said = run(sys.executable, "-c", READS, *PUBLISH, cwd=upgraded.root).stdout.splitlines()
    packages = [line for line in said if line.endswith((".whl", ".conda")) and "opened" in line]
    assert any("/dist/" in line for line in packages)
    others = {line.rpartition("/")[2] for line in packages if "/site/" in line}
    # The runtime is offered again, and is "already published" only if the site's copy is whole.
    assert others <= {CPU_WHEEL.format("1.2"), next(upgraded.dist.glob("*runtime*")).name}


def places(site):
    """An entry's name has the digest of its content, which has its time."""
    return sorted(re.sub(r"^(record/\d+).*", r"\1", str(place)) for place in state(site))


@pytest.mark.parametrize("release", ["tiny", "gk"])
def test_a_kill_at_any_point_leaves_the_site_whole(upgraded, gk_release, tmp_path, release):
    site = upgraded.root / "site"
    source = ("--dist", gk_release.dist, "--repo", CHECKOUT) if release == "gk" else ()
    earlier = listed(site)
    run(sys.executable, "-c", SNAPSHOTS, *PUBLISH, *source, cwd=upgraded.root)
    new = listed(site) - earlier
    fronts = {name for name in new if name.replace("_", "-").startswith(f"kernelyard-{release}-")}
    fronts = {name for name in fronts if name.endswith(("any.whl", "py_0.conda", "py_1.conda"))}
    snapshots = sorted((upgraded.root / "killed").iterdir())
    assert len(snapshots) > 10
    assert fronts
    for snapshot in snapshots:
        names = listed(snapshot)
        assert earlier <= names
        for front in fronts & names:
            assert {name for name in new - fronts if name[-4:] == front[-4:]} <= names
    for snapshot in (snapshots[3], snapshots[-3]):
        install("uv", (snapshot / "simple").as_uri(), "kernelyard-tiny[cpu]", tmp_path / "env")
        assert answer(tmp_path / "env") == 42
        upgraded.kernelyard("publish", "--to", snapshot, *source)
        assert places(snapshot) == places(site)
        assert listed(snapshot) == listed(site)


def test_runs_at_once_lose_nothing(upgraded, gk_release):
    gk = ("--dist", gk_release.dist, "--repo", CHECKOUT)
    running = [
        subprocess.Popen([*KERNELYARD, *PUBLISH, *source], cwd=upgraded.root)
        for source in ((), (), gk)
    ]
    assert [process.wait(300) for process in running] == [0, 0, 0]
    names = listed(upgraded.root / "site")
    assert {CPU_WHEEL.format("1.2"), CPU_WHEEL.format("1.3"), *listed(gk_release.site)} <= names
    entries = json.loads((upgraded.root / "site/catalogue.json").read_bytes())["entries"]
    assert len(entries) == len(names)


def test_the_site_keeps_each_releases_source(upgraded):
    upgraded.kernelyard(*PUBLISH)
    old, new = sorted(upgraded.root.glob("site/sources/*"))
    for archive in (old, new):
        with tarfile.open(archive) as tar:
            tar.extractall(upgraded.root / "kept", filter="data")
    old, new = map(files.read_tree, sorted((upgraded.root / "kept").iterdir()))
    assert new == files.read_tree(upgraded.root / "upstream")
    assert b"tiny_new" not in old["tiny.c"]


@pytest.mark.parametrize(
    ("ledger", "message"),
    [
        (None, "would overwrite it"),
        ("{", "catalogue.json: "),
        ("[" * 100_000, "catalogue.json: "),
        ('{"format": 2}', "Upgrade kernelyard"),
    ],
    ids=["missing", "cut", "deep", "newer"],
)
def test_a_site_whose_record_and_ledger_are_lost_is_left_alone(upgraded, ledger, message):
    shutil.rmtree(upgraded.root / "site/record")
    path = upgraded.root / "site/catalogue.json"
    path.unlink() if ledger is None else path.write_text(ledger)
    before = state(path.parent)
    assert message in upgraded.failure(*PUBLISH, code=2)
    assert state(path.parent) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("yank", "tinny", "1.2", "--to", "site"), "did you mean `tiny`"),
        (("yank", "tiny", "9", "--to", "site"), "It has 1.2."),
        (("yank", "tiny", "latest", "--to", "site"), "not a version"),
        (("yank", "tiny", "1.2", "--to", "dist"), "is not a site"),
        (("publish", "--to", "upstream/LICENSE"), "is not a folder"),
        ((*PUBLISH, "--assets-url", "http://127.0.0.1/a"), "from its own folder"),
        (("deploy", "site"), "not a git checkout"),
    ],
)
def test_a_wrong_call_is_explained(upgraded, arguments, message):
    assert message in upgraded.failure(*arguments, code=2)


def test_a_placeholder_on_another_index_does_not_win_over_a_release_candidate(built_tiny, tmp_path):
    rebuild(built_tiny, "2.0rc1")
    built_tiny.kernelyard(*PUBLISH)
    pinned, *_ = re.findall(
        r"kernelyard-tiny\[cpu\]==[\w.]+", (built_tiny.root / "site/index.html").read_text()
    )
    guide = (CHECKOUT / "docs/releasing.md").read_text()
    (advised,) = re.findall(r"placeholder the version `(.*?)`", guide)
    for number, (version, wanted) in enumerate(
        [("0.0.1", pinned), (advised, "kernelyard-tiny[cpu]")]
    ):
        make_wheel(tmp_path / version, "kernelyard-tiny", version)
        others = write_index(tmp_path / version).as_uri()
        command = (
            sys.executable,
            "-m",
            "pip",
            "install",
            "--target",
            tmp_path / str(number),
            wanted,
        )
        run(
            *command,
            "--extra-index-url",
            (built_tiny.root / "site/simple").as_uri(),
            env=only_index(others),
        )
        assert answer(tmp_path / str(number)) == 42
