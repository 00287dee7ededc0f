"""Checks what the wheel of scripts/build-wheel asks of a system."""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
import zipfile
from pathlib import Path

from bundle_libraries import SYSTEM_LIBRARY, entries, read_elf

NEWEST_GLIBC = (2, 28)
NEWEST_LIBGCC = (7, 0)
MAX_UNPACKED_BYTES = 60 << 20  # so that it can be carried to a compute node


def problems_of(binary: Path, bundled: set[str]) -> list[str]:
    facts = read_elf(binary)
    needs = facts.partition("Version needs section")[2]
    problems = [
        f"needs {library}_{major}.{minor}"
        for library, major, minor in re.findall(r"Name: (GLIBC|GCC)_(\d+)\.(\d+)", needs)
        if (int(major), int(minor)) > (NEWEST_GLIBC if library == "GLIBC" else NEWEST_LIBGCC)
    ]
    for name in entries(facts, "NEEDED"):
        if not SYSTEM_LIBRARY.match(name) and (name not in bundled or binary.name == "libwhyhang.so"):
            problems.append(f"needs {name}")
    for paths in entries(facts, "R(?:UN)?PATH"):
        problems += [f"searches {path}" for path in paths.split(":") if not path.startswith("$ORIGIN")]
    return [f"{binary.name} {problem}" for problem in problems]


def check(wheel: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as archive:
        if (size := sum(member.file_size for member in archive.infolist())) > MAX_UNPACKED_BYTES:
            sys.exit(f"{wheel.name} unpacks to {size >> 20} MiB, which is more than {MAX_UNPACKED_BYTES >> 20}")
        archive.extractall(folder)
        binaries = [path for path in Path(folder).rglob("*") if path.is_file() and path.read_bytes()[:4] == b"\x7fELF"]
        bundled = {binary.name for binary in binaries}
        if problems := [problem for binary in binaries for problem in problems_of(binary, bundled)]:
            sys.exit("\n  ".join([f"{wheel.name} would not run on every system with glibc 2.28:", *problems]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    check(parser.parse_args().wheel)


if __name__ == "__main__":
    main()
