"""Runs `whyhang barriers` on real code that is believed to be correct: what it reports, and its time and memory.

It compiles CUB and Thrust with nvcc and some kernels with Triton, and adds any libraries that you name.
Usage: scripts/build && .venv/bin/python bench/barrier_corpora.py [LIBRARY...]
"""

from __future__ import annotations

import argparse
import collections
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BENCH = Path(__file__).resolve().parent


def family_of(kernel: str) -> str:
    return re.split(r"[<(]", kernel.replace("(anonymous namespace)::", ""))[0].rpartition("::")[2][:50]


def measure(whyhang: Path, name: str, files: list[Path]) -> None:
    with tempfile.TemporaryFile() as output:
        started = time.monotonic()
        process = subprocess.Popen([whyhang, "barriers", "--format=json", *files], stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.monotonic() - started
        if os.waitstatus_to_exitcode(status) not in (0, 1, 3):
            sys.exit(f"whyhang failed on {name}")
        output.seek(0)
        report = json.load(output)
    tally = ", ".join(f"{count} {what}" for what, count in report["evidence"]["kernels"].items())
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{name}: {tally}; {wall:.1f} s, {cpu:.1f} CPU s, {usage.ru_maxrss // 1024} MiB")
    kinds: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for finding in report["findings"]:
        if finding["code"] != "kernel-not-analysed":
            kind = f"{finding['severity']}[{finding['code']}] {'with' if 'witness' in finding else 'without'} a witness"
            kinds[kind][family_of(finding["kernel"])] += 1
    for kind, families in kinds.items():
        print(f"  {sum(families.values())} {kind}: {', '.join(f'{n} {family}' for family, n in families.items())}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="*", type=Path, help="such as a libtorch_cuda.so that carries PTX")
    parser.add_argument("--whyhang", type=Path, default=BENCH.parent / "build" / "bin" / "whyhang")
    parser.add_argument("--nvcc", default="nvcc")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cub = Path(scratch, "cub")
        flags = ["-ptx", "-lineinfo", "-arch=sm_80"]
        subprocess.run([options.nvcc, *flags, BENCH / "barrier_corpus.cu", "-o", cub], check=True)
        measure(options.whyhang, "CUB and Thrust", [cub])
        subprocess.run([sys.executable, BENCH / "barrier_triton.py", scratch], check=True)
        measure(options.whyhang, "Triton", sorted(Path(scratch).glob("*.ptx")))
    for library in options.libraries:
        measure(options.whyhang, library.name, [library])


if __name__ == "__main__":
    main()
