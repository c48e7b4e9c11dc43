"""The one search for the published build that suits a machine, for libraries and for projects."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from kernelyard.errors import InputError, KernelyardError
from kernelyard.install.torches import REPLACE, TorchKeeper
from kernelyard.model.names import OURS
from kernelyard.plumbing import strict
from kernelyard.runtime.fit import Misfit, Needs, OldDriver, WrongTorch, fits, rank
from kernelyard.runtime.library import plain_name

T = TypeVar("T")


@dataclass(frozen=True)
class Wanted:
    library: str
    target: str | None = None
    """A target to take whatever the machine has."""
    version: str | None = None
    replace_torch: bool = False

    @property
    def front(self) -> str:
        return OURS + self.library


@dataclass(frozen=True)
class Plan:
    target: str
    version: str
    """Upstream's, with the build number."""
    passed_over: dict[str, str]
    """The targets and files that would have been preferred, each with why it was not taken."""
    commands: list[list[str]]
    variables: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Candidate(Generic[T]):
    """One target of one release. `T` is whatever the installer needs of its package."""

    needs: Needs
    names: Sequence[str]
    """What --target may call it. The first is the one that people are shown."""
    package: T | None
    absence: str = ""
    """Why there is no package."""
    yanks: dict[str, str] = field(default_factory=dict)
    """The newer files that are yanked, each with the reason."""

    def is_called(self, word: str) -> bool:
        return plain_name(word) in map(plain_name, self.names)


@dataclass(frozen=True)
class Found(Generic[T]):
    needs: Needs
    package: T
    passed_over: dict[str, str]


def search(
    wanted: Wanted,
    releases: Iterable[Sequence[Candidate[T]]],
    keeper: TorchKeeper,
    torch_conflict: Callable[[T], str | None],
) -> Found[T]:
    """The best that fits and is published, from the newest of the `releases` that has one.

    `torch_conflict` says what a package's own requirements have against the environment's torch.
    """
    host = keeper.environment.host
    reasons: dict[str, str] = {}
    nearly: dict[str, Misfit] = {}
    seen: list[Candidate[T]] = []
    for candidates in releases:
        is_newest, by_name = not seen, {c.needs.name: c for c in candidates}
        seen += candidates
        for needs in rank((candidate.needs for candidate in candidates), host):
            candidate = by_name[needs.name]
            if wanted.target and not candidate.is_called(wanted.target):
                continue
            asked = needs.of_torch() if wanted.target else needs
            misfit = fits(asked.but(torch=None) if keeper.may_replace else asked, host)
            if candidate.package is None:
                misfit = misfit or Misfit(candidate.absence)
            elif misfit is None:
                if (conflict := torch_conflict(candidate.package)) is None:
                    return Found(needs, candidate.package, reasons | candidate.yanks)
                misfit = WrongTorch(conflict)
            name = needs.name if is_newest else f"{needs.name} {needs.facts['version']}"
            if candidate.package is not None and isinstance(misfit, WrongTorch | OldDriver):
                nearly[name] = misfit
            # The reasons of every older release would bury the answer.
            if is_newest or list(nearly) == [name]:
                reasons[name] = str(misfit)
    raise _refusal(wanted, seen, reasons, nearly)


def _refusal(
    wanted: Wanted, seen: Sequence[Candidate[T]], reasons: dict[str, str], nearly: dict[str, Misfit]
) -> KernelyardError:
    """`nearly` has the published builds that only the torch or the driver stands in the way of."""
    other_torch = [name for name, misfit in nearly.items() if isinstance(misfit, WrongTorch)]
    word, known = wanted.target, list(dict.fromkeys(c.names[0] for c in seen))
    if word and not any(candidate.is_called(word) for candidate in seen):
        return InputError(
            f"{wanted.library} has no target `{word}`{strict.near_miss(word, known)}",
            f"Its targets are {', '.join(known)}.",
        )
    heading = f"no published target of {wanted.library} fits this machine"
    remedy = "To install for hardware that is not here, name it, as in --hardware sm_90."
    published = ", ".join(dict.fromkeys(c.names[0] for c in seen if c.package is not None))
    if other_torch:
        remedy = (
            f"With the torch that it names, {other_torch[0]} would fit. Install that torch "
            f"yourself, or pass {REPLACE}."
        )
    elif nearly:
        remedy = f"Update the NVIDIA driver, and {next(iter(nearly))} will fit. {remedy}"
    elif not published:
        remedy = "The site has none for this platform and Python. Ask whoever publishes it."
    elif word:
        heading = f"the target {word} of {wanted.library} cannot be installed"
        remedy = f"Leave out --target, or name one that is published: {published}."
    lines = "\n".join(f"  {name}: {reason}" for name, reason in reasons.items())
    return KernelyardError(f"{heading}:\n{lines}", remedy)
