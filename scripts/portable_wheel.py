"""The steps of scripts/build-wheel that gather what the wheel bundles, and check what it asks of a system."""

from __future__ import annotations

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

NEWEST_GLIBC = (2, 28)
NEWEST_LIBGCC = (7, 0)
MAX_UNPACKED_BYTES = 60 << 20  # so that it can be carried to a compute node
SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s))\.so")
LINKED_LIBRARIES = ["archive", "dw", "fmt", "lz4", "stdc++", "zstd"]


def read_elf(binary: Path) -> str:
    return subprocess.run(["readelf", "-dVW", binary], capture_output=True, text=True, check=True).stdout


def entries(facts: str, tag: str) -> list[str]:
    return re.findall(rf"\({tag}\).*\[(.*)\]", facts)


def collect_libraries(prefix: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    pending = [f"lib{name}.so" for name in LINKED_LIBRARIES]
    while pending:
        library = prefix / "lib" / pending.pop()
        facts = read_elf(library)
        copy = folder / entries(facts, "SONAME")[0]
        if not copy.exists():
            subprocess.run(["strip", "--strip-debug", library, "-o", copy], check=True)
            pending += [name for name in entries(facts, "NEEDED") if not SYSTEM_LIBRARY.match(name)]


def collect_licences(prefix: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    rows = []
    for record in sorted((prefix / "conda-meta").glob("*.json")):
        package = json.loads(record.read_text())
        if package["name"].endswith("_linux-64"):  # the toolchain
            continue
        rows.append(f"{package['name']} {package['version']} {package['build']}: {package.get('license')}\n")
        texts = Path(package["extracted_package_dir"], "info", "licenses")
        if texts.is_dir():
            shutil.copytree(texts, folder / package["name"])
    (folder / "packages.txt").write_text("".join(rows))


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
    parser.add_argument("step", choices=["libraries", "licences", "check"])
    parser.add_argument("paths", type=Path, nargs="+", help="WHEEL for check, otherwise PREFIX FOLDER")
    arguments = parser.parse_args()
    if arguments.step == "libraries":
        collect_libraries(*arguments.paths)
    elif arguments.step == "licences":
        collect_licences(*arguments.paths)
    else:
        check(*arguments.paths)


if __name__ == "__main__":
    main()
