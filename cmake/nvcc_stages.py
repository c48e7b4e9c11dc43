"""A compiler launcher that runs nvcc's stages itself, and caches each slow one by its input.

ccache sees one nvcc call as a whole, so a build for another GPU repeats all of it. Here the device
front end, the assembler and the host compile are cached apart. The host compile is then the same
for every GPU, because the device code is joined to it only when it is assembled. Folder names are
replaced before any stage hashes them into a symbol, so objects are the same wherever made.
"""

import argparse
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

INLINE_FATBIN = re.compile(rb'("fatbinData:\\n"\n)(?:"\.quad [^\n]*\n)+')


@dataclass(frozen=True)
class Stages:
    folder: Path
    env: dict[str, str]
    cache: Path
    compiler_id: str
    renames: list[tuple[str, str]]

    def run(self, words: Sequence[str]) -> None:
        if status := subprocess.run(words, cwd=self.folder, env=self.env).returncode:
            raise SystemExit(status)

    def renamed(self, text: str) -> str:
        for old, new in self.renames:
            text = text.replace(old, new)
        return text

    def rewrite(self, name: str, change: Callable[[str], str]) -> None:
        path = self.folder / name
        path.write_text(change(path.read_text("latin-1")), "latin-1")

    def cached(self, words: Sequence[str], inputs: Sequence[str], outputs: Sequence[str]) -> None:
        if os.environ.get("CCACHE_DISABLE"):
            self.run(words)
            return
        key = hashlib.sha256(self.renamed(shlex.join([self.compiler_id, *words])).encode())
        for name in inputs:
            key.update(hashlib.sha256((self.folder / name).read_bytes()).digest())
        entry = self.cache / key.hexdigest()[:32]
        if all((entry / name).is_file() for name in outputs):
            print(f"nvcc stage from the cache: {outputs[0]}")
            for name in outputs:
                shutil.copyfile(entry / name, self.folder / name)
            return
        self.run(words)
        entry.mkdir(parents=True, exist_ok=True)
        for name in outputs:
            partial = entry / f"{name}.{self.folder.name}"
            shutil.copyfile(self.folder / name, partial)
            partial.replace(entry / name)

    def dispatch(self, words: list[str], depfile: list[str]) -> None:
        def value(option: str) -> str:
            return words[words.index(option) + 1]

        program = Path(words[0]).name
        if program in ("cudafe++", "cicc", "fatbinary"):
            words = [words[0], *map(self.renamed, words[1:])]
        if "-E" in words:
            self.run([*words, *depfile])
            self.rewrite(value("-o"), self.renamed)
        elif program == "cicc":
            inputs, outputs = [words[words.index("-o") - 1]], [value("-o")]
            outputs += [value("--stub_file_name")]
            module_id = outputs if "--gen_module_id_file" in words else inputs
            module_id.append(value("--module_id_file_name"))
            self.cached(words, inputs, outputs)
        elif program == "ptxas":
            self.cached(words, [words[words.index("-o") - 1]], [value("-o")])
        elif "-c" in words:
            self.host_compile(words)
        else:
            self.run(words)

    def host_compile(self, words: list[str]) -> None:
        *command, source, _, output = words
        for path in self.folder.glob("*.fatbin.c"):
            include = rb'\1".incbin \\"%s\\"\\n"\n' % path.stem.encode()
            text = INLINE_FATBIN.sub(include, path.read_bytes())
            path.write_bytes(re.sub(rb"fatbinData\[\d+\]", b"fatbinData[]", text))
        command.remove("-c")
        self.run([*command, "-E", "-P", source, "-o", "host.ii"])
        self.rewrite("host.ii", lambda text: renumber(self.renamed(text)))
        flags = [word for word in command if not word.startswith(("-D", "-I"))]
        compile_only = [*flags, "-w", "-fpreprocessed", "-S", "host.ii", "-o", "host.s"]
        self.cached(compile_only, ["host.ii"], ["host.s"])
        self.run([command[0], "-c", "host.s", "-o", output])


def renumber(text: str) -> str:
    """The front end's temporaries are numbered differently for each GPU."""
    seen: dict[str, int] = {}
    return re.sub(r"\b__T\d+\b", lambda name: f"__T{seen.setdefault(name[0], len(seen))}", text)


def take(words: list[str], option: str) -> str:
    """Remove an option from `words`, and return its value."""
    index = words.index(option)
    del words[index]
    return words.pop(index)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--compiler-id", required=True)
    parser.add_argument("--map", action="append", default=[], metavar="OLD=NEW")
    parser.add_argument("nvcc", nargs="+")
    options = parser.parse_args()
    if mask := os.environ.get("CCACHE_UMASK"):
        os.umask(int(mask, 8))

    nvcc: list[str] = options.nvcc
    output = Path(take(nvcc, "-o")).absolute()
    depfile = []
    if "-MD" in nvcc:
        nvcc.remove("-MD")
        depfile = ["-MD", "-MT", take(nvcc, "-MT"), "-MF", os.path.abspath(take(nvcc, "-MF"))]
    nvcc += [
        "--dryrun",
        "--keep",
        "--keep-dir",
        ".",
        f"-frandom-seed={output.name}",
        "-o",
        str(output),
    ]

    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        plan = subprocess.run(nvcc, cwd=folder, stderr=subprocess.PIPE, text=True)
        if plan.returncode:
            sys.exit(plan.stderr)
        renames = [(old, new) for old, _, new in (each.rpartition("=") for each in options.map)]
        stages = Stages(Path(folder), dict(os.environ), options.cache, options.compiler_id, renames)
        for line in re.findall(r"^#\$ (.*)", plan.stderr, re.MULTILINE):
            if setting := re.fullmatch(r"(\w+)=(.*)", line):
                stages.env[setting[1]] = setting[2].strip()
            else:
                words = shlex.split(line.replace("$CICC_PATH", stages.env.get("CICC_PATH", "")))
                stages.dispatch(words, depfile)


if __name__ == "__main__":
    main()
