"""A binary's DWARF, indexed by exported symbol and by type name. pyelftools decodes it."""

import io
import posixpath
import re
from collections.abc import Collection, Iterator
from typing import Any, cast

from elftools.dwarf.die import DIE
from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

from kernelyard.audit.abi.debug import Dwarf
from kernelyard.errors import DamagedError

RECORDS = ("DW_TAG_structure_type", "DW_TAG_class_type", "DW_TAG_union_type")
ENUM = "DW_TAG_enumeration_type"
MAX_NESTING = 64
MAX_PARSED = 250_000
"""The entries that stay parsed, at about a kilobyte each."""

# What names or qualifies a type without changing how it is passed or laid out.
_TRANSPARENT = tuple(
    f"DW_TAG_{each}" for each in ("typedef", "const_type", "volatile_type", "restrict_type")
)
_ORIGINS = ("DW_AT_abstract_origin", "DW_AT_specification")
# In the order of DWARFInfo's parameters.
_SECTIONS = (
    "info aranges abbrev frame eh_frame str loc ranges line pubtypes pubnames addr str_offsets "
    "line_str loclists rnglists sup altlink types"
)


class TypeIndex:
    def __init__(self, dwarf: Dwarf, exports: Collection[str]) -> None:
        where, sections = dwarf
        config = DwarfConfig(where.order == "<", where.machine, where.bits // 8)
        described: list[Any] = [
            DebugSectionDescriptor(io.BytesIO(body), name, 0, len(body), 0) if body else None
            for name in _SECTIONS.split()
            for body in [sections.get(name)]
        ]
        self._info = DWARFInfo(config, *described)
        self._files: dict[int, list[str]] = {}
        self._signed: dict[int, tuple[Any, int]] = {}
        self._typed_units: set[int] = set()
        self._exports = exports
        self.symbols: dict[str, DIE] = {}
        self.definitions: dict[str, DIE] = {}
        """Records and enums, by qualified name. An unnamed one goes by its typedef's."""
        units: list[Any] = [*self._info.iter_CUs(), *self._info.iter_TUs()]
        self._units, self._steps = units, 0
        for unit in units:
            # A type unit holds one type, which others refer to by its signature.
            if signature := unit.header.get("type_signature") or unit.header.get("signature"):
                start = getattr(unit, "tu_offset", None) or unit.cu_offset
                self._signed[signature] = (unit, start + unit["type_offset"])
        for unit in units:
            self._index(unit.get_top_DIE(), 0)
        # -g1 describes functions without their types, which would read as `void f()`.
        self.symbols = {n: die for n, die in self.symbols.items() if self._is_typed(die)}

    def relieve(self) -> None:
        """pyelftools keeps every entry that it has parsed, and has no way to ask it not to.

        An entry that is held past this must know its parent already: it cannot find it later.
        """
        self._steps += 1
        if self._steps % 256 or sum(len(unit._dielist) for unit in self._units) <= MAX_PARSED:
            return
        for unit in self._units:
            del unit._dielist[1:], unit._diemap[1:]

    def _index(self, scope: DIE, depth: int) -> None:
        if depth > MAX_NESTING:
            raise DamagedError(f"its namespaces are nested over {MAX_NESTING} deep")
        for die in scope.iter_children():
            self.relieve()
            if die.tag == "DW_TAG_namespace":
                self._index(die, depth + 1)
            elif die.tag in ("DW_TAG_subprogram", "DW_TAG_variable"):
                self._index_symbol(die)
            elif str(die.tag).endswith(("_type", "_typedef")):
                self._typed_units.add(die.cu.cu_offset)
                body = self.target(die) if die.tag == "DW_TAG_typedef" else die
                defines = body and body.tag in (*RECORDS, ENUM) and not is_declaration(body)
                if body and defines and name_of(die) and (body is die or not name_of(body)):
                    body.get_parent()
                    self.definitions.setdefault(qualified(die), body)

    def _index_symbol(self, die: DIE) -> None:
        if is_declaration(die):
            return
        chain = list(self.origins(die))
        linkage = ("DW_AT_linkage_name", "DW_AT_MIPS_linkage_name", "DW_AT_name")
        name = next(filter(None, (name_of(each, key) for key in linkage for each in chain)), "")
        # A static function may share its name with an exported one.
        if name in self._exports and any(value(each, "DW_AT_external") for each in chain):
            self.symbols.setdefault(name, die)

    def _is_typed(self, die: DIE) -> bool:
        return any(
            each.cu.cu_offset in self._typed_units
            or {"DW_AT_prototyped", "DW_AT_type"} & each.attributes.keys()
            for each in self.origins(die)
        )

    def origins(self, die: DIE) -> Iterator[DIE]:
        """It, then the entries that it takes its name and type from."""
        for _ in range(MAX_NESTING):
            yield die
            following = next(filter(None, (self.target(die, key) for key in _ORIGINS)), None)
            if following is None:
                return
            die = following
        raise DamagedError("an entry is its own origin")

    def target(self, die: DIE, key: str = "DW_AT_type") -> DIE | None:
        if (attribute := die.attributes.get(key)) is None:
            return None
        if attribute.form == "DW_FORM_ref_sig8":
            unit, offset = self._signed[attribute.value]
            return cast(DIE, unit._get_cached_DIE(offset))
        return die.get_DIE_from_attribute(key)

    def type_of(self, die: DIE) -> DIE | None:
        """Its type as it was written. None is void."""
        return next(filter(None, map(self.target, self.origins(die))), None)

    def bare(self, die: DIE | None) -> DIE | None:
        """Without typedefs and qualifiers, and defined if any unit defines it."""
        for _ in range(MAX_NESTING):
            if die is None:
                return None
            if die.tag in _TRANSPARENT:
                die = self.target(die)
            elif "DW_AT_signature" in die.attributes:
                die = self.target(die, "DW_AT_signature")
            else:
                return self.definitions.get(qualified(die), die) if is_declaration(die) else die
        raise DamagedError(f"its typedefs are nested over {MAX_NESTING} deep")

    def header(self, die: DIE) -> str:
        """The name of the file that defines it, without the folder."""
        unit: Any = die.cu
        if (key := value(unit.get_top_DIE(), "DW_AT_stmt_list")) not in self._files:
            program = self._info.line_program_for_CU(unit) if key is not None else None
            names = [each.name for each in program["file_entry"]] if program else []
            # Files count from one until DWARF 5.
            first = [b""] if program and program["version"] < 5 else []
            self._files[key] = [each.decode(errors="replace") for each in first + names]
        files, number = self._files[key], value(die, "DW_AT_decl_file")
        known = number is not None and number < len(files)
        return posixpath.basename(files[number].replace("\\", "/")) if known else ""


def value(die: DIE, key: str) -> Any:
    attribute = die.attributes.get(key)
    return None if attribute is None else attribute.value


def name_of(die: DIE, key: str = "DW_AT_name") -> str:
    name = value(die, key)
    return name.decode(errors="replace") if isinstance(name, bytes) else ""


def qualified(die: DIE) -> str:
    names, scope = [name_of(die)], die.get_parent()
    while scope is not None and not re.search("_unit$", str(scope.tag)):
        names.append(name_of(scope))
        scope = scope.get_parent()
    return "::".join(filter(None, reversed(names))) if names[0] else ""


def is_declaration(die: DIE) -> bool:
    return bool(value(die, "DW_AT_declaration"))


def children(die: DIE, *tags: str) -> list[DIE]:
    return [each for each in die.iter_children() if each.tag in tags]
