"""The rules. Each takes a subject and yields findings, one for each file that it finds at fault."""

from kernelyard.audit.rules import (
    bound,
    bundled,
    contents,
    dyld,
    files,
    hardware,
    modules,
    needed,
    process,
    python_api,
    ranges,
    rpaths,
    segments,
    symbols,
    tags,
)

CHECKS = (
    *(needed.unresolved, needed.host_libraries, rpaths.rpaths),
    *(symbols.undefined, bound.undefined, dyld.refused),
    *(python_api.symbols, modules.init, modules.interpreters),
    *(ranges.numpy, ranges.torch, ranges.floors),
    *(process.shadowed, process.runtimes, process.fp_mode),
    *(bundled.vendored, bundled.duplicates),
    *(tags.libc, tags.interpreter, tags.machine),
    *(hardware.cpu_level, hardware.device_arch),
    *(segments.exec_stack, segments.static_tls, segments.alignment),
    *(files.types, files.build_paths),
    *(contents.collisions, contents.record, contents.size),
)
