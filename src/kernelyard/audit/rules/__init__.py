"""The rules. Each takes a subject and yields findings."""

from kernelyard.audit.rules import bundled, contents, hardware, needed, segments, symbols, tags

CHECKS = (
    needed.rpaths,
    needed.unresolved,
    symbols.undefined,
    bundled.vendored,
    bundled.duplicates,
    tags.libc,
    tags.machine,
    hardware.cpu_level,
    hardware.device_arch,
    segments.exec_stack,
    segments.static_tls,
    segments.alignment,
    contents.collisions,
    contents.record,
    contents.size,
)
