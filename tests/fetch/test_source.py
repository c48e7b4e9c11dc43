import io
import shutil
import tarfile

import pytest

from kernelyard.errors import KernelyardError
from kernelyard.fetch.source import fetch_source
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.files import read_tree, sha256_file, write
from tests.support.git import commit_all, git
from tests.support.server import dead_url, serve

LOCAL = 'path = "../../upstream"'


def fetched(tiny):
    library = tiny.library
    return read_tree(fetch_source(Cache.default(), library, library.recipe.source))


@pytest.fixture
def index(tiny, tmp_path, monkeypatch):
    """A package index that holds tiny's sdist; yields the sdist's URL and digest."""
    folder = tmp_path / "served/simple/tiny"
    folder.mkdir(parents=True)
    with tarfile.open(folder / "tiny-1.2.tar.gz", "w:gz") as tar:
        tar.add(tiny.root / "upstream", "tiny-1.2")
    sha256 = sha256_file(folder / "tiny-1.2.tar.gz")
    (folder / "index.html").write_text(f'<a href="tiny-1.2.tar.gz#sha256={sha256}">sdist</a>')
    with serve(tmp_path / "served") as url:
        monkeypatch.setenv("PIP_INDEX_URL", f"{url}/simple")
        yield f"{url}/simple/tiny/tiny-1.2.tar.gz", sha256


def test_an_sdist_comes_from_the_configured_index(tiny, index):
    tiny.edit(tiny.recipe, LOCAL, f'pypi = "tiny"\nsha256 = "{index[1]}"')
    assert fetched(tiny) == read_tree(tiny.root / "upstream")


def test_include_keeps_only_its_parts(tiny, index):
    url, sha256 = index
    tiny.edit(tiny.recipe, LOCAL, f'url = "{url}"\nsha256 = "{sha256}"\ninclude = ["tiny.c"]')
    assert list(fetched(tiny)) == ["tiny.c"]


@pytest.mark.parametrize("kind", ["pypi", "url"])
def test_a_wrong_hash_shows_both_digests(tiny, index, kind):
    url, sha256 = index
    named = url if kind == "url" else "tiny"
    tiny.edit(tiny.recipe, LOCAL, f'{kind} = "{named}"\nsha256 = "{"0" * 64}"')
    message = tiny.failure("fetch", "tiny", code=1)
    assert sha256 in message
    assert "0" * 64 in message


def test_an_unreachable_index_is_named_without_its_password(tiny):
    tiny.edit(tiny.recipe, LOCAL, f'pypi = "tiny"\nsha256 = "{"0" * 64}"')
    with dead_url() as url:
        env = {"PIP_INDEX_URL": url.replace("//", "//me:hunter2@")}
        message = tiny.failure("fetch", "tiny", code=1, env=env)
    assert "cannot reach the index" in message
    assert "hunter2" not in message


def test_a_git_source_is_the_pinned_commit(tiny):
    upstream = tiny.root / "upstream"
    pinned, commit = read_tree(upstream), commit_all(upstream)
    tiny.edit("upstream/tiny.c", "ANSWER", "0")
    commit_all(upstream)
    tiny.edit(tiny.recipe, LOCAL, f'git = "{upstream.as_uri()}"\ncommit = "{commit}"')
    assert fetched(tiny) == pinned


def test_a_git_source_brings_the_submodules_that_it_includes(tiny):
    upstream = tiny.root / "upstream"
    commit_all(upstream)
    for name in ("needed", "unused"):
        write(tiny.root / name / "part.h", b"pinned")
        commit_all(tiny.root / name)
        add = ("submodule", "add", f"../{name}", f"third party/{name}")
        git(upstream, "-c", "protocol.file.allow=always", *add)
    pin = f'git = "{upstream.as_uri()}"\ncommit = "{commit_all(upstream)}"'
    write(tiny.root / "needed/part.h", b"later")
    commit_all(tiny.root / "needed")
    shutil.rmtree(tiny.root / "unused")

    narrowed = 'include = ["third party/needed/part.h"]'
    tiny.edit(tiny.recipe, LOCAL, f"{pin}\n{narrowed}")
    assert fetched(tiny) == {"third party/needed/part.h": b"pinned"}
    tiny.edit(tiny.recipe, narrowed, "")
    assert "unused" in tiny.failure("fetch", "tiny", code=1)


def test_a_patch_is_applied_or_refused(tiny):
    patch = tiny.recipe.with_name("a.patch")
    (tiny.root / "upstream/note").write_text("old\n")
    patch.write_text("--- a/note\n+++ b/note\n@@ -1 +1 @@\n-old\n+new\n")
    tiny.edit(tiny.recipe, LOCAL, f'{LOCAL}\npatches = ["a.patch"]')
    assert fetched(tiny)["note"] == b"new\n"
    tiny.edit(patch, "-old", "-other")
    assert "Bring a.patch up to date" in tiny.failure("fetch", "tiny", code=1)


def test_an_archive_cannot_write_outside_its_folder(tiny, tmp_path):
    archive = tmp_path / "escape.tar"
    with tarfile.open(archive, "w") as tar:
        tar.addfile(tarfile.TarInfo("../escaped"), io.BytesIO())
    tiny.edit(tiny.recipe, LOCAL, f'url = "{archive.as_uri()}"\nsha256 = "{sha256_file(archive)}"')
    with pytest.raises(KernelyardError, match="outside the destination"):
        fetched(tiny)


def test_a_local_source_is_only_what_it_includes(tiny):
    tiny.edit(tiny.recipe, 'path = "../../upstream"', 'path = "../.."\ninclude = ["upstream"]')
    library = tiny.library
    before = fetch_source(Cache.default(), library, library.recipe.source)
    (tiny.root / "dist").symlink_to("nowhere")
    (tiny.root / "notes").write_text("new")
    assert fetch_source(Cache.default(), library, library.recipe.source) == before
    tiny.edit("upstream/tiny.c", "helper", "other")
    assert fetch_source(Cache.default(), library, library.recipe.source) != before
