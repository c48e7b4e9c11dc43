"""Random histories of edits, builds, tests, releases, yanks and kills, and what must hold."""

import json
import random
import re
import sys

import pytest

from kernelyard.model.artifact import Artifact, artifacts_in
from kernelyard.model.formats import identity
from kernelyard.model.receipt import receipts_in
from kernelyard.plumbing.files import sha256_file
from tests.publish.support import PUBLISH, answer, install, listed, set_build_number
from tests.support.commands import run

KILLED = """
import itertools, os, sys
from kernelyard.cli import main

left = itertools.count(int(sys.argv.pop(1)), -1)

def watch(event, arguments):
    if event == "os.rename" and "/site/" in os.path.abspath(arguments[1]) and not next(left):
        os._exit(9)

sys.addaudithook(watch)
sys.exit(main())
"""


class History:
    def __init__(self, tiny, folder, seed):
        self.tiny, self.folder, self.random = tiny, folder, random.Random(seed)
        self.site, self.log = tiny.root / "site", []
        self.value, self.number = 42, 0
        self.answers = {Artifact(tiny.wheel()).sha256: 42}
        self.seen, self.tested = {}, set()
        self.checked = None

    def do(self, *arguments):
        """A refusal is a proper outcome of any step."""
        result = self.tiny.kernelyard(*arguments, code=None)
        assert result.returncode in (0, 1, 2), result.stderr
        return result.returncode == 0

    def edit(self):
        """One edit in four leaves the tests failing."""
        self.value += 1
        expected = self.value if self.random.random() < 0.75 else -1
        for path, old, new in (
            (self.tiny.recipe, r"ANSWER = \d+", f"ANSWER = {self.value}"),
            (self.tiny.root / "wheels/tiny/smoke/test_tiny.py", r"== -?\d+", f"== {expected}"),
        ):
            path.write_text(re.sub(old, new, path.read_text()))

    def raise_number(self):
        self.number += 1
        set_build_number(self.tiny, self.number)

    def build(self):
        self.tiny.build_wheel()
        for each in artifacts_in(self.tiny.dist):
            if each.manifest:
                self.answers[each.sha256] = each.manifest.defines["ANSWER"]

    def smoke(self):
        self.do("smoke", "tiny", "--python", sys.executable)

    def publish(self):
        self.do(*PUBLISH)

    def yank(self):
        build = ("--build-number", self.random.randint(0, self.number))
        name, only = self.random.choice([("tiny", ()), ("tiny-cpu", build), ("tiny-cpu", build)])
        self.do("yank", name, "1.2", "--to", "site", *only)

    def kill(self):
        command = (sys.executable, "-c", KILLED, self.random.randrange(12), *PUBLISH)
        run(*command, cwd=self.tiny.root, code=None)

    def steps(self, rounds):
        """What people mean to do, with steps forgotten, and others out of turn."""
        meant = (self.edit, self.raise_number, self.build, self.smoke, self.publish)
        for _ in range(rounds):
            for step in meant:
                if self.random.random() < 0.3:
                    yield self.random.choice(
                        (self.kill, self.kill, self.yank, self.edit, self.publish)
                    )
                if self.random.random() < 0.9:
                    yield step

    def check(self):
        for receipt in receipts_in(self.tiny.dist):
            if receipt.passed:
                self.tested |= {receipt.sha256, *receipt.installed_with.values()}
        now = {
            name: sha256_file(next(self.site.glob(f"simple/*/{name}")))
            for name in listed(self.site)
        }
        assert self.seen.items() <= now.items()
        assert set(now.values()) <= self.tested
        self.seen = now
        page = self.site / "simple/kernelyard-tiny-cpu/index.json"
        if not page.exists() or (self.site / ".unfinished").exists():
            return
        live = [each for each in json.loads(page.read_bytes())["files"] if not each["yanked"]]
        if self.checked != (now, live):
            self.checked, env = (now, live), self.folder / f"env{len(self.log)}"
            index = (self.site / "simple").as_uri()
            install("uv", index, "kernelyard-tiny[cpu]", env, code=0 if live else 1)
            if live:
                newest = max(live, key=lambda each: identity(each["filename"]).order)
                assert answer(env) == self.answers[newest["hashes"]["sha256"]]


@pytest.mark.parametrize(
    ("seed", "rounds"), [(1, 5), *(pytest.param(n, 12, marks=pytest.mark.slow) for n in (2, 3, 4))]
)
def test_what_is_listed_is_whole_tested_unchanged_and_resolves(built_tiny, tmp_path, seed, rounds):
    history = History(built_tiny, tmp_path, seed)
    for step in (history.kill, history.publish, *history.steps(rounds), history.yank):
        history.log.append(step.__name__)
        print(step.__name__)
        step()
        history.check()
    assert len(history.seen) > 3, "no rebuild was published, so this history shows little"
