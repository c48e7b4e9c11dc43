"""What is skipped for speed changes no answer."""

import struct
from pathlib import Path

from kernelyard.audit import audit
from kernelyard.audit.read import elf_dynamic, holes
from kernelyard.audit.read.elf_exports import HashedExports
from kernelyard.audit.read.member import read_file
from tests.audit.kit import RPATH, USES, mutations, survive, verdict
from tests.support.commands import run


def test_a_lookup_by_hash_finds_what_the_whole_list_holds(monkeypatch):
    libc = Path(run("gcc", "-print-file-name=libc.so.6").stdout.strip())
    hashed = read_file(libc, "libc").binaries[0].exports
    monkeypatch.setattr(elf_dynamic, "FEW_SYMBOLS", 10**9)
    listed = read_file(libc, "libc").binaries[0].exports
    assert (type(hashed), type(listed)) == (HashedExports, dict)
    for name in [*list(listed)[::20], "memcpy", "realpath", "absent", "GLIBC_2.2.5"]:
        assert hashed.get(name) == listed.get(name)
    assert "_all" not in vars(hashed)
    assert dict(hashed) == listed


def test_fuzzed_hash_tables(kit, monkeypatch):
    monkeypatch.setattr(elf_dynamic, "FEW_SYMBOLS", 0)
    many = "".join(f"int f{n};" for n in range(200))
    dep = kit.library(many + "int dep(void) { return 0; } void PyInit_libdep(void) {}", "-s")
    top = kit.top(dep, RPATH + "$ORIGIN", source=USES)
    assert verdict(top, with_=[dep]) == []
    variants = mutations(dep.read_bytes(), [range(0x250, 0x800), range(0x800, 0x2000)], 300)
    survive(kit.fresh("libdep.so"), variants, dep, with_=[top])


def test_code_is_not_kept_and_is_read_again_if_it_was_needed(kit):
    entry = struct.pack("<HHIQ12xI32x", 2, 0x101, 64, 8, 90) + bytes(8)
    (blob := kit.fresh("blob")).write_bytes(
        struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry
    )
    # An executable section of kernels lands in the middle of the code.
    text = f'.text\n.skip 5000000\n.section .nv_fatbin,"ax"\n.incbin "{blob}"\n.skip 5000000\n'
    fast_math = run("gcc", "-print-file-name=crtfastmath.o").stdout.strip()
    library = kit.library("", kit.text("a.s", text), "-Wa,--noexecstack", fast_math)
    data = library.read_bytes()
    assert any(low < data.index(entry) < high for low, high in holes.unread(data[:4096]))
    (report,) = audit([kit.wheel({"p/a.so": library})]).artifacts
    assert report.binaries[0].device_code == ["sm_90"]
    plain = kit.library(
        "", kit.text("a.s", ".text\n.skip 9000000\n"), "-Wa,--noexecstack", fast_math
    )
    assert verdict(kit.wheel({"p/a.so": plain})) == ["fp-mode?"]
