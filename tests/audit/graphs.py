"""Random graphs of real libraries, judged by the real loader and by the audit."""

import os
import random
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kernelyard.audit import audit
from tests.audit.kit import LINUX, Kit
from tests.support.commands import program, run

SLOTS = 5
FOLDERS = ("a", "b", "a/sub", "c")
# How a library defines its symbol: a version script, and any .symver lines.
VERSIONINGS = {
    "none": (None, ""),
    "V1": ("V1 { f?; };", ""),
    "V2": ("V1 { }; V2 { f?; } V1;", ""),
    "base": ("V1 { }; V2 { } V1;", ""),
    "both": ("V1 { }; V2 { } V1;", ".symver old,f?@V1\n.symver new,f?@@V2"),
    "hidden V1": ("V1 { }; V2 { } V1;", ".symver old,f?@V1"),
    "hidden V2": ("V1 { }; V2 { } V1;", ".symver old,f?@V2"),
}
JUDGE = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
int main(int count, char **words) {
  struct link_map *map;
  void *handle = dlopen(words[1], RTLD_NOW);
  if (!handle) return fputs(dlerror(), stderr), 1;
  for (dlinfo(handle, RTLD_DI_LINKMAP, &map); map; map = map->l_next) puts(map->l_name);
}
"""


@dataclass(frozen=True)
class Outcome:
    seed: int
    root: Path
    real: list[str] | None
    """The files that dlopen loaded, in order; None if it refused."""
    complaint: str
    wheels: tuple[Path, Path] | None

    def modelled(self):
        """The same list by the audit, from the files on disk or from wheels of them."""
        target, *beside = self.wheels or (self.root,)
        (artifact,) = audit([target], with_=beside, explain=True).artifacts
        if any(
            each.rule in ("needed-unresolved", "symbol-undefined") for each in artifact.findings
        ):
            assert not artifact.ok
            return None
        base = self.root.parents[1] if self.wheels else self.root.parent
        rows = sorted(artifact.tree, key=lambda each: each.depth)
        files = (each.file.split()[0] for each in rows if each.file)
        return list(dict.fromkeys(str((base / each).resolve()) for each in files))


def musl_judge(kit):
    out = kit.fresh("judge")
    run(program("musl-gcc"), kit.text("judge.c", JUDGE), "-o", out)
    return out


class Graphs:
    """Objects are assembled once, and each graph only links them."""

    def __init__(self, folder, *, musl=False):
        self.kit, self.ld, self.musl = Kit(folder), program("ld"), musl
        self.object, self.stub = cache(self._object), cache(self._stub)
        if musl:
            self.judge = musl_judge(self.kit)
            self.libc = self._link(
                self.kit.fresh("c"), "-soname=libc.musl-x86_64.so.1", self.object("")
            )
        else:
            self.judge = self.kit.program(JUDGE, "-ldl")
            self.libc = run("gcc", "-print-file-name=libc.so.6").stdout.strip()
        self.script = cache(lambda text: self.kit.text("versions", text))

    def _object(self, assembly):
        out, source = self.kit.fresh("o.o"), self.kit.text("s.s", assembly + "\n")
        run(program("as"), "--noexecstack", source, "-o", out)
        return out

    def _link(self, out, *arguments):
        out.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([self.ld, "-shared", "-o", out, *arguments], check=True)
        return out

    def _definition(self, slot, versioning):
        script, symver = VERSIONINGS[versioning]
        names = [name for name in ("old", "new") if name in symver] or ["f?"]
        code = "".join(f".globl {name}\n.type {name},@function\n{name}: ret\n" for name in names)
        flags = ["--version-script", self.script(script.replace("?", str(slot)))] if script else []
        return [self.object((code + symver).replace("?", str(slot))), *flags]

    def _stub(self, slot, soname, versioning):
        """What a library is linked against, which need not be what it meets when it is loaded."""
        definition = self._definition(slot, versioning)
        return self._link(self.kit.fresh("stub.so"), "-soname", soname, *definition)

    def make(self, seed):
        chance, top = random.Random(seed), self.kit.fresh("graph")
        size, in_wheels = chance.randint(2, SLOTS), seed % 3 == 0 or self.musl
        homes = [chance.choice(FOLDERS[: 2 if slot == 0 else 4]) for slot in range(size)]
        plan = [chance.choice(("none", "none", "V1", "V2")) for _ in range(size)]
        for slot, home in enumerate(homes):
            copies = {home: True}
            if slot and chance.random() < 0.25:
                copies.setdefault(chance.choice(FOLDERS), False)
            for folder, is_main in copies.items():
                path = top / folder / f"lib{slot}.so"
                if not is_main and (odd := chance.random()) < 0.4:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    if odd < 0.1 or in_wheels:
                        path.write_text(f"lib{slot}.so.1")
                    else:
                        path.symlink_to(os.path.relpath(top / home / path.name, path.parent))
                else:
                    self._library(chance, path, top, slot, homes, plan)
        root = top / homes[0] / "lib0.so"
        result = subprocess.run([self.judge, root], capture_output=True, text=True, env={})
        real = [str(Path(line).resolve()) for line in result.stdout.splitlines()]
        wheels = None
        if in_wheels:
            files = {str(each.relative_to(top)): each for each in sorted(top.rglob("*.so"))}
            own = {f"{homes[0]}/lib0.so": files.pop(f"{homes[0]}/lib0.so")}
            tag = "py3-none-musllinux_1_2_x86_64" if self.musl else LINUX
            wheels = (self.kit.wheel(own, tag=tag), self.kit.wheel(files, name="rest", tag=tag))
        return Outcome(seed, root, None if result.returncode else real, result.stderr, wheels)

    def _library(self, chance, path, top, slot, homes, plan):
        def rarely(odds):
            return chance.random() < odds

        size = len(homes)
        arguments = [self.object(".text"), f"--hash-style={chance.choice(('gnu', 'sysv'))}"]
        if not rarely(0.04):
            versioning = chance.choice(list(VERSIONINGS)) if rarely(0.25) else plan[slot]
            arguments += self._definition(slot, versioning)
        if not rarely(0.15):
            arguments += ["-soname", f"lib{chance.randrange(size) if rarely(0.08) else slot}.so"]
        # Mostly a chain, with some forks and a few cycles.
        needs = [
            other
            for other in range(size)
            if other != slot
            and rarely(0.85 if other == slot + 1 else 0.3 if other > slot else 0.05)
        ]
        chance.shuffle(needs)
        for other in range(size):
            if other != slot and rarely(0.8 if other in needs else 0.06):
                weak = f".weak f{other}\n" if rarely(0.2) else ""
                use = chance.choice((f"call f{other}@PLT", f".data\n.quad f{other}"))
                arguments.append(self.object(weak + use))
        if rarely(0.3):
            arguments += [self.object("call getpid@PLT"), self.libc]
        for other in needs:
            soname = f"$ORIGIN/lib{other}.so" if rarely(0.03) else f"lib{other}.so"
            arguments.append(self.stub(other, soname, plan[other]))
        folders = [homes[other] for other in needs if rarely(0.85 if slot == 0 else 0.45)]
        folders += [each for each in FOLDERS if rarely(0.55 if slot == 0 else 0.1)]
        chance.shuffle(folders)
        for folder in dict.fromkeys(folders):
            origin = chance.choice(("$ORIGIN", "${ORIGIN}")) + ("/sub/.." if rarely(0.06) else "")
            arguments += ["-rpath", f"{origin}/{os.path.relpath(top / folder, path.parent)}"]
        arguments.append("--enable-new-dtags" if rarely(0.4) else "--disable-new-dtags")
        self._link(path, *arguments)
