"""What loads here and fails elsewhere: tags, CPU levels, records, manifests and waivers."""

import hashlib
import re

import pytest

from kernelyard.audit import audit
from tests.audit.kit import (
    DEFINES,
    MODULE,
    NEEDS_2_25,
    RPATH,
    USES,
    VECTORS,
    findings,
    manifest,
    record_digest,
    verdict,
)


def test_glibc_against_wheel_tags_and_conda_bounds(kit):
    files = {"lib/libdep.so": kit.library(NEEDS_2_25)}
    for platform, expected in (
        ("manylinux2014_x86_64", ["tag-libc"]),
        ("manylinux_2_24_x86_64.manylinux_2_28_x86_64", ["tag-libc"]),
        ("musllinux_1_2_x86_64", ["tag-libc"]),
        ("manylinux_2_25_x86_64", []),
        ("linux_x86_64", []),
    ):
        assert verdict(kit.wheel(files, tag=f"py3-none-{platform}")) == expected
    (finding,) = findings(kit.conda(files, depends=["__glibc >=2.17,<3.0.a0"]))
    assert "GLIBC_2.25 (for getentropy)" in finding.message
    assert verdict(kit.conda(files, depends=["__glibc >=2.28,<3.0.a0"])) == []
    assert verdict(kit.conda(files, depends=[])) == ["tag-libc?"]


def test_private_symbols_of_glibc_are_not_blamed_on_old_hosts(kit):
    library = kit.library("extern __thread int errno; int f(void) { return errno; }")
    (finding,) = findings(kit.wheel({"p/libdep.so": library}))
    assert (finding.rule, finding.severity) == ("tag-libc", "error")
    assert "errno: glibc's private" in finding.message
    assert "older" not in finding.fix


def test_libstdcxx_counts_only_when_it_is_the_hosts(kit):
    source = "#include <string>\nvoid f(std::string &s) { s.append(9, 'x'); }"
    files = {"lib/libdep.so": kit.library(source, language="cc")}
    assert verdict(kit.wheel(files, tag="py3-none-manylinux2014_x86_64")) == ["tag-libc"]
    assert verdict(kit.wheel(files, tag="py3-none-manylinux_2_28_x86_64")) == []
    assert verdict(kit.conda(files, depends=["__glibc >=2.17", "libstdcxx >=14"])) == []


def test_machine_and_python_abi(kit):
    module = kit.library(MODULE)
    files = {"p/m.cpython-311-x86_64-linux-gnu.so": module}
    for tag, expected in (
        ("cp311-cp311-linux_x86_64", []),
        ("cp312-cp312-linux_x86_64", ["tag-machine"]),
        ("cp311-abi3-linux_x86_64", ["tag-machine"]),
        ("cp311-cp311-linux_aarch64", ["tag-machine"]),
        ("cp311-cp311-macosx_11_0_x86_64", ["tag-machine"]),
        ("py3-none-any", ["tag-machine"]),
        ("cp311-cp311-win_amd64", ["tag-machine"]),
    ):
        assert verdict(kit.wheel(files, tag=tag)) == expected, tag
    assert verdict(kit.wheel({"p/m.abi3.so": module}, tag="cp39-abi3-linux_x86_64")) == []
    assert verdict(kit.conda(files, depends=["python_abi 3.11.* *_cp311"])) == []
    assert verdict(kit.conda(files, depends=["python_abi 3.12.* *_cp312"])) == ["tag-machine"]
    assert verdict(kit.conda(files, subdir="linux-aarch64")) == ["tag-machine"]


@pytest.mark.parametrize(
    ("flags", "too_low", "enough"),
    [
        (["-mpopcnt"], "x86-64", "x86-64-v2"),
        (["-march=x86-64-v3"], "x86-64-v2", "x86-64-v3"),
        (["-march=x86-64-v4", "-mprefer-vector-width=512"], "x86-64-v3", "x86-64-v4"),
        (["-Wl,-z,x86-64-v3"], "x86-64-v2", "x86-64-v3"),
    ],
)
def test_cpu_levels(kit, flags, too_low, enough):
    source = VECTORS + "int g(long x) { return __builtin_popcountl(x); }"
    wheel = kit.wheel({"p/libdep.so": kit.library(source, "-O3", *flags)})
    assert verdict(wheel, cpu_level=too_low) == ["cpu-level"]
    assert verdict(wheel, cpu_level=enough) == verdict(wheel) == []


def test_baseline_code_that_looks_newer_is_baseline(kit):
    source = 'int f(long x) { return __builtin_ctzl(x) + __builtin_cpu_supports("avx2"); }'
    data = r'const char vzeroupper[] = "\xc5\xf8\x77";'
    assert verdict(kit.library(source + data, "-O2", "-fcf-protection"), cpu_level="x86-64") == []


def test_a_manifest_promises_a_level_for_each_binary(kit):
    fast = kit.library(VECTORS, "-O3", "-march=x86-64-v3")
    for promise, expected in (
        ({"file": "lib/libdep.so", "cpu_level": "x86-64"}, ["cpu-level"]),
        ({"file": "lib/libdep.so", "cpu_level": "x86-64", "dispatches": True}, []),
        ({"file": "lib/glibc-hwcaps/x86-64-v3/libdep.so", "cpu_level": "x86-64-v3"}, []),
    ):
        wheel = kit.wheel({f"kernelyard_p/{promise['file']}": fast} | manifest(promise))
        assert verdict(wheel) == verdict(wheel, cpu_level="x86-64") == expected


def test_a_manifests_level_covers_its_own_files_and_not_those_that_were_bundled(kit):
    fast = kit.library(VECTORS, "-O3", "-march=x86-64-v3", name="libfast.so")
    own = {"kernelyard_p/lib/libdep.so": kit.library()}
    own |= manifest({"file": "lib/libdep.so", "cpu_level": "x86-64"})
    assert verdict(kit.wheel(own | {"kernelyard_p/lib/libfast.so": fast})) == ["cpu-level"]
    bundled = kit.wheel(own | {"kernelyard_p.libs/libfast.so": fast})
    assert verdict(bundled) == []
    assert verdict(bundled, cpu_level="x86-64") == ["cpu-level"]


def test_a_manifest_says_where_each_library_comes_from(kit):
    dep = kit.library()

    def package(rpath, **fields):
        files = {"kernelyard_p/lib/libtop.so": kit.top(dep, RPATH + rpath)}
        return kit.wheel(files | manifest("lib/libtop.so", **fields), requires=["other"])

    declared = {"from_dependencies": {"libdep.so": "other/lib"}}
    assert verdict(package("$ORIGIN/../../other/lib", **declared)) == ["needed-unresolved?"]
    assert verdict(package("$ORIGIN/../other/lib", **declared)) == ["needed-unresolved"]
    assert verdict(package("$ORIGIN/../../other/lib")) == ["needed-unresolved"]
    assert verdict(package("$ORIGIN", external=["libdep.so*"])) == ["symbol-undefined?"]
    bundled = {"kernelyard_p/lib/libdep.so": dep} | manifest(external=["libdep.so*"])
    assert verdict(kit.wheel(bundled)) == ["vendored-driver"]


def test_what_a_manifest_opens_must_load_alone(kit):
    dep = kit.library()
    plugin = kit.library(USES, dep, name="plugin.so")
    top = kit.top(plugin, RPATH + "$ORIGIN", source=DEFINES)
    files = {f"kernelyard_p/lib/{each.name}": each for each in (dep, plugin, top)}
    assert verdict(kit.wheel(files | manifest("lib/libtop.so"))) == []
    opened = manifest("lib/libtop.so", opens=["lib/plugin.so"])
    assert verdict(kit.wheel(files | opened)) == ["needed-unresolved"]


def test_a_waiver_keeps_its_reason_and_a_manifest_cannot_waive_the_loader(kit):
    files = {"kernelyard_p/libdep.so": kit.library(DEFINES, RPATH + "/opt", "-Wl,-z,execstack")}
    wheel = kit.wheel(files | manifest(audit_waivers={"rpath-absolute": "a", "exec-stack": "b"}))
    assert {f.rule: f.waived for f in findings(wheel)} == {
        "rpath-absolute": "a",
        "exec-stack": None,
    }
    assert not audit([wheel]).ok
    assert audit([wheel], waivers={"exec-stack:*/libdep.so": "known"}).ok
    assert not audit([wheel], waivers={"exec-stack:*/libother.so": "known"}).ok


def test_collisions(pack):
    ours = pack({"shared/a.txt": "ours", "shared/b.txt": "ours"})
    different = pack({"shared/a.txt": "theirs", "shared/b.txt": "theirs"}, name="other")
    assert verdict(ours, with_=[different]) == ["file-collision"]
    assert verdict(ours, with_=[pack({"shared/a.txt": "ours"}, name="other")]) == []
    assert not audit([ours], with_=[different], waivers={"file-collision:*/a.txt": "one"}).ok
    together = audit([ours, different])
    assert together.ok
    assert [each.rule for each in together.artifacts[0].findings] == ["file-collision"]


def test_artifacts_audited_together_serve_as_each_others_dependencies(kit):
    dep = kit.library()
    top = kit.wheel({"p/libtop.so": kit.top(dep, RPATH + "$ORIGIN/../o")}, requires=["Other_One"])
    report = audit([top, kit.wheel({"o/libdep.so": dep}, name="other_one")])
    assert [each.findings for each in report.artifacts] == [[], []]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("^p/a.*\n", "", "does not list p/a"),
        ("^p/a", "p/b,,\np/a", "lacks: p/b"),
        (record_digest(b"text"), record_digest(b"other"), "wrong digest"),
        (record_digest(b"text"), "sha256=" + hashlib.sha256(b"text").hexdigest(), "in hex"),
        (record_digest(b"text"), record_digest(b"text", "md5"), "wrong digest"),
        (record_digest(b"text"), record_digest(b"other", "sha512"), "wrong digest"),
        (record_digest(b"text"), record_digest(b"text", "sha512"), None),
        (",4$", ",5", "wrong size"),
        ("\n", "\r\n", None),
        ("info/RECORD", r"info\\RECORD", None),
    ],
)
def test_record(kit, old, new, complaint):
    found = findings(kit.wheel({"p/a": "text"}, edit=lambda t: re.sub(old, new, t, flags=re.M)))
    assert [each.rule for each in found] == ["record-mismatch"] * bool(complaint)
    assert all(complaint in each.message for each in found)


@pytest.mark.parametrize(("tag", "is_sound"), [("win_amd64", True), ("linux_x86_64", False)])
def test_a_record_may_have_backslashes_on_windows(kit, tag, is_sound):
    wheel = kit.wheel({"p/a": "text"}, tag=f"py3-none-{tag}", edit=lambda t: t.replace("/", "\\"))
    assert set(verdict(wheel)) == (set() if is_sound else {"record-mismatch"})


@pytest.mark.parametrize("change", [{"sha256": "0" * 64}, {"size_in_bytes": 5}, {"_path": "b"}])
def test_paths_json(kit, change):
    assert set(verdict(kit.conda({"a": "text"}, edit=lambda e: e | change))) == {"record-mismatch"}


def test_size_limits(pack, monkeypatch):
    package = pack({"a": "text"})
    size = package.stat().st_size
    assert verdict(package, size_limit=size) == verdict(package) == []
    assert verdict(package, size_limit=size - 1) == ["size-limit"]
    monkeypatch.setattr("kernelyard.audit.rules.contents.PYPI_LIMIT", size - 1)
    assert verdict(package) == (["size-limit?"] if package.suffix == ".whl" else [])
