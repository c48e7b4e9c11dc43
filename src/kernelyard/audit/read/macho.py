"""Mach-O files, thin and universal."""

import struct
from typing import Any

from kernelyard.audit.read.binary import Data, Export, ObjectFile, Strings, span
from kernelyard.errors import DamagedError

_THIN = {b"\xcf\xfa\xed\xfe": 32, b"\xce\xfa\xed\xfe": 28}
_UNIVERSAL = {b"\xca\xfe\xba\xbe": ">8xII4x", b"\xca\xfe\xba\xbf": ">8xQQ8x"}
# A Java class has the same magic, followed by a version of 45 or more.
_MAX_SLICES = 20
_MACHINES = {7: "i686", 0x01000007: "x86_64", 0x0100000C: "aarch64"}
_EXECUTE, _DYLIB, _BUNDLE = 2, 6, 8
_SYMTAB, _ID, _SEGMENT_64, _VERSION_MIN, _BUILD_VERSION = 0x2, 0xD, 0x19, 0x24, 0x32
_WEAK, _RPATH = 0x80000018, 0x8000001C
_LOADS = (0xC, _WEAK, 0x8000001F, 0x80000023)
_EXTERNAL_IN_SECTION = 0x0F
_UNTYPED = (Export(None, hidden=False, oldest=True, kind="untyped", size=0),)


def is_macho(head: bytes) -> bool:
    slices = int.from_bytes(head[4:8], "big")
    return head[:4] in _THIN or (head[:4] in _UNIVERSAL and 0 < slices <= _MAX_SLICES)


def read_macho(data: Data) -> list[ObjectFile]:
    """One binary for each architecture. Nothing for objects, archives and debug information."""
    if data[:4] in _THIN:
        return _read_slice(data, 0)
    layout, binaries = _UNIVERSAL[data[:4]], []
    for index in range(_unpack(">I", data, 4)[0]):
        offset, size = _unpack(layout, data, 8 + index * struct.calcsize(layout))
        if offset + size > len(data):
            raise DamagedError("an architecture's slice runs past the end of the file")
        if data[offset : offset + 4] in _THIN:
            binaries += _read_slice(data, offset)
    return binaries


def _unpack(layout: str, data: Data, offset: int) -> tuple[Any, ...]:
    return struct.unpack(layout, span(data, offset, struct.calcsize(layout), "header"))


def _read_slice(data: Data, base: int) -> list[ObjectFile]:
    cpu, kind, count, size = _unpack("<4xI4xIII", data, base)
    if kind not in (_EXECUTE, _DYLIB, _BUNDLE):
        return []
    machine = _MACHINES.get(cpu, f"macho-cpu-{cpu}")
    binary = ObjectFile("macho", machine, "program" if kind == _EXECUTE else "library")
    header = _THIN[data[base : base + 4]]
    commands, at, symbols = span(data, base + header, size, "list of load commands"), 0, None
    for _ in range(count):
        command, length = _unpack("<II", commands, at)
        if length < 8:
            raise DamagedError("a load command is too short")
        body = span(commands, at, length, "load command")
        at += length
        if command == _SYMTAB:
            symbols = _unpack("<IIII", body, 8)
        elif command == _SEGMENT_64 and base + sum(_unpack("<QQ", body, 40)) > len(data):
            raise DamagedError("a segment runs past the end of the file")
        else:
            _read_command(binary, command, body)
    if symbols:
        table, entries, names, length = symbols
        strings = Strings(span(data, base + names, length, "string table") + b"\0")
        row = struct.Struct("<IB11x" if header == 32 else "<IB7x")
        rows = row.iter_unpack(span(data, base + table, entries * row.size, "symbol table"))
        exported = strings.each([name for name, flags in rows if flags == _EXTERNAL_IN_SECTION])
        binary.exports = {name.removeprefix("_"): _UNTYPED for name in exported}
    return [binary]


def _read_command(binary: ObjectFile, command: int, body: bytes) -> None:
    if command in (*_LOADS, _ID, _RPATH):
        text = Strings(body + b"\0").at(_unpack("<I", body, 8)[0])
        if command == _ID:
            binary.soname = text
        elif command == _RPATH:
            binary.rpath.append(text)
            binary.rpath_kind = "LC_RPATH"
        else:
            binary.needed.append(text)
            if command == _WEAK:
                binary.optional.add(text)
    elif command in (_VERSION_MIN, _BUILD_VERSION):
        minor, major = _unpack("<xBH", body, 8 if command == _VERSION_MIN else 12)
        binary.macos = (major, minor)
