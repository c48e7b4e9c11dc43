"""Every version that upstream can have is published, rebuilt, installed and yanked."""

import json
import re
import venv

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from kernelyard.model import versions
from tests.publish.support import PUBLISH, answer, install, rebuild, rebuild_number, smoke
from tests.publish.uploads import LOGIN, empty_index, pypiserver
from tests.support.project import answer as project_answer

FRONT = "wheels/tiny/front/kernelyard_tiny/__init__.py"
UPSTREAM = st.from_regex(r"(1!)?1\.[23](rc[12])?(\.post[12])?(\.dev[12])?", fullmatch=True).map(
    Version
)
BUILDS = st.integers(0, 50)


def shown(repository):
    rows = json.loads(repository.kernelyard("contents", "site", "--json").stdout)
    return [(row["version"], row["build"]) for row in rows if row["build"] is not None]


def installed_target(tiny, folder, wanted="kernelyard-tiny[cpu]"):
    came = install("pip", (tiny.root / "site/simple").as_uri(), wanted, folder)
    assert answer(folder) == 42
    return next(name for name in came if "_cpu" in name).partition("-")[2]


@given(UPSTREAM, BUILDS, UPSTREAM, BUILDS)
def test_a_front_takes_its_own_releases_rebuilds_and_no_others(one, build, other, other_build):
    allowed = SpecifierSet(versions.range_from(versions.of_target_wheel(one, 0, 0)))
    wheel = versions.of_target_wheel(other, 0, other_build)
    if other.is_devrelease and other.post is not None:
        return  # It sorts among the rebuilds of 1.2, where no installer takes it unasked.
    assert allowed.contains(wheel, prereleases=True) == (one == other)
    own = versions.of_target_wheel(one, 0, build)
    if not (one.is_devrelease and one.post is not None):
        assert ((own, build) < (wheel, other_build)) == ((one, build) < (other, other_build))


@pytest.mark.parametrize(
    "version", ["1.2.post1", "1.3.dev3", pytest.param("1!0.5", marks=pytest.mark.slow)]
)
def test_a_library_is_released_and_rebuilt(built_tiny, tmp_path, version):
    tiny = built_tiny
    tiny.kernelyard(*PUBLISH)
    rebuild(tiny, version)
    tiny.kernelyard(*PUBLISH)
    tiny.edit("upstream/tiny.c", 'return "', 'return "rebuilt ')
    rebuild_number(tiny, 1)
    tiny.kernelyard(*PUBLISH)
    assert shown(tiny) == [("1.2", 0), (version, 0), (version, 1)]

    def is_rebuilt(name):
        installed_target(tiny, tmp_path / name, "kernelyard-tiny[cpu]>=1.2.post1.dev0")
        return b"rebuilt " in next((tmp_path / name).rglob("libtiny.so")).read_bytes()

    assert is_rebuilt("a")
    assert installed_target(tiny, tmp_path / "old", "kernelyard-tiny[cpu]==1.2") == "1.2"
    tiny.kernelyard("yank", "tiny", version, "--build-number", "1", "--to", "site")
    assert not is_rebuilt("b")


@pytest.mark.parametrize("version", ["1.2.post1", "1.3.dev3"])
def test_a_project_is_released_and_rebuilt_in_both_formats(tiny_project, tmp_path, version):
    project = tiny_project
    for path in ("pyproject.toml", project.recipe):
        project.edit(path, 'version = "1.2"', f'version = "{version}"')
    project.kernelyard("release", "tiny-ops", "--format", "wheel", "--to", "site")
    project.edit(project.recipe, "[package]", "[package]\nbuild-number = 1")
    project.kernelyard("release", "tiny-ops", "--to", "site")
    assert sorted(shown(project)) == [(version, 0), (version, 1), (version, 1)]
    venv.create(tmp_path / "env", symlinks=True)
    assert f"{version}, build 1" in project.install(tmp_path / "env").stderr
    assert project_answer(tmp_path / "env") == "42"


def test_upstreams_post_release_does_not_collide_with_a_rebuild(rebuilt, tmp_path):
    rebuilt.edit(rebuilt.recipe, "build-number = 1\n", "")
    rebuild(rebuilt, "1.2.post1")
    (line,) = re.findall(r"Set (post = \d+)", rebuilt.failure(*PUBLISH, code=1))
    rebuilt.edit(rebuilt.recipe, "summary", f"{line}\nsummary")
    rebuild(rebuilt, "1.2.post1")
    rebuilt.kernelyard(*PUBLISH)
    assert shown(rebuilt) == [("1.2", 0), ("1.2", 1), ("1.2.post1", 0)]
    assert installed_target(rebuilt, tmp_path / "env") == "1.2.post10001"


def test_one_version_has_one_spelling(built_tiny):
    built_tiny.kernelyard(*PUBLISH)
    rebuild(built_tiny, "1.2.0")
    assert "installers take its version for" in built_tiny.failure(*PUBLISH, code=1)


def test_a_fix_to_an_older_release_is_published_beside_a_newer_ones_files(upgraded):
    upgraded.edit(upgraded.recipe, '"1.3"', '"1.2.1"')
    upgraded.build_wheel()
    smoke(upgraded)
    upgraded.kernelyard(*PUBLISH)
    assert shown(upgraded) == [("1.2", 0), ("1.2.1", 0)]


def test_the_version_that_people_are_shown_yanks_the_binary(rebuilt, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    said = rebuilt.kernelyard("install", "tiny", "--index", "site", "--python", tmp_path / "env")
    assert "1.2, build 1" in said.stdout + said.stderr
    rebuilt.kernelyard("yank", "tiny", "1.2.post1", "--to", "site")  # As pip spells it.
    assert installed_target(rebuilt, tmp_path / "after") == "1.2"


def test_a_changed_front_gets_its_next_revision_in_both_formats(tiny):
    release = ("release", "tiny", "--to", "site")
    tiny.kernelyard(*release)
    tiny.edit(FRONT, "load =", "new = load =")
    said = tiny.kernelyard(*release).stdout
    added = sorted(re.findall(r"^added (\S+)", said, re.M))
    assert added == [
        "conda/noarch/kernelyard-tiny-1.2-py_1.conda",
        "kernelyard_tiny-1.2.post1-py3-none-any.whl",
    ]
    assert "0 added" in tiny.kernelyard(*release).stdout


def test_a_project_that_tags_tell_apart_can_go_to_a_warehouse(tiny_project, tmp_path):
    project = tiny_project
    with pypiserver(empty_index(tmp_path), "closes") as url:
        where = ("--repository-url", f"{url}legacy/", "--index-url", f"{url}simple")
        project.build_wheel()
        project.kernelyard("smoke", "tiny-ops")
        assert "added tiny_ops-1.2-cp" in project.kernelyard("publish", *where, env=LOGIN).stdout
        with project.recipe.open("a") as recipe:
            recipe.write(
                '\n[targets.v3]\nplatforms = ["linux-x86_64"]\ncpu-levels = ["x86-64-v3"]\n'
            )
        project.kernelyard("lock", "tiny-ops")
        message = project.failure("release", "tiny-ops", *where, code=2, env=LOGIN)
    assert "differ by local version" in message
