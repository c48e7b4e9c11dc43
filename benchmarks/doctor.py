"""How long `kernelyard doctor` takes, beside pip's own check of the same environment.

usage: python benchmarks/doctor.py [ENVIRONMENT]
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

RUNS = 7


def seconds(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", *command], capture_output=True, check=True)
    return time.perf_counter() - start


python = str(Path(sys.argv[1], "bin/python")) if sys.argv[1:] else sys.executable
commands = {
    "kernelyard doctor": ["kernelyard", "doctor", "--python", python],
    "pip check": ["pip", "--python", python, "check"],
}
runs = [[seconds(command) for command in commands.values()] for _ in range(RUNS)]
for name, times in zip(commands, zip(*runs, strict=True), strict=True):
    print(f"{name}: {statistics.median(times):.2f} s, the median of {RUNS}")
