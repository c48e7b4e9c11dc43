"""What a file needs, and what has been shown of it, in plain words."""

import re
from collections.abc import Iterator, Sequence

from kernelyard.model.manifest import released_python
from kernelyard.model.names import OURS, module_of, spec_name
from kernelyard.model.receipt import Evidence
from kernelyard.runtime.fit import Needs
from kernelyard.site.ledger import About, RunNote, SiteFile
from kernelyard.site.pages.catalogue.hardware import first_driver

_HOST_NAMES = {"cann": "CANN", "rocm": "ROCm"}


def device_of(hardware: str) -> str | None:
    return {"cpu": None, "ascend": "an NPU"}.get(hardware, "a GPU")


def verdict(entry: SiteFile, hardware: str) -> tuple[str, str, str]:
    """A tone, a few words for a table, and whole sentences for beside the command."""
    device, best = device_of(hardware), max(entry.evidence, key=lambda each: each.weight)
    if entry.failures:
        return "bad", "failed", f"This file has failed its tests on {'; '.join(entry.failures)}."
    if (best.depth, best.environment) == ("computed", "real"):
        passed = f"This file gave the right answers on {best.host}."
        return "good", "gave right answers", " ".join([passed, *_levels_not_run(entry)])
    short = f"never run on {device}" if device else "never run on its CPU"
    said = [f"This file has {short}."]
    if (best.depth, best.environment) == ("loaded", "real"):
        said.append("It has been loaded, with all that it depends on, and nothing more is known.")
    shown: list[Evidence] = [*entry.evidence, *(r.selected for r in entry.runs if r.selected)]
    if any((each.depth, each.environment) == ("computed", "emulated") for each in shown):
        said[1:] = [each.partition(", and")[0] + "." for each in said[1:]]
        said.append("It gave the right answers under an emulator.")
    if entry.waiver:
        said.append(f"It was published all the same, for this reason: {entry.waiver}")
    return "weak", short, " ".join(said)


def _levels_not_run(entry: SiteFile) -> Iterator[str]:
    """A package may hold code for several CPU levels, and a machine runs only some."""
    levels = {each.file: each.cpu_level for each in entry.promise.binaries} if entry.promise else {}
    for shown in entry.evidence:
        if (shown.depth, shown.environment) != ("computed", "real") and levels.get(shown.file):
            yield f"Its code for {levels[shown.file]} CPUs: {outcome(shown)}."


def usage(library: str, about: About, *, has_front: bool) -> Iterator[str]:
    if not has_front:
        yield f"Import it as you would upstream's own {library}."
    else:
        module = module_of(OURS + library)
        yield f"Use it with `import {module}`. `python -m {module}` says which build loads."
    if about.usage:
        yield about.usage


def outcome(shown: Evidence) -> str:
    if shown.depth == "unrun":
        return "not run"
    did = "gave right answers" if shown.depth == "computed" else "loaded only"
    how = {"real": "", "emulated": ", under an emulator", "stand-in": ", with stand-in libraries"}
    return did + how[shown.environment]


def run(note: RunNote, hardware: str) -> str:
    device, tests = device_of(hardware), note.tests
    where = (
        f"a machine without {device} ({note.machine})"
        if device and not note.has_device
        else note.machine
    )
    result = outcome(note.selected) if note.passed and note.selected else "failed"
    counts = ", ".join(f"{count} {name}" for name, count in tests.items() if count)
    emulator = f" with {note.emulator}" if note.emulator else ""
    return f"{note.date}, on {where}{emulator}: {result}. Tests: {counts or 'none ran'}."


def pythons(entries: Sequence[SiteFile]) -> str | None:
    """The Python versions that these files serve. A plain library under conda needs none."""
    exact = sorted({version for each in entries if (version := released_python(each.location))})
    stable = [
        f"3.{n} or later" for e in entries for n in re.findall(r"-cp3(\d+)-abi3-", e.location)
    ]
    if exact or stable:
        return " or ".join([*exact, *stable])
    in_conda = (
        s.removeprefix("python") for e in entries for s in e.requires if spec_name(s) == "python"
    )
    floors = filter(None, [*(each.requires_python for each in entries), *in_conda])
    floor = next(floors, "").strip()
    return f"{floor[2:]} or later" if floor.startswith(">=") and "," not in floor else floor or None


def needs(entries: Sequence[SiteFile], fronts: Sequence[SiteFile]) -> Iterator[str]:
    """Of a machine, for the files of one release. Each comes with a way to check it."""
    promise = entries[0].promise
    assert promise is not None
    if python := pythons(entries) or pythons(fronts[:1]):
        yield f"Python {python}."
    asked = Needs({"torch": promise.torch, "cuda": promise.cuda})
    if promise.torch:
        check = 'python -c "import torch; print(torch.__version__, torch.version.cuda)"'
        yield f"{asked.torch_title}. `{check}` shows yours."
    if asked.cuda and (driver := first_driver(asked.cuda)):
        yield f"NVIDIA's driver {driver} or later. `nvidia-smi` shows yours, and your card's name."
    for name, version in promise.host_requires.items():
        yield f"{_HOST_NAMES.get(name, name)} {version} or later."
    if "libvulkan.so.1" in promise.external:
        yield "A Vulkan driver. `vulkaninfo --summary` shows yours."
    if promise.glibc:
        yield f"glibc {promise.glibc} or later. `ldd --version` shows yours."
    if (level := promise.binaries[0].cpu_level) not in (None, "x86-64"):
        yield f"A CPU of level {level}" + (", which has AVX2." if level == "x86-64-v3" else ".")
