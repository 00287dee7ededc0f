"""What `whyhang analyze` costs on generated host files of 1,024 to 131,072 ranks. It needs 6 GB in TMPDIR.

The floor reads the front and the summaries of each file, and does nothing with them.
Usage: scripts/build all && .venv/bin/python bench/many_ranks.py
"""

from __future__ import annotations

import json
import os
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import BUILD, Cost, median_cost

CODES = {"stuck": "rank-stuck", "mismatch": "collective-mismatch", "vanished": "rank-died"}
MOST_RANKS = 131_072
REPEATS = 5


def seconds_to_read_summaries(folder: str) -> float:
    started = time.monotonic()
    for path in Path(folder).iterdir():
        with path.open("rb", buffering=0) as file:
            offset, directory_bytes, summaries_bytes = struct.unpack_from("<QII", file.read(4096), 40)
            os.pread(file.fileno(), directory_bytes + summaries_bytes, offset)
    return time.monotonic() - started


def analyze(folder: str, report_format: str) -> Cost:
    return median_cost(REPEATS, BUILD / "bin" / "whyhang", "analyze", f"--format={report_format}", folder)


def run(ranks: int, fault: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        made = subprocess.check_output([str(BUILD / "bench" / "make_traces"), folder, str(ranks), fault])
        os.sync()
        culprits = list(map(int, made.split()))
        cost = analyze(folder, "json")
        findings = json.loads(cost.output)["findings"]
        blame = [(found["code"], found["culprit_ranks"], len(found["waiting_ranks"])) for found in findings]
        if blame != [(CODES[fault], culprits, ranks - len(culprits))]:
            sys.exit(f"whyhang did not blame {culprits} alone: {[found['summary'] for found in findings]}")
        floor = seconds_to_read_summaries(folder)
        print(f"{ranks:6} ranks {fault:8} {cost} {cost.cpu_s / ranks * 1e6:5.0f} CPU us a rank; floor {floor:.2f} s")
        for report_format in ("text", "html") if ranks == MOST_RANKS else ():
            cost = analyze(folder, report_format)
            print(f"{'as ' + report_format:>21} {cost} {len(cost.output) / 1000:5.0f} kB", flush=True)


if __name__ == "__main__":
    for count in (1024, 4096, 16_384, 65_536):
        run(count, "stuck")
    for name in CODES:
        run(MOST_RANKS, name)
