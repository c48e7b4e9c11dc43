"""Damaged and hostile input gets an InputError, and nothing else."""

import bz2
import random
import struct
import tarfile
import zipfile
import zlib
from contextlib import suppress

import pytest

from kernelyard.audit import audit
from kernelyard.errors import InputError
from tests.audit.kit import (
    DEFINES,
    RPATH,
    USES,
    Link,
    hip_bundle,
    holding,
    installed,
    manifest,
    mutations,
    survive,
)
from tests.support.commands import failure, kernelyard

ROUNDS = 400


def refusal(path, **options):
    with pytest.raises(InputError) as raised:
        audit([path], **options)
    return raised.value.cause


def test_an_archive_that_is_cut_short_anywhere_is_refused(kit, pack):
    package = pack({"lib/libdep.so": kit.library()})
    whole = package.read_bytes()
    for length in (*range(0, len(whole), 97), len(whole) - 1):
        package.write_bytes(whole[:length])
        assert "is damaged" in refusal(package)


def test_a_binary_that_is_cut_short_is_refused(kit, pack):
    whole = kit.library().read_bytes()
    for length in (3, 4, 20, 64, 700, len(whole) // 2, len(whole) - 1):
        assert "lib/libdep.so" in refusal(pack({"lib/libdep.so": whole[:length]}))


def test_the_input_of_a_packages_own_tests_is_data(kit, pack):
    program = kit.program("int main(void) {}")
    whole, library = program.read_bytes(), kit.library()
    samples = {"lib/testdata/whole": whole, "lib/tests/fixtures/cut": whole[:700]}
    (report,) = audit([pack(samples | {"lib/libdep.so": library})]).artifacts
    assert (len(report.binaries), report.findings) == (1, [])
    program.write_bytes(whole[:700])
    for name, file in (
        ("lib/data/cut", whole[:700]),
        ("lib/testdata/libcut.so", whole[:700]),
        ("lib/testdata/executable", program),
    ):
        assert name in refusal(pack({name: file}))


def test_a_folder_may_hold_archives_that_are_no_packages(kit, tmp_path):
    folder, library = tmp_path / "dist", kit.library()
    (folder / "testdata").mkdir(parents=True)
    wheel = kit.wheel({"p/libdep.so": library})
    wheel.rename(folder / wheel.name)
    sources = folder / "my-project-1.0.tar.bz2"
    with tarfile.open(sources, "w:bz2") as archive:
        archive.add(__file__, "my-project-1.0/setup.py")
    for name in ("cut-1-0.tar.bz2", "cut-1-0.conda", "cut-1-py3-none-any.whl"):
        (folder / "testdata" / name).write_bytes(sources.read_bytes()[:50])
    with tarfile.open(folder / "testdata/long.tar.bz2", "w:bz2") as archive:
        archive.add(__file__, "x" * 5000)

    (report,) = audit([folder]).artifacts
    assert len(report.binaries) == 1
    assert "no info/index.json" in refusal(sources)
    sources.write_bytes(sources.read_bytes()[:50])
    assert f"{sources} is damaged" in refusal(folder)


@pytest.mark.parametrize(("at", "value"), [(6, b"\0"), (16, b"\4\xff")])
def test_elf_as_a_box_for_a_devices_code_is_data(kit, pack, at, value):
    library = kit.library()
    box = bytearray(library.read_bytes())
    box[at : at + len(value)] = value
    files = {
        "lib/kernel.ir": bytes(box),
        "lib/testdata/cut": library.read_bytes()[:700],
        "lib/libdep.so": library,
    }
    for package in (pack(files), installed(kit, kit.wheel(files))):
        (report,) = audit([package]).artifacts
        assert (len(report.binaries), report.findings) == (1, [])
    assert "lib/libbox.so" in refusal(pack({"lib/libbox.so": bytes(box)}))


@pytest.mark.parametrize("name", ["../x", "a/../../x", "/tmp/x", "..\\x", "C:/x"])
def test_a_path_that_escapes_is_refused(pack, name):
    assert "escapes" in refusal(pack({name: "text"}))


@pytest.mark.parametrize("target", ["../../x", "/etc/passwd"])
def test_a_link_that_escapes_is_refused(kit, target):
    assert "escapes" in refusal(kit.conda({"lib/x": Link(target)}))


def test_the_unpacked_size_is_limited(pack):
    package = pack({"zeros": bytes(2_000_000)})
    assert "--max-unpacked" in failure("audit", package, "--max-unpacked", "1MB", code=2)
    assert audit([package], max_unpacked=3_000_000).ok


@pytest.mark.parametrize("lie", [0, 10, 1_999_999, 2_000_001, 20_000_000])
def test_a_member_that_lies_about_its_size_is_refused(kit, lie):
    wheel = kit.wheel({"zeros": bytes(2_000_000)})
    stated = struct.pack("<I", 2_000_000)
    wheel.write_bytes(wheel.read_bytes().replace(stated, struct.pack("<I", lie)))
    assert "size and checksum" in refusal(wheel)


def test_a_tar_header_cannot_fill_memory(kit):
    header = tarfile.TarInfo("header")
    header.type, header.size = tarfile.XHDTYPE, 1 << 32
    (package := kit.fresh("p-1-0.tar.bz2")).write_bytes(
        bz2.compress(header.tobuf() + bytes(10 << 20), 1)
    )
    assert "belong to no member" in refusal(package)


def test_nothing_to_check_is_no_pass(kit):
    empty = kit.fresh("p-1-py3-none-any.whl")
    assert "no package" in refusal(empty.parent)
    assert "does not exist" in refusal(empty)
    zipfile.ZipFile(empty, "w").close()
    assert "dist-info" in refusal(empty)
    assert "no loadable binary" in refusal(kit.text("libx.so", "INPUT(libx.so.1)"))


def test_nothing_is_run_and_nothing_is_left(kit, tmp_path):
    marker, scratch = tmp_path / "ran", kit.fresh("scratch")
    scratch.mkdir()
    source = f'int creat(); __attribute__((constructor)) void f() {{ creat("{marker}", 0600); }}'
    large = kit.library(source).read_bytes() + bytes(40 << 20)
    wheel = kit.wheel({"p/libdep.so": large, "p/__init__.py": f"open('{marker}', 'w')"})
    bare = {"PATH": "", "HOME": scratch, "TMPDIR": scratch, "KERNELYARD_CACHE": scratch}
    kernelyard("audit", wheel, "--cpu-level", "x86-64", cwd=scratch, env=bare)
    assert not marker.exists()
    assert not any(scratch.iterdir())


def test_fuzzed_elf(kit):
    compact = "-Wl,-z,noseparate-code,-z,norelro"
    script = f"-Wl,--version-script={kit.text('script', 'V1 { top; };')}"
    source = USES + '__thread int t; int puts(); int g() { return puts("") + t; }'
    library = kit.top(kit.library(), script, RPATH + "$ORIGIN", "-s", compact, source=source)
    data = library.read_bytes()
    variants = mutations(data, [range(400), range(len(data))], 3 * ROUNDS)
    survive(kit.fresh("libtop.so"), variants, library, cpu_level="x86-64")


def test_fuzzed_mach_o(kit):
    library = kit.mach(USES, "top.so", kit.mach(DEFINES, "a.dylib"), "-rpath", "@loader_path")
    thin = library.read_bytes()
    data = struct.pack(">II8xII4x", 0xCAFEBABE, 1, 28, len(thin)) + thin
    survive(kit.fresh("top.so"), mutations(data, [range(60), range(1000)]), library)


def test_fuzzed_device_code(kit):
    entry = struct.pack("<HHIQ12xI32x", 2, 0x101, 64, 8, 90) + bytes(8)
    fatbin = struct.pack("<IHHQ", 0xBA55ED50, 1, 16, 2 * len(entry)) + 2 * entry
    bundle = hip_bundle(kit, "gfx1100")
    compressed = b"CCOB" + struct.pack("<HH12x", 1, 0) + zlib.compress(bundle)
    for section, blob in (("nv", fatbin), ("hip", bundle), ("hip", compressed)):
        library = holding(kit, f".{section}_fatbin", blob)
        assert audit([library]).artifacts[0].binaries[0].device_code in (["sm_90"], ["gfx1100"])
        data = library.read_bytes()
        start = data.index(blob)
        variants = mutations(data, [range(start, start + 160)], ROUNDS // 2)
        survive(library, variants, devices=["sm_90", "gfx1100"])


def test_fuzzed_archives(pack):
    package = pack({"p/a.txt": "text" * 50})
    data = package.read_bytes()
    survive(package, mutations(data, [range(len(data))]))


def test_fuzzed_metadata(kit):
    chance, dep = random.Random(0), kit.library()
    odd = [None, 1, True, "", "x86-64", "\ud800", [], [1], [""], [{}], {}, {"a": 1}, {"a": "/.."}]
    top = {"kernelyard_p/libtop.so": kit.top(dep, RPATH + "$ORIGIN/../o")}
    words = [
        "o",
        ";",
        "extra",
        "==",
        "os_name",
        "'",
        "(",
        " ",
        "\0",
        ",",
        '"',
        "\r",
        "=",
        "__glibc",
    ]
    for _ in range(ROUNDS // 4):
        value, text = chance.choice(odd), "".join(chance.choices(words, k=5))
        field = chance.choice(["format", "binaries", "external", "from_dependencies", "opens"])
        key = chance.choice(["file", "cpu_level", "device_code", "_path", "sha256"])
        for package in (
            kit.wheel(top | manifest({"file": "libtop.so", key: value})),
            kit.wheel(top | manifest(**{field: value}), requires=["o"]),
            kit.wheel(top, requires=[text, f"o;{text}"], edit=lambda record, t=text: t + record),
            kit.conda(top, depends=[text], edit=lambda entry, k=key, v=value: entry | {k: v}),
            kit.conda(top, depends=value, subdir=chance.choice(odd), edit=lambda _, v=value: v),
        ):
            with suppress(InputError):
                assert audit([package]).artifacts[0].findings
