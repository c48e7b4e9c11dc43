"""A project of several files, and which of them a build really compiles."""

import re
import tempfile
from pathlib import Path

from tests.support.project import SETUPTOOLS

SEVERAL = SETUPTOOLS | {
    "setup.py": """
        import glob
        from setuptools import Extension, setup

        sources, folders = sorted(glob.glob("*.c")), ["first", "second"]
        module = Extension("tinyops._C", sources, include_dirs=folders)
        setup(packages=["tinyops"], ext_modules=[module])
    """,
    "second/shared.h": "#define SHARED 1",
    "one.c": '#include "shared.h"\nconst char *one(void) { return "NONCE" + SHARED; }',
    "two.c": """
        #if __has_include("optional.h")
        #include "optional.h"
        #endif
        const char *two(void) { return "NONCE" __FILE__; }
    """,
}
ALL = {"answer.c", "one.c", "two.c"}


def compiled(project, *arguments, env=None):
    """Build its wheels. The result names a source once for each time that ccache lacked it."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "stats")
        project.build_wheel(*arguments, env={"CCACHE_STATSLOG": log} | (env or {}))
        return missed(log, project)


def calls(log):
    """Each source in ccache's log, and whether its object was cached."""
    found = re.findall(r"^# (.*)\n([^#]*)", log.read_text(), re.M) if log.exists() else []
    return [(Path(source).name, "cache_hit" in counters) for source, counters in found]


def missed(log, project):
    names = [name for name, is_cached in calls(log) if not is_cached]
    # A build system compiles files of its own too, to try the compiler.
    return sorted(name for name in names if (project.root / name).exists())
