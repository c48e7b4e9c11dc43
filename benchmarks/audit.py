"""`kernelyard audit` beside `auditwheel show`, and its growth with the number of libraries.

python -m benchmarks.audit [--no-peer] WHEEL...
python -m benchmarks.audit --growth
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from kernelyard.audit import audit
from tests.audit.kit import RPATH, Kit

SYMBOLS = 200


def measure(*arguments):
    """A Python module's wall seconds, CPU seconds and peak resident megabytes."""
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    process = subprocess.Popen([sys.executable, "-m", *arguments], stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1):
        sys.exit(f"{arguments} exited with {process.returncode}")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def inflate(wheel):
    start = time.perf_counter()
    with zipfile.ZipFile(wheel) as archive:
        archive.testzip()
    return time.perf_counter() - start


def compare(wheels, peer):
    print("| wheel | audit s | CPU s | MB | auditwheel s | CPU s | MB | zipfile s |")
    totals = [0.0, 0.0]
    for wheel in wheels:
        ours = measure("kernelyard", "audit", wheel)
        theirs = measure("auditwheel", "show", wheel) if peer else (0, 0, 0)
        totals = [totals[0] + ours[0], totals[1] + theirs[0]]
        cells = (f"{wall:.2f} | {cpu:.2f} | {peak:.0f}" for wall, cpu, peak in (ours, theirs))
        name = " ".join(wheel.name.split("-")[:2])
        print(f"| {name} | {' | '.join(cells)} | {inflate(wheel) if peer else 0:.2f} |", flush=True)
    print(f"total: {totals[0]:.2f} s against {totals[1]:.2f} s; load {os.getloadavg()[0]:.1f}")


def growth():
    """One chain of libraries, each of which calls every function of the next."""
    with tempfile.TemporaryDirectory() as folder:
        kit, numbers = Kit(Path(folder)), range(SYMBOLS)
        source = "".join(
            f"int BBBBB{n}(); int AAAAA{n}() {{ return BBBBB{n}(); }}" for n in numbers
        )
        ends = "".join(f"void BBBBB{n}() {{}}" for n in numbers)
        last = kit.library(ends, name="libBBBBB.so")
        link = kit.library(source, last, RPATH + "$ORIGIN", "-s", name="libAAAAA.so")

        def numbered(template, own, following):
            data = template.read_bytes().replace(b"AAAAA", b"%05d" % own)
            return data.replace(b"BBBBB", b"%05d" % following)

        for count in (30, 300, 3000):
            files = {f"p/lib{n:05}.so": numbered(link, n, n + 1) for n in range(count - 1)}
            files[f"p/lib{count - 1:05}.so"] = numbered(last, 0, count - 1)
            wheel = kit.wheel(files)
            if count < 1000:
                (report,) = audit([wheel]).artifacts
                assert (len(report.binaries), report.findings) == (count, [])
            wall, cpu, peak = measure("kernelyard", "audit", wheel)
            print(f"{count} libraries: {wall:.2f} s, {cpu:.2f} CPU s, {peak:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", nargs="*", type=Path)
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--growth", action="store_true")
    options = parser.parse_args()
    if options.growth:
        growth()
    else:
        compare(options.wheels, not options.no_peer)
