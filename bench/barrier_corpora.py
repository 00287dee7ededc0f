"""Runs `whyhang barriers` on real code that is believed to be correct: what it reports, and its time and memory.

It reads the libraries that you name. With none, it compiles CUB and Thrust with nvcc and some kernels with Triton, and
compares the verdicts from their PTX with those from their machine code.
Usage: scripts/build && .venv/bin/python bench/barrier_corpora.py [--target T] [--compare] [LIBRARY...]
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
from typing import Any

BENCH = Path(__file__).resolve().parent
Report = dict[str, Any]


def family_of(kernel: str) -> str:
    return re.split(r"[<(]", kernel.replace("(anonymous namespace)::", ""))[0].rpartition("::")[2][:50]


def scan(whyhang: Path, name: str, arguments: list[str | Path], cache: str) -> Report:
    with tempfile.TemporaryFile() as output:
        started = time.monotonic()
        command = [whyhang, "barriers", "--format=json", "--each-kernel", *arguments]
        process = subprocess.Popen(command, stdout=output, env={**os.environ, "XDG_CACHE_HOME": cache})
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.monotonic() - started
        if os.waitstatus_to_exitcode(status) not in (0, 1, 3):
            sys.exit(f"whyhang failed on {name}")
        output.seek(0)
        report: Report = json.load(output)
    tally = ", ".join(f"{count} {what}" for what, count in report["evidence"]["kernels"].items())
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{name}: {tally}; {wall:.1f} s, {cpu:.1f} CPU s, {usage.ru_maxrss // 1024} MiB", flush=True)
    return report


def verdicts_of(report: Report) -> dict[str, str]:
    """Of the kernels that have a finding."""
    return {
        finding[
            "kernel"
        ]: f"{finding['severity']}[{finding['code']}] {'with' if 'witness' in finding else 'without'} a witness"
        for finding in report["findings"]
    }


def print_families(kinds: dict[str, str]) -> None:
    families: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for kernel, kind in kinds.items():
        families[kind][family_of(kernel)] += 1
    for kind, counts in families.items():
        print(f"  {sum(counts.values())} {kind}: {', '.join(f'{n} {family}' for family, n in counts.most_common(8))}")


def measure(whyhang: Path, name: str, arguments: list[str | Path], compares: bool) -> None:
    with tempfile.TemporaryDirectory() as cache:
        first = verdicts_of(report := scan(whyhang, name, arguments, cache))
        print_families(first)
        if not compares:
            scan(whyhang, f"{name}, again", arguments, cache)
            return
        second = verdicts_of(scan(whyhang, f"{name}, as machine code", [*arguments, "--machine-code"], cache))
    pairs = {kernel: (first.get(kernel, "nothing"), second.get(kernel, "nothing")) for kernel in {*first, *second}}
    differences = {kernel: " against ".join(pair) for kernel, pair in pairs.items() if pair[0] != pair[1]}
    tally = report["evidence"]["kernels"]
    print(f"  the verdicts differ for {len(differences)} of {tally['analysed'] + tally['skipped']} kernels")
    print_families(differences)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="*", type=Path, help="files or folders, such as libtorch_cuda.so")
    parser.add_argument("--whyhang", type=Path, default=BENCH.parent / "build" / "bin" / "whyhang")
    parser.add_argument("--nvcc", default="nvcc")
    parser.add_argument("--target", default="nvidia", help="of the libraries, such as sm_90")
    parser.add_argument("--compare", action="store_true", help="the libraries' PTX with their machine code")
    options = parser.parse_args()
    for library in options.libraries:
        measure(options.whyhang, library.name, [library, f"--target={options.target}"], options.compare)
    if options.libraries:
        return
    with tempfile.TemporaryDirectory() as scratch:
        cub, triton = Path(scratch, "cub"), Path(scratch, "triton")
        flags = ["-fatbin", "-arch=sm_90"]
        subprocess.run([options.nvcc, *flags, BENCH / "barrier_corpus.cu", "-o", cub], check=True)
        measure(options.whyhang, "CUB and Thrust", [cub], compares=True)
        subprocess.run([sys.executable, BENCH / "barrier_triton.py", triton], check=True)
        measure(options.whyhang, "Triton", [triton], compares=True)


if __name__ == "__main__":
    main()
