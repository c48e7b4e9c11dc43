"""Nothing private is published or printed."""

import io
import tarfile
import zipfile

import pytest

from kernelyard.model.artifact import Artifact
from kernelyard.plumbing import files
from kernelyard.plumbing.cache import Cache
from tests.support.environments import OUR_PATH, make_venv
from tests.support.git import commit_all, git
from tests.support.index import make_archive
from tests.support.server import serve

SECRET = "s3cr3t-planted"
RELEASE = ("release", "tiny-ops", "--format", "wheel", "--to", "site")


def contents(path):
    """A file's bytes or, for an archive, those of its members."""
    if path.suffix in (".whl", ".conda"):
        return list(Artifact(path).members(bool).values())
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            return [archive.read(name) for name in archive.namelist()]
    if path.name.endswith(".tar.gz"):
        with tarfile.open(path) as tar:
            return [(tar.extractfile(member) or io.BytesIO()).read() for member in tar]
    return [path.read_bytes()]


def holding_the_secret(*folders):
    paths = (path for folder in folders for path in files.walk(folder))
    return [path for path in paths if any(SECRET.encode() in data for data in contents(path))]


def archived(project):
    (path,) = project.site.glob("sources/*")
    with tarfile.open(path) as tar:
        return {name.partition("/")[2] for name in tar.getnames()}


def publish_source(project, more=""):
    project.edit(project.recipe, "[source]", f"[source]\npublish = true\n{more}")


@pytest.fixture
def careless(tiny_project, tmp_path):
    """A committed project, and then what its maintainer keeps in the folder."""
    (tmp_path / "key").write_text(SECRET)
    (tiny_project.root / "deploy-key").symlink_to(tmp_path / "key")
    commit_all(tiny_project.root)
    tiny_project.write({".env": f"A={SECRET}", ".pypirc": SECRET, "tests/notes.txt": SECRET})
    return tiny_project


def test_by_default_no_source_is_published(careless):
    careless.kernelyard(*RELEASE)
    assert not (careless.site / "sources").exists()
    assert holding_the_secret(careless.site, careless.dist) == []


def test_a_source_is_published_only_once_git_or_include_vouches_for_each_file(careless):
    project = careless
    publish_source(project, 'include = [".", "tests"]')
    message = project.failure(*RELEASE, code=1)
    named = [line.strip() for line in message.partition("\nfix")[0].splitlines()[1:]]
    assert named == [".env", ".pypirc", "deploy-key", "tests/notes.txt"]
    assert not project.dist.exists()
    project.build_wheel()
    project.kernelyard("smoke", "tiny-ops", "--format", "wheel")
    assert ".pypirc" in project.failure("publish", "--to", "site", code=1)
    assert holding_the_secret(project.site) == []

    project.edit(".gitignore", "/dist/", "/dist/\n.env\n.pypirc")
    git(project.root, "rm", "deploy-key")
    project.write({"tests/notes.txt": "For everyone"})
    project.edit(project.recipe, '"tests"', '"tests/notes.txt"')
    project.kernelyard(*RELEASE)
    assert {"answer.c", "tests/notes.txt", ".gitignore"} <= archived(project)
    assert holding_the_secret(project.site) == []


def test_outside_git_what_gitignore_matches_is_private(tiny_project, tmp_path):
    project = tiny_project
    (tmp_path / "key").write_text(SECRET)
    (project.root / "key").symlink_to(tmp_path / "key")
    project.write({".gitignore": "local/\n", "local/a.json": SECRET, ".netrc": SECRET})
    publish_source(project)
    assert "\n  .netrc\n  key\n  local/a.json\nfix" in project.failure(*RELEASE, code=1)


def test_a_package_that_has_packed_an_untracked_file_is_refused(tiny_project):
    commit_all(tiny_project.root)
    tiny_project.write({"tinyops/settings.py": f"KEY = '{SECRET}'"})
    assert "private files: tinyops/settings.py" in tiny_project.failure(*RELEASE, code=1)
    assert holding_the_secret(tiny_project.site) == []


def test_new_names_no_private_file_in_include(tmp_path, tiny):
    upstream = tiny.root / "upstream"
    tiny.edit("upstream/CMakeLists.txt", "add_library", "project(own C)\nadd_library")
    files.write(upstream / ".gitignore", b"token.txt\n")
    commit_all(upstream)
    files.write_tree(upstream, {"token.txt": SECRET.encode(), "notes.txt": SECRET.encode()})
    new = ("new", "own", "--path", upstream, "--repo", upstream, "--version", "1")
    assert "git does not track them: notes.txt" in tiny.kernelyard(*new).stderr
    recipe = (upstream / "recipes/own/package.toml").read_text()
    assert 'include = ["CMakeLists.txt", "LICENSE", "tiny.c"]' in recipe


def test_a_requirement_with_a_login_is_refused(tiny):
    requirement = f"extra @ https://me:{SECRET}@example.org/extra-1-py3-none-any.whl"
    tiny.edit(tiny.recipe, "[build]", f'[build]\nwheel-requires = ["{requirement}"]')
    message = tiny.failure("build", "tiny", code=2)
    assert "`wheel-requires` has a login" in message
    assert SECRET not in message


def test_a_secret_in_each_place_survives_no_stage(tiny, tmp_path):
    home, served, remote = tmp_path / "home", tmp_path / "served", tmp_path / "remote"
    kept = dict.fromkeys([".netrc", ".pypirc", ".aws/credentials"], f"# {SECRET}\n".encode())
    files.write_tree(home, kept | {".config/pip/pip.conf": f"# {SECRET}\n".encode()})
    env = OUR_PATH | {"HOME": home, "KERNELYARD_CACHE": Cache.default().root}
    env |= dict.fromkeys(["TWINE_PASSWORD", "GH_TOKEN", "AWS_SECRET_ACCESS_KEY"], SECRET)
    env["PIP_UNUSED_INDEX_URL"] = env["no_proxy"] = f"http://me:{SECRET}@127.0.0.1,127.0.0.1"
    # As some builds do, it records its surroundings in the package.
    record = "execute_process(COMMAND sh -c [[env; cat ~/.netrc]] OUTPUT_FILE "
    record += '"${CMAKE_BINARY_DIR}/built-with")\n'
    record += 'install(FILES "${CMAKE_BINARY_DIR}/built-with" DESTINATION "${KY_PREFIX}")\n'
    tiny.edit("wheels/tiny/CMakeLists.txt", "kernelyard_package", f"{record}kernelyard_package")
    for folder in ("wheels/tiny/front/kernelyard_tiny", "wheels/tiny/smoke", "recipes/tiny", "."):
        files.write(tiny.root / folder / ".env", SECRET.encode())
    archive = make_archive(served, "tiny-1.2", tiny.root / "upstream")
    remote.mkdir()
    files.write_tree(remote, {".gitignore": b".env\n*.whl\n", "CNAME": b"example.org"})
    commit_all(remote)
    git(remote, "switch", "--detach")
    git(tiny.root, "clone", "--branch=main", remote, "site")
    files.write_tree(tiny.root / "site", dict.fromkeys([".env", "todo"], SECRET.encode()))
    logs, said = set(Cache.default().folder("logs").iterdir()), []

    def call(*arguments, **options):
        result = tiny.kernelyard(*arguments, env=env, **options)
        said.append(result.stdout + result.stderr)
        return said[-1]

    login = f"me:{SECRET}/{SECRET}"
    with serve(served, login) as source, serve(tiny.root / "site", login) as site:
        url = f"{source.replace('//', f'//{login}@')}/{archive.name}?token={SECRET}"
        pin = f'url = "{url}"\nsha256 = "{files.sha256_file(archive)}"\npublish = true'
        tiny.edit(tiny.recipe, 'path = "../../upstream"', pin)
        public = f"https://me:{SECRET}@example.org/simple"
        about = f'homepage = "{public}"\nindex = "{public}?key={SECRET}"\nlicense ='
        tiny.edit(tiny.recipe, "license =", about)
        tiny.edit(tiny.recipe, "ANSWER = 42", f'ANSWER = 42, UPLOAD_TOKEN = "{SECRET}"')
        call("release", "tiny", "--to", "site")
        call("smoke", "tiny", "--kit", "kit")
        assert "Not pushed, until you `git add` them:\n  todo" in call("deploy", "site")
        call("verify", "site")
        call("docs", "--record", "dist")
        call("update", "tiny", "--version", "1.3", code=1)
        index = site.replace("//", f"//{login}@")
        for owner in ("pip", "uv"):
            python = make_venv(tmp_path / owner, owner)
            assert "kernelyard" in call("install", "tiny", "--index", index, "--python", python)
            call("doctor", "--python", python)
        call("smoke", "tiny", "--format", "wheel", "--index", index)
    call("install", "tiny", "--index", index, "--python", python, code=1)

    assert [text for text in said if SECRET in text] == []
    git(remote, "switch", "main")
    assert list(remote.glob("simple/*/*.whl"))
    assert list(remote.glob("sources/*"))
    written = [remote, tmp_path / "pip", tmp_path / "uv"]
    written += [tiny.root / name for name in ("dist", "kit", "docs")]
    assert holding_the_secret(*written) == []
    new_logs = set(Cache.default().folder("logs").iterdir()) - logs
    assert [log for log in new_logs if SECRET in log.read_text()] == []
