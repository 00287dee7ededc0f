"""What `whyhang analyze` costs on generated traces of 1,024 to 16,384 ranks. It needs 1.4 GB in TMPDIR.

Usage: scripts/build all && .venv/bin/python bench/many_ranks.py
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile

from measure import BUILD, measure


def main() -> None:
    for ranks in (1024, 2048, 4096, 8192, 16384):
        with tempfile.TemporaryDirectory() as folder:
            culprit = int(subprocess.check_output([str(BUILD / "bench" / "make_traces"), folder, str(ranks)]))
            cost = measure(BUILD / "bin" / "whyhang", "analyze", "--format=json", folder)
        findings = json.loads(cost.output)["findings"]
        if [(found["culprit_ranks"], len(found["waiting_ranks"])) for found in findings] != [([culprit], ranks - 1)]:
            sys.exit(f"whyhang did not blame rank {culprit} alone: {[found['summary'] for found in findings]}")
        print(f"{ranks:6} ranks {cost} {cost.cpu_s / ranks * 1e6:7.0f} CPU us a rank")


if __name__ == "__main__":
    main()
