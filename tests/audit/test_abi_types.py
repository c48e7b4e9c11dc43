"""Types in DWARF, judged beside libabigail's abidiff."""

import json
import re
import zipfile
from pathlib import Path

import pytest

from kernelyard.audit import abi_diff
from kernelyard.audit.abi import debug, dwarf
from kernelyard.errors import InputError
from tests.audit.kit import mutations
from tests.support.commands import kernelyard, program, run

HEADER = """
enum kind { F32, F16, Q4 };
typedef struct { short lo, hi; } range;
struct tensor {
  enum kind kind; long shape[4]; range r; unsigned ready : 1, owned : 2;
  union { int i; float f; }; struct tensor *next; void (*done)(int); char tag;
};
struct context;
"""
BODY = """
struct context { int used; };
float scale;
int count(const struct tensor *t, int axis) { return t != 0; }
void release(struct context *c) { c->used = 0; }
"""
SOURCE = HEADER + BODY
CLASS = """
namespace n { struct Base { int b; };
class Shape : Base { public: virtual int area(); virtual int edges(); int grow(int); int side; };
int Shape::area() { return 1; } int Shape::edges() { return 2; }
int Shape::grow(int) { return 3; } }
"""


def breaks(old, new, **options):
    return [each.message for each in abi_diff(old, new, **options).breaks]


def abidiff_objects(old, new):
    status = run(program("abidiff"), "--no-added-syms", old, new, code=None).returncode
    assert not status & 3
    return bool(status)


def split(kit, library, archive):
    """A stripped copy, with its debug information in a zip."""
    stripped, kept = kit.fresh(library.name), kit.fresh("kept")
    run("objcopy", "--only-keep-debug", "--compress-debug-sections", library, kept)
    run("strip", library, "-o", stripped)
    build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n", library).stdout)[1]
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.write(kept, f".build-id/{build_id[:2]}/{build_id[2:]}.debug")
    return stripped


@pytest.mark.parametrize(
    ("was", "now", "expected"),
    [
        ("int axis", "long axis", "parameter 2 of count changed from int to long int"),
        ("int axis", "float axis", "parameter 2 of count changed from int to float"),
        ("int axis", "int axis, int more", "parameters of count changed in number from 2 to 3"),
        ("int axis", "int axis, ...", "count is now variadic"),
        ("int count", "double count", "the result of count changed from int to double"),
        ("float scale", "int scale", "the type of scale changed from float to int"),
        ("shape[4]", "shape[5]", "struct tensor changed size from 80 to 88 bytes (used by count)"),
        ("lo, hi", "hi, lo", "in range, lo moved from byte 0 to byte 2"),
        ("ready : 1", "ready : 3", "in struct tensor, owned moved from bit 353 to bit 355"),
        ("float f;", "short f;", "in struct tensor, f changed from float to short int"),
        ("(*done)(int)", "(*done)(long)", "done changed from void (int) * to void (long int) *"),
        ("char tag;", "char tag, more;", "in struct tensor, more is new, at byte 73"),
        ("F16, Q4", "Q4, F16", "in enum kind, F16 changed from 1 to 2"),
        (", Q4", "", "in enum kind, Q4 is gone"),
        ("struct tensor *next", "range *next", "next changed from struct tensor * to range *"),
        ("Q4", "Q4, Q8", None),
        ("int axis", "const int dimension", None),
        ("char tag", "char label", None),
        ("t != 0", "t->tag + axis", None),
        ("float scale", "typedef float real; real scale", None),
    ],
)
def test_c_changes_as_abidiff_sees_them(kit, was, now, expected):
    old, new = (kit.library(each, "-g") for each in (SOURCE, SOURCE.replace(was, now)))
    found = breaks(old, new)
    assert any(expected in each for each in found) if expected else not found
    assert abidiff_objects(old, new) == bool(found)


@pytest.mark.parametrize(
    ("was", "now", "expected"),
    [
        ("area(); virtual int edges", "edges(); virtual int area", "area moved from slot 0 to 1"),
        ("int b;", "long b;", "in struct n::Base, b changed from int to long int"),
        ("int side;", "float side;", "in class n::Shape, side changed from int to float"),
        ("return 3", "return side", None),
    ],
)
def test_cxx_changes_as_abidiff_sees_them(kit, was, now, expected):
    old, new = (kit.library(each, "-g", language="cc") for each in (CLASS, CLASS.replace(was, now)))
    found = breaks(old, new)
    assert any(expected in each for each in found) if expected else not found
    assert abidiff_objects(old, new) == bool(found)


@pytest.mark.parametrize(
    "flags",
    [
        ["-gdwarf-2"],
        ["-gdwarf-4", "-fdebug-types-section"],
        ["-gdwarf-5", "-fdebug-types-section"],
        ["-g", "-gz=zlib-gnu"],
        ["-g", "-Wl,--compress-debug-sections=zstd"],
        ["-g", "-O2", "-flto"],
        None,
    ],
)
def test_the_encoding_and_the_compiler_make_no_difference(kit, flags):
    def build(source):
        if flags:
            return kit.library(source, *flags)
        return kit.cross("x86_64-linux-gnu", source, "libdep.so", "-soname=libdep.so", debug=True)

    old = kit.library(SOURCE, "-g")
    diff = abi_diff(old, build(SOURCE))
    assert (diff.breaks, diff.untyped) == ([], [])
    assert breaks(build(SOURCE.replace(", Q4", ", Q4 = 7")), old) == [
        "in enum kind, Q4 changed from 7 to 2"
    ]


def test_without_types_on_both_sides_it_says_so(kit):
    old = kit.library(SOURCE, "-g")
    for flags in ([], ["-g1"], ["-g", "-gsplit-dwarf"]):
        diff = abi_diff(old, kit.library(SOURCE, *flags))
        assert (diff.breaks, diff.untyped) == ([], ["libdep.so"])
    assert "types not compared" in kernelyard("abi-diff", old, kit.library(SOURCE)).stdout


def test_debug_archives_beside_stripped_packages(kit, pack):
    def release(source):
        archive = kit.fresh("symbols.zip")
        return pack({"lib/libdep.so": split(kit, kit.library(source, "-g"), archive)}), archive

    (old, old_debug), (new, new_debug) = release(SOURCE), release(SOURCE.replace("[4]", "[5]"))
    assert abi_diff(old, new).untyped == ["lib/libdep.so"]
    assert abi_diff(old, new, old_debug=new_debug, new_debug=new_debug).untyped
    named = breaks(old, new, old_debug=old_debug, new_debug=new_debug)
    assert "struct tensor changed size" in named[0]
    old_debug.rename(f"{old}.debug.zip")
    new_debug.rename(f"{new}.debug.zip")
    shown = json.loads(kernelyard("abi-diff", old, new, "--json", code=1).stdout)
    assert [each["message"] for each in shown["breaks"]] == named
    Path(f"{new}.debug.zip").write_bytes(b"not a zip")
    with pytest.raises(InputError, match=r"debug\.zip is damaged"):
        abi_diff(old, new)


def test_shipped_headers_say_which_types_are_public(kit):
    def release(header, body):
        path = kit.text("api.h", header + "enum mode { FAST, EXACT };")
        source = f'#include "{path}"\n{body} int mode(void) {{ return EXACT; }}'
        return kit.wheel({"p/libdep.so": kit.library(source, "-g"), "p/include/api.h": path})

    old = release(HEADER, BODY)
    assert breaks(old, release(HEADER, BODY.replace("int used", "long more, used"))) == []
    assert breaks(old, release(HEADER.replace("char tag", "int tag"), BODY))
    unreached = release(HEADER + "\n#define FAST SLOW, FAST\n", BODY)
    assert "in enum mode, EXACT changed from 1 to 2" in breaks(old, unreached)


def test_debug_information_is_limited(kit, monkeypatch):
    library = kit.library(SOURCE, "-g", "-gz")
    monkeypatch.setattr(debug, "MAX_DWARF", 100)
    with pytest.raises(InputError, match="MiB of debug information"):
        abi_diff(library, library)


def test_forgetting_parsed_entries_changes_no_answer(kit, monkeypatch):
    source = "#include <map>\n#include <string>\nstruct S { std::map<int, std::string> m; %s x; };"
    old, new = (
        kit.library(source % kind + "void f(S *) {}", "-g", language="cc")
        for kind in ("int", "float")
    )
    assert breaks(old, new) == ["in struct S, x changed from int to float"]
    monkeypatch.setattr(dwarf, "MAX_PARSED", 0)
    assert breaks(old, new) == ["in struct S, x changed from int to float"]


def test_fuzzed_dwarf(kit):
    old, new = kit.library(SOURCE, "-g"), kit.fresh("libdep.so")
    listed = re.findall(
        r"\.debug_\w+ +PROGBITS +\w+ (\w+) (\w+)", run("readelf", "-SW", old).stdout
    )
    regions = [range(int(at, 16), int(at, 16) + int(size, 16)) for at, size in listed]
    refused = 0
    for data in mutations(old.read_bytes(), regions, 60):
        new.write_bytes(data)
        try:
            abi_diff(new, old).to_json()
        except InputError:
            refused += 1
    assert 0 < refused < 60
