"""Compare the audit's loader model with dlopen on many random graphs.

python -m benchmarks.audit_graphs [COUNT]
"""

import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.audit.graphs import Graphs

REFUSALS = r"cannot open|undefined symbol|version `\w+' not found|file too short|Assertion"


def main():
    count, verdicts, disagreements = int(sys.argv[1]) if sys.argv[1:] else 2000, Counter(), 0
    with tempfile.TemporaryDirectory() as folder:
        graphs = Graphs(Path(folder))
        for seed in range(count):
            outcome = graphs.make(seed)
            refusal = re.search(REFUSALS, outcome.complaint)
            verdicts["loads" if outcome.real else refusal[0] if refusal else "other"] += 1
            if (modelled := outcome.modelled()) != outcome.real:
                disagreements += 1
                print(f"the model has {modelled} for {outcome}")
    print(f"{count} graphs, {disagreements} disagreements: {dict(verdicts.most_common())}")
    return bool(disagreements)


if __name__ == "__main__":
    sys.exit(main())
