"""Long steps: each has a title and a log, and runs its commands through one runner.

A step announces itself on the `kernelyard` logger, with itself as the record's `step` and
"started", "done" or "failed" as its `state`. The CLI turns those records into progress.
"""

import logging
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kernelyard.errors import KernelyardError
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.secrets import in_variables, redact

logger = logging.getLogger("kernelyard")

# What every child inherits: never how to compile, or where to find libraries.
_BASIC = re.compile(
    r"PATH|USER|LOGNAME|TMPDIR|CCACHE_(DISABLE|MAXSIZE|STATSLOG)|CMAKE_BUILD_PARALLEL_LEVEL"
    # On Windows, programs need these to start, to open a socket and to know the machine.
    r"|SYSTEM(ROOT|DRIVE)|WINDIR|COMSPEC|PATHEXT|TE?MP|USER(PROFILE|NAME)|(LOCAL)?APPDATA"
    r"|PROGRAMDATA|PROCESSOR_\w+|NUMBER_OF_PROCESSORS"
)
# How to reach the network, and the logins for it. A build step is given none of these.
_NETWORK = re.compile(
    r"HOME|XDG_\w+|(?i:\w+_proxy)|SSL_CERT_\w+|\w+_CA_BUNDLE|GIT_SS\w+|SSH_AUTH_SOCK|NETRC"
    r"|PIP_(?!TARGET|PREFIX|USER|REQUIRE_\w+)\w+|DOCKER_\w+|CONTAINERS?_\w+"
)
_ERROR_LINE = re.compile(r"\berror\b ?[:(]|\wError\b|^CMake Error|undefined reference", re.I)
_EXCERPT_LINES = 5


def shell_line(words: Sequence[str], variables: Mapping[str, str]) -> str:
    """A command as it would be typed."""
    settings = (f"{name}={shlex.quote(value)}" for name, value in variables.items())
    command = subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
    return " ".join([*settings, command])


def build_environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if _BASIC.fullmatch(name)}
    return kept | {"LC_ALL": "C.UTF-8", "PYTHONNOUSERSITE": "1", "PYTHONUNBUFFERED": "1"}


def clean_environment() -> dict[str, str]:
    network = {name: value for name, value in os.environ.items() if _NETWORK.fullmatch(name)}
    return build_environment() | network


def new_log(cache: Cache, title: str) -> Path:
    slug = re.sub(r"\W+", "-", title.lower()).strip("-")[:80]
    return cache.folder("logs") / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}-{slug}.log"


@dataclass(frozen=True)
class Step:
    title: str
    log: Path
    started: float

    def note(self, text: str) -> None:
        with self.log.open("a", encoding="utf-8") as log:
            log.write(redact(text) + "\n")

    def run(
        self,
        command: Sequence[str | Path],
        *,
        remedy: str,
        cwd: Path | None = None,
        env: Mapping[str, str | Path] | None = None,
        inherited: Mapping[str, str] | None = None,
    ) -> str:
        """Run `command` with `env` added to `inherited`, and return what it printed.

        By default it inherits the clean environment.
        """
        words = [str(word) for word in command]
        added = {name: str(value) for name, value in (env or {}).items()}
        secrets = in_variables(os.environ | added)
        self.note(redact(f"$ cd {cwd or Path.cwd()}\n$ {shell_line(words, added)}", secrets))
        try:
            process = subprocess.Popen(
                words,
                cwd=cwd,
                env={**(inherited or clean_environment()), **added},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                umask=-1 if sys.platform == "win32" else 0o022,
            )
        except OSError as error:
            raise KernelyardError(f"cannot run {words[0]}: {error.strerror}", remedy) from error
        lines = []
        with process, self.log.open("a", buffering=1, encoding="utf-8") as log:
            try:
                for line in process.stdout or ():
                    lines.append(redact(line, secrets))
                    log.write(lines[-1])
            except BaseException:
                process.terminate()
                raise
        if process.returncode:
            raise KernelyardError(
                f"{self.title} failed (exit {process.returncode}):\n{_excerpt(lines)}", remedy
            )
        return "".join(lines)


def _excerpt(lines: list[str]) -> str:
    """The lines that hold the cause: from the first error on or, with none in sight, the last."""
    said = [line.rstrip() for line in lines if line.strip()]
    # pytest and Python quote source, which may name errors, before they say what was raised.
    if raised := [line[1:] for line in said if line.startswith("E  ")]:
        tests = [found[0] for line in said if (found := re.match(r"(FAILED|ERROR) \S+::\S+", line))]
        shown = list(dict.fromkeys(line.strip() for line in [*tests[:3], *raised]))
    else:
        outside = [line.strip() for line in _without_frames(said)]
        errors = (index for index, line in enumerate(outside) if _ERROR_LINE.search(line))
        shown = outside[next(errors, -_EXCERPT_LINES) :]
    return "\n".join(f"  {line[:300]}" for line in shown[:_EXCERPT_LINES])


def _without_frames(lines: list[str]) -> Iterator[str]:
    """Of a traceback, only the exception is kept."""
    in_frames = False
    for line in lines:
        in_frames = line.lstrip().startswith("Traceback") or (in_frames and line[0].isspace())
        if not in_frames:
            yield line


@contextmanager
def step(cache: Cache, title: str) -> Iterator[Step]:
    current = Step(title, new_log(cache, title), time.monotonic())
    current.note(title)
    logger.info("%s", title, extra={"step": current, "state": "started"})
    state = "failed"
    try:
        yield current
        state = "done"
    except KernelyardError as error:
        if error.log is None:
            current.note(error.cause)
            error.log = current.log
        raise
    finally:
        logger.info("%s: %s", title, state, extra={"step": current, "state": state})
