"""What changed in the types that two builds of a library show to their users."""

from collections import deque
from collections.abc import Collection, Iterator

from elftools.dwarf.die import DIE

from kernelyard.audit.abi import layouts
from kernelyard.audit.abi.dwarf import (
    ENUM,
    MAX_NESTING,
    RECORDS,
    TypeIndex,
    is_declaration,
    qualified,
    value,
)
from kernelyard.audit.abi.layouts import POINTERS, Field, spelled
from kernelyard.errors import DamagedError

Messages = Iterator[tuple[bool, str]]
"""Each change, and whether it is a break."""


class TypeComparison:
    """Types are compared by shape, so a new name or typedef for the same bytes is no change.

    `headers` are the file names that the package ships. If there are any, a type that is defined
    elsewhere and reached only through pointers is opaque to users, and may change freely.
    """

    def __init__(self, old: TypeIndex, new: TypeIndex, headers: Collection[str]) -> None:
        self._old, self._new, self._headers = old, new, headers
        self._pending: deque[tuple[DIE, DIE, str, str]] = deque()
        self._seen: set[object] = set()
        self._alike: dict[object, bool] = {}
        self._user = ""

    def changes(self) -> Messages:
        old, new = self._old, self._new
        for name in sorted(old.symbols.keys() & new.symbols.keys()):
            self._user = name
            self._relieve()
            yield from ((True, each) for each in self._symbol(old.symbols[name], new.symbols[name]))
        yield from self._drain()
        # A header's enum is often passed as an int, and its struct through a void pointer.
        self._user = ""
        for name in sorted(old.definitions.keys() & new.definitions.keys()):
            if self._headers and old.header(old.definitions[name]) in self._headers:
                self._same(old.definitions[name], new.definitions[name], label=name)
        yield from self._drain()

    def _relieve(self) -> None:
        self._old.relieve()
        self._new.relieve()

    def _symbol(self, was: DIE, now: DIE) -> Iterator[str]:
        old, new, name = self._old, self._new, self._user
        if was.tag != now.tag:
            return
        is_function = was.tag == "DW_TAG_subprogram"
        what = f"the result of {name}" if is_function else f"the type of {name}"
        yield from self._retyped(what, old.type_of(was), new.type_of(now))
        before, after = layouts.parameters(old, was), layouts.parameters(new, now)
        if len(before) != len(after):
            yield f"the parameters of {name} changed in number from {len(before)} to {len(after)}"
        elif layouts.is_variadic(old, was) != layouts.is_variadic(new, now):
            yield f"{name} is {'no longer' if layouts.is_variadic(old, was) else 'now'} variadic"
        else:
            for number, pair in enumerate(zip(before, after, strict=True), 1):
                yield from self._retyped(f"parameter {number} of {name}", *pair)

    def _retyped(self, what: str, was: DIE | None, now: DIE | None) -> Iterator[str]:
        if not self._same(was, now):
            yield f"{what} changed from {spelled(self._old, was)} to {spelled(self._new, now)}"

    def _same(
        self,
        was: DIE | None,
        now: DIE | None,
        depth: int = 0,
        *,
        pointed: bool = False,
        label: str = "",
    ) -> bool:
        """Whether they are one kind of type. Records and enums are queued, to be looked into."""
        a, b = self._old.bare(was), self._new.bare(now)
        if a is None or b is None:
            # Giving a void pointer a type, or taking it away, changes no call.
            return a is b or pointed
        if depth > MAX_NESTING:
            raise DamagedError(f"its types are nested over {MAX_NESTING} deep")
        if (a.tag in RECORDS and b.tag in RECORDS) or a.tag == b.tag == ENUM:
            if is_declaration(a) or is_declaration(b):
                return qualified(a) == qualified(b)
            # Under another name it is the same type only if it looks it.
            is_renamed = not label and spelled(self._old, was) != spelled(self._new, now)
            if is_renamed and _outline(self._old, a) != _outline(self._new, b):
                return False
            if not (pointed and self._headers and self._old.header(a) not in self._headers):
                self._queue(
                    a,
                    b,
                    spelled(self._old, was) if qualified(a) else label or spelled(self._old, was),
                )
            return True
        if (key := (*_places(a, b), pointed)) not in self._alike:
            self._alike[key] = self._same_shape(a, b, depth + 1, pointed)
        return self._alike[key]

    def _same_shape(self, a: DIE, b: DIE, depth: int, pointed: bool) -> bool:
        old, new = self._old, self._new
        if a.tag != b.tag:
            sizes = {value(each, "DW_AT_byte_size") for each in (a, b)}
            integers = all(
                e.tag == ENUM or value(e, "DW_AT_encoding") in range(5, 9) for e in (a, b)
            )
            return integers and len(sizes) == 1
        if a.tag == "DW_TAG_base_type":
            return all(
                value(a, key) == value(b, key) for key in ("DW_AT_encoding", "DW_AT_byte_size")
            )
        pairs = [(old.target(a), new.target(b))]
        if a.tag == "DW_TAG_subroutine_type":
            before, after = layouts.parameters(old, a), layouts.parameters(new, b)
            if len(before) != len(after):
                return False
            pairs, pointed = [*pairs, *zip(before, after, strict=True)], False
        alike = [self._same(*pair, depth, pointed=pointed or a.tag in POINTERS) for pair in pairs]
        return all(alike) and layouts.extents(a) == layouts.extents(b)

    def _queue(self, a: DIE, b: DIE, label: str) -> None:
        # Every unit that includes a header has its own copy of each type.
        names = (qualified(a), qualified(b), self._old.header(a))
        if (key := names if all(names[:2]) else _places(a, b)) not in self._seen:
            self._seen.add(key)
            self._pending.append((a, b, label, self._user))

    def _drain(self) -> Messages:
        while self._pending:
            self._relieve()
            a, b, label, self._user = self._pending.popleft()
            used = f" (used by {self._user})" if self._user else ""
            sizes = [value(each, "DW_AT_byte_size") for each in (a, b)]
            if sizes[0] != sizes[1]:
                yield True, f"{label} changed size from {sizes[0]} to {sizes[1]} bytes{used}"
            changes = _enumerators(a, b) if a.tag == ENUM else self._members(a, b)
            yield from ((is_break, f"in {label}, {text}") for is_break, text in changes)

    def _members(self, a: DIE, b: DIE) -> Messages:
        before, after = layouts.fields(self._old, a), layouts.fields(self._new, b)
        fresh = {name: field for name, field in after.items() if name not in before}
        for name, was in before.items():
            now = after.get(name)
            if now is None:
                heirs = (
                    n for n, f in fresh.items() if f[:2] == was[:2] and self._same(was.type, f.type)
                )
                if heir := next(heirs, None):
                    del fresh[heir]
                if name:
                    yield not heir, f"{name} is now named {heir}" if heir else f"{name} is gone"
                continue
            if was.bit != now.bit:
                yield True, f"{name} moved from {_place(was)} to {_place(now)}"
            if was.width != now.width:
                yield (
                    True,
                    f"{name} changed width from {was.width or 'all'} to {now.width or 'all'} bits",
                )
            yield from ((True, each) for each in self._retyped(name, was.type, now.type))
        for name, field in fresh.items():
            # Even in what was padding: old callers leave it unset.
            if name:
                yield b.tag != "DW_TAG_union_type", f"{name} is new, at {_place(field)}"
        old_slots, new_slots = layouts.virtual_slots(a), layouts.virtual_slots(b)
        for symbol, (name, slot) in old_slots.items():
            if symbol not in new_slots:
                yield True, f"the virtual function {name} is gone"
            elif (moved := new_slots[symbol][1]) != slot:
                yield True, f"the virtual function {name} moved from slot {slot} to {moved}"
        for symbol, (name, slot) in new_slots.items():
            # The tables of users' own subclasses are too short for it.
            if symbol not in old_slots and slot not in {each[1] for each in old_slots.values()}:
                yield True, f"the virtual function {name} is new, in slot {slot}"


def _outline(index: TypeIndex, die: DIE) -> tuple[object, ...]:
    return value(die, "DW_AT_byte_size"), [each.bit for each in layouts.fields(index, die).values()]


def _places(a: DIE, b: DIE) -> tuple[object, ...]:
    """What tells a pair apart, without keeping it in memory."""
    return a.cu, a.offset, b.cu, b.offset


def _enumerators(a: DIE, b: DIE) -> Messages:
    before, after = layouts.enumerators(a), layouts.enumerators(b)
    for name, number in before.items():
        if name not in after:
            yield True, f"{name} is gone"
        elif after[name] != number:
            yield True, f"{name} changed from {number} to {after[name]}"
    yield from ((False, f"{name} is new") for name in after if name not in before)


def _place(field: Field) -> str:
    return f"bit {field.bit}" if field.bit % 8 or field.width else f"byte {field.bit // 8}"
