import ctypes
import json
import sys
import tomllib
import zipfile

import jsonschema
import pytest

from kernelyard.plumbing.files import read_tree, sha256_file
from tests.support.commands import failure, kernelyard, program, run
from tests.support.index import make_archive, only_index, write_index
from tests.support.inline import inline
from tests.support.server import dead_url, serve


def recipe(repo, name="adder"):
    return tomllib.loads((repo / f"recipes/{name}/package.toml").read_text())


def built_library(repo, member, selector="adder"):
    kernelyard("build", selector, "--format", "wheel", cwd=repo)
    (wheel,) = repo.glob("dist/*manylinux*.whl")
    kernelyard("audit", wheel)
    zipfile.ZipFile(wheel).extractall(repo / "unpacked")
    return repo / "unpacked" / member


def test_a_local_folder_becomes_an_audited_wheel(upstream, repo):
    kernelyard("new", "adder", "--path", "../adder source", cwd=repo)
    written = recipe(repo)
    assert written["package"] == {
        "default-target": "cpu",
        "name": "adder",
        "version": "2.1",
        "summary": "Adds numbers",
        "license": "MIT",
        "license-files": ["LICENSE"],
    }
    assert written["source"] == {"path": "../../../adder source"}
    assert written["build"]["defines"] == {"BUILD_SHARED_LIBS": True, "ADDER_NATIVE": False}
    jsonschema.validate(written, json.loads((repo / "recipes/package.schema.json").read_text()))
    inline("render", "--check", cwd=repo)

    library = ctypes.CDLL(built_library(repo, "kernelyard_adder_cpu/lib/libadder.so"))
    assert library.adder_add(2, 3) == 5
    assert not hasattr(library, "helper")
    # The first smoke tests pass, and claim nothing that they have not shown.
    assert "x86-64-v3/libadder.so: unrun" in kernelyard("smoke", "adder", cwd=repo).stdout


def test_a_library_takes_in_its_shared_siblings_and_may_hold_its_own_recipe(upstream):
    upstream.write(
        cmake="""
            project(adder VERSION 2.1 LANGUAGES C)
            set(CMAKE_C_VISIBILITY_PRESET hidden)
            add_library(common common.c)
            add_library(adder adder.c)
            target_link_libraries(adder PRIVATE common)
        """,
        c="int sum(int, int); int adder_add(int a, int b) { return sum(a, b); }",
        **{"common.c": "int sum(int a, int b) { return a + b; }"},
    )
    kernelyard("new", "adder", "--path", ".", "--cpu-levels", "v2", cwd=upstream.folder)
    included = recipe(upstream.folder)["source"]["include"]
    assert included == ["CMakeLists.txt", "LICENSE", "adder.c", "common.c", "include"]
    path = built_library(upstream.folder, "kernelyard_adder_cpu/lib/libadder.so")
    assert ctypes.CDLL(path).adder_add(2, 3) == 5


def test_an_old_cxx_project_that_expects_to_be_top_level_serves_a_program(upstream, repo):
    upstream.write(
        cmake="""
            cmake_minimum_required(VERSION 2.8.12)
            project(adder CXX)
            option(ADDER_TESTS "Build the tests" ON)
            if(ADDER_TESTS)
              find_package(NoSuchFramework REQUIRED)
            endif()
            add_subdirectory(src)
        """,
        **{
            "src/CMakeLists.txt": """
                configure_file(${CMAKE_SOURCE_DIR}/config.h.in config.h)
                add_library(adder adder.cc)
                install(FILES adder.h ${CMAKE_CURRENT_BINARY_DIR}/config.h
                  DESTINATION include/adder)
            """,
            "config.h.in": "#define ADDER_BASE 40",
            "src/adder.h": '#include "config.h"\nstruct Adder { int add(const int &a); };\n'
            "int digits(const Adder &, int);",
            "src/adder.cc": """
                #include <sstream>
                #include <stdexcept>
                struct Adder { int add(const int &a); };
                int Adder::add(const int &a) { return a + 2; }
                int digits(const Adder &, int a) {
                  std::ostringstream text; text << a;
                  if (a < 0) throw std::range_error(text.str());
                  return text.str().size();
                }
            """,
        },
    )
    kernelyard("new", "adder", "--path", upstream.folder, "--version", "1", cwd=repo)
    library = built_library(repo, "kernelyard_adder_cpu/lib/libadder.so")
    assert "__cxa_throw" not in run("nm", "-D", "--defined-only", library).stdout
    (repo / "use.cc").write_text(
        """
        #include <adder/adder.h>
        #include <cstdio>
        #include <stdexcept>
        int main() {
          Adder a;
          try { digits(a, -7); } catch (const std::exception &error) { std::puts(error.what()); }
          return a.add(ADDER_BASE) + digits(a, 100);
        }
        """
    )
    flags = (f"-I{library.parents[1]}/include", f"-Wl,-rpath,{library.parent}")
    run(program("g++"), "use.cc", library, *flags, cwd=repo)
    assert run(repo / "a.out", code=45).stdout == "-7\n"


def test_openmp_and_a_linked_library_are_bundled_from_the_lock(upstream, repo):
    upstream.write(
        cmake="""
            project(adder VERSION 2.1 LANGUAGES C)
            find_package(OpenMP REQUIRED)
            find_package(zstd REQUIRED)
            add_library(adder adder.c)
            target_link_libraries(adder PRIVATE OpenMP::OpenMP_C zstd::libzstd_shared)
        """,
        c="""
            #include <zstd.h>
            int adder_add(int a, int b) {
              #pragma omp parallel for reduction(+ : a)
              for (int i = 0; i < b; i++) a += ZSTD_versionNumber() == ZSTD_VERSION_NUMBER;
              return a;
            }
        """,
    )
    kernelyard("new", "adder", "--path", upstream.folder, "--link", "zstd", cwd=repo)
    assert recipe(repo)["build"]["libraries"] == ["zstd", "libgomp"]
    library = built_library(repo, "kernelyard_adder_cpu/lib/libadder.so")
    call = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).adder_add(2, 30))"
    assert run(sys.executable, "-c", call, library).stdout == "32\n"
    unpacked = repo / "unpacked"
    assert sorted(p.name[:7] for p in unpacked.glob("*.libs/*")) == ["libgomp", "libzstd"]
    licences = {path.name for path in unpacked.glob("*.dist-info/licenses/*")}
    assert licences >= {"LICENSE", "libgomp", "zstd"}


def test_each_sm_is_a_target_with_its_own_code_alone(upstream, repo):
    upstream.write(
        cmake="""
            project(adder VERSION 2.1 LANGUAGES CUDA)
            add_library(adder adder.cu)
            set_target_properties(adder PROPERTIES CUDA_ARCHITECTURES "75;86")
        """,
        **{
            "adder.cu": """
                __global__ void add(int *a) { *a += 1; }
                extern "C" int adder_add(int *a) { add<<<1, 1>>>(a); return cudaGetLastError(); }
            """
        },
    )
    kernelyard("new", "adder", "--path", upstream.folder, "--sm", "sm_90,8.0", cwd=repo)
    rows = json.loads(inline("list", "--json", cwd=repo))
    assert {row["target"]: row["buildable"] for row in rows} == {
        "adder-sm80": True,
        "adder-sm90": True,
    }
    path = built_library(repo, "kernelyard_adder_sm90/lib/libadder_sm90.so", "adder-sm90")
    report = kernelyard("audit", path, "--json", code=None).stdout
    assert "sm_90" in report
    assert "sm_86" not in report


def test_an_sdist_is_pinned_at_its_newest_final_release(upstream, repo, tmp_path):
    sdist = tmp_path / "sdist"
    sdist.mkdir()
    (sdist / "CMakeLists.txt").write_text("project(bindings)\nfind_package(Python REQUIRED)")
    upstream.folder.rename(sdist / "vendored")
    versions = ("1.9", "1.10", "1.11", "2.0rc1")
    made = {each: make_archive(tmp_path / "index", f"adder-{each}", sdist) for each in versions}
    write_index(tmp_path / "index", yanked=["adder-1.11.tar.gz"])
    with serve(tmp_path / "index") as url:
        env = only_index(f"{url}/simple")
        assert "--url, --git or --path" in failure("new", "other", code=2, cwd=repo, env=env)
        kernelyard("new", "adder", cwd=repo, env=env)
    written = recipe(repo)
    assert written["source"] == {"pypi": "adder", "sha256": sha256_file(made["1.10"])}
    assert written["package"]["version"] == "1.10"
    assert written["package"]["license-files"] == ["vendored/LICENSE"]
    assert '"${KY_SOURCE}/vendored" upstream' in (repo / "wheels/adder/CMakeLists.txt").read_text()


def test_an_archive_and_a_git_tag_join_one_repository(upstream, repo, tmp_path):
    archive = make_archive(tmp_path / "www", "adder-3.4", upstream.folder)
    with serve(archive.parent) as url:
        kernelyard("new", "adder", "--url", f"{url}/{archive.name}", cwd=repo)
    assert recipe(repo)["source"]["sha256"] == sha256_file(archive)
    assert recipe(repo)["package"]["version"] == "3.4"

    commit = upstream.tag("v5.0")
    upstream.tag("v6.0-rc1")
    kernelyard("new", "tagged", "--git", upstream.folder, cwd=repo / "wheels")
    assert recipe(repo, "tagged")["source"] == {"git": upstream.folder.as_uri(), "commit": commit}
    assert recipe(repo, "tagged")["package"]["version"] == "5.0"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["My_Lib"], "lower-case letters"),
        (["../out"], "lower-case letters"),
        (["runtime"], "the runtime's own name"),
        (["adder", "--cpu-levels", "avx2"], "x86-64-v3"),
        (["adder", "--sm", "hopper"], "such as sm_90"),
        (["adder", "--license", "Apache 2"], "package.license"),
        (["adder", "--subdir", "src"], "--subdir with one of: ."),
        (["adder", "--cmake-target", "addr"], "--cmake-target with one of: adder"),
        (["adder", "--ref", "main"], "Pass --git too"),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_wrong_call_names_the_cause_and_writes_nothing(upstream, repo, arguments, said):
    assert said in inline("new", *arguments, "--path", upstream.folder, code=2, cwd=repo)
    assert not list(repo.iterdir())


def test_a_source_that_cannot_be_had_or_configured_writes_nothing(upstream, repo):
    with dead_url() as url:
        assert "cannot download" in failure("new", "a", "--url", f"{url}/a.zip", code=1, cwd=repo)
    upstream.write(cmake='project(adder VERSION 1 LANGUAGES C)\nmessage(FATAL_ERROR "No FFT")')
    assert "No FFT" in failure("new", "adder", "--path", upstream.folder, code=1, cwd=repo)
    assert not list(repo.iterdir())


def test_an_existing_library_is_kept(tiny):
    before = read_tree(tiny.root)
    assert "exists already" in tiny.failure("new", "tiny", "--path", "upstream", code=2)
    assert read_tree(tiny.root) == before
