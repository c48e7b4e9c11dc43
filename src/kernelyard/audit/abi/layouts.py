"""What DWARF says of one type: how to spell it, and where its members lie."""

from collections.abc import Iterator
from typing import NamedTuple

from elftools.dwarf.die import DIE

from kernelyard.audit.abi.dwarf import (
    ENUM,
    RECORDS,
    TypeIndex,
    children,
    is_declaration,
    name_of,
    qualified,
    value,
)
from kernelyard.errors import DamagedError

POINTERS = {
    "DW_TAG_pointer_type": "*",
    "DW_TAG_reference_type": "&",
    "DW_TAG_rvalue_reference_type": "&&",
    "DW_TAG_ptr_to_member_type": "::*",
}
_KEYWORDS = dict(zip((*RECORDS, ENUM), ("struct", "class", "union", "enum"), strict=True))
_MAX_SPELLED, _MAX_UNNAMED, _MAX_FIELDS = 8, 16, 100_000


class Field(NamedTuple):
    bit: int
    width: int | None
    """Of a bit-field."""
    type: DIE | None


def spelled(index: TypeIndex, die: DIE | None, depth: int = 0) -> str:
    bare = index.bare(die)
    if die is None or bare is None:
        return "void"
    if depth > _MAX_SPELLED:
        return "..."
    if bare.tag in _KEYWORDS:
        name = qualified(bare)
        return f"{_KEYWORDS[bare.tag]} {name}" if name else name_of(die) or _KEYWORDS[bare.tag]
    if name_of(bare):
        return name_of(bare)
    inner = spelled(index, index.target(bare), depth + 1)
    if bare.tag in POINTERS:
        return f"{inner} {POINTERS[bare.tag]}"
    if bare.tag == "DW_TAG_array_type":
        return inner + "".join(f"[{'' if each is None else each}]" for each in extents(bare))
    if bare.tag == "DW_TAG_subroutine_type":
        # Deeper, so that a function of many functions cannot spell out to gigabytes.
        listed = (spelled(index, each, depth + 4) for each in parameters(index, bare)[:12])
        return f"{inner} ({', '.join(listed)})"
    return inner


def extents(array: DIE) -> list[int | None]:
    """None for a dimension that is not a constant."""
    found: list[int | None] = []
    for each in children(array, "DW_TAG_subrange_type"):
        count, last = value(each, "DW_AT_count"), value(each, "DW_AT_upper_bound")
        found.append(count if type(count) is int else last + 1 if type(last) is int else None)
    return found


def parameters(index: TypeIndex, function: DIE) -> list[DIE | None]:
    # An inlined function's own copy may have lost some; its origin lists them all.
    *_, declared = index.origins(function)
    return [index.type_of(each) for each in children(declared, "DW_TAG_formal_parameter")]


def is_variadic(index: TypeIndex, function: DIE) -> bool:
    *_, declared = index.origins(function)
    return bool(children(declared, "DW_TAG_unspecified_parameters"))


def fields(index: TypeIndex, record: DIE) -> dict[str, Field]:
    """Its data members and bases. Those of an unnamed struct or union count as its own."""
    found = {}
    for count, (name, field) in enumerate(_fields(index, record, 0, 0)):
        if count > _MAX_FIELDS:
            raise DamagedError(f"a type has over {_MAX_FIELDS:,} members")
        found[name] = field
    return found


def _fields(index: TypeIndex, record: DIE, base: int, depth: int) -> Iterator[tuple[str, Field]]:
    if depth > _MAX_UNNAMED:
        raise DamagedError(f"its unnamed types are nested over {_MAX_UNNAMED} deep")
    for each in children(record, "DW_TAG_member", "DW_TAG_inheritance"):
        if is_declaration(each):
            continue
        kind, width = index.target(each), value(each, "DW_AT_bit_size")
        bit = base + (value(each, "DW_AT_data_bit_offset") or 8 * _offset(each))
        if (from_top := value(each, "DW_AT_bit_offset")) is not None:
            # Before DWARF 4, a bit-field counts from the high end of its storage.
            storage = 8 * (value(each, "DW_AT_byte_size") or 0)
            bit += storage - from_top - width if each.dwarfinfo.config.little_endian else from_top
        bare = index.bare(kind)
        if each.tag == "DW_TAG_inheritance":
            yield f"the base {spelled(index, kind)}", Field(bit, None, kind)
        elif name_of(each):
            # The compilers name the pointer to virtual functions differently.
            is_table = name_of(each).startswith("_vptr")
            yield (
                "_vptr" if is_table else name_of(each),
                Field(bit, width, None if is_table else kind),
            )
        elif bare is not None and bare.tag in RECORDS:
            yield "", Field(0, None, None)  # It counts towards the limit, even if it is empty.
            yield from _fields(index, bare, bit, depth + 1)


def _offset(member: DIE) -> int:
    location = value(member, "DW_AT_data_member_location")
    return _operand(location) if isinstance(location, list) else location or 0


def _operand(expression: list[int]) -> int:
    """The number in an expression of one operation, such as DW_OP_constu 3."""
    return sum((byte & 127) << 7 * place for place, byte in enumerate(expression[1:11]))


def virtual_slots(record: DIE) -> dict[str, tuple[str, int]]:
    """Each virtual function's name and slot, by its symbol."""
    return {
        name_of(each, "DW_AT_linkage_name") or name_of(each): (name_of(each), _operand(slot))
        for each in children(record, "DW_TAG_subprogram")
        # Only clang gives a destructor a slot.
        if (slot := value(each, "DW_AT_vtable_elem_location")) and name_of(each)[:1] != "~"
    }


def enumerators(enum: DIE) -> dict[str, int]:
    bits = 8 * min(value(enum, "DW_AT_byte_size") or 4, 16)
    found = {name_of(e): value(e, "DW_AT_const_value") for e in children(enum, "DW_TAG_enumerator")}
    # One compiler writes as signed what another writes as unsigned.
    half = 1 << bits - 1
    return {name: (n + half) % (2 * half) - half for name, n in found.items() if type(n) is int}
