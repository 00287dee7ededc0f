"""Copies the shared libraries that a program needs, directly or not, out of the prefix of scripts/conda_packages.py."""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
from pathlib import Path

SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|ld64|lib(c|m|dl|rt|pthread|gcc_s))\.so")


def read_elf(binary: Path) -> str:
    return subprocess.run(["readelf", "-dVW", binary], capture_output=True, text=True, check=True).stdout


def entries(facts: str, tag: str) -> list[str]:
    return re.findall(rf"\({tag}\).*\[(.*)\]", facts)


def bundle(program: Path, prefix: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    pending, seen = [program], set()
    while pending:
        binary = pending.pop()
        for name in entries(read_elf(binary), "NEEDED"):
            if name in seen or SYSTEM_LIBRARY.match(name):
                continue
            seen.add(name)
            library = prefix / "lib" / name
            if library.exists():
                subprocess.run(["strip", "--strip-debug", library, "-o", folder / name], check=True)
                pending.append(library)
            elif not name.startswith("libstdc++."):  # which is left out if the system's is newer
                sys.exit(f"{binary.name} needs {name}, which no package in scripts/conda_packages.py provides")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("program", "prefix", "folder"):
        parser.add_argument(name, type=Path)
    bundle(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
