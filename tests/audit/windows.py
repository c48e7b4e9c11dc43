"""Real DLLs from clang and lld, and wine's loader as their judge."""

from functools import cached_property
from pathlib import Path

from tests.support.commands import program, run

TAG = "cp312-cp312-win_amd64"
# Loads each argument as Python loads a module, and prints 1 or 0. One that starts with + is a
# folder for AddDllDirectory, which holds for the next load.
JUDGE = r"""
typedef unsigned short wide;
wide *GetCommandLineW(void); void *LoadLibraryExW(wide *, void *, int); int FreeLibrary(void *);
void *AddDllDirectory(wide *); int RemoveDllDirectory(void *); void *GetStdHandle(int);
int WriteFile(void *, const char *, int, int *, void *); void ExitProcess(int);
int SetErrorMode(int);
void start(void) {
  void *added[8], *module; int count = 0, written; wide *word = GetCommandLineW(), *end;
  SetErrorMode(0x8003);
  while (*word && *word != ' ') word++;
  for (int more = *word; more; word = end) {
    for (end = ++word; *end && *end != ' ';) end++;
    more = *end, *end = 0;
    if (*word == '+') { added[count++] = AddDllDirectory(word + 1); continue; }
    module = LoadLibraryExW(word, 0, 0x1100);
    WriteFile(GetStdHandle(-11), module ? "1" : "0", 1, &written, 0);
    if (module) FreeLibrary(module);
    while (count) RemoveDllDirectory(added[--count]);
  }
  ExitProcess(0);
}
"""
KERNEL32 = (
    "GetCommandLineW LoadLibraryExW FreeLibrary AddDllDirectory RemoveDllDirectory GetStdHandle "
    "WriteFile ExitProcess SetErrorMode"
)
MACHINES = {
    "x86": ("i686", "i386"),
    "x64": ("x86_64", "i386:x86-64"),
    "arm64": ("aarch64", "arm64"),
}


def dos(path):
    return "Z:" + str(path).replace("/", "\\")


def wine(prefix, *command, **options):
    env = {"WINEPREFIX": prefix, "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree=;mshtml="}
    return run(program("wine"), *command, env=env | options.pop("env", {}), **options)


class Windows:
    def __init__(self, kit):
        self.kit, self._made = kit, {}

    def object(self, source, machine="x64", flags=()):
        if (key := (source, machine, flags)) not in self._made:
            out = self._made[key] = self.kit.fresh("code.obj")
            target = f"--target={MACHINES[machine][0]}-windows-gnu"
            run(
                program("clang-15"),
                target,
                "-w",
                *flags,
                "-c",
                self.kit.text("s.c", source),
                "-o",
                out,
            )
        return self._made[key]

    def imports(self, dll, *symbols, machine="x64"):
        """An import library. A symbol is a line of a .def file, such as `f @3 NONAME`."""
        if (key := (dll, symbols, machine)) not in self._made:
            out = self._made[key] = self.kit.fresh("import.lib")
            listing = self.kit.text("d.def", "\n".join([f"LIBRARY {dll}", "EXPORTS", *symbols]))
            run(program("llvm-dlltool-15"), "-m", MACHINES[machine][1], "-d", listing, "-l", out)
        return self._made[key]

    def link(self, out, *arguments):
        out.parent.mkdir(parents=True, exist_ok=True)
        run(program("lld-link-15"), "-nodefaultlib", "-noimplib", f"-out:{out}", *arguments)
        return out

    def dll(self, source, name, *arguments, machine="x64", flags=()):
        code = self.object(source, machine, flags)
        return self.link(self.kit.fresh(name), "-dll", "-noentry", code, *arguments)

    @cached_property
    def _judge(self):
        kernel32 = self.imports("kernel32.dll", *KERNEL32.split())
        flags = ("-entry:start", "-subsystem:console")
        return self.link(self.kit.fresh("judge.exe"), *flags, self.object(JUDGE), kernel32)

    def loads(self, prefix, cases):
        """Whether each DLL loads, with its added folders."""
        words = [
            w for dll, added in cases for w in (*(f"+{dos(a)}" for a in added), dos(Path(dll)))
        ]
        return [mark == "1" for mark in wine(prefix, self._judge, *words).stdout]
