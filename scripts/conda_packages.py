"""Installs pinned packages of conda-forge into a folder, for the builds that cannot take them from the system."""

from __future__ import annotations

import argparse
import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

import rattler

# Only these are installed, and not all that they depend on: elfutils alone asks for curl and GnuTLS, for a server.
GROUPS = {
    # What Debian lacks. They hold no binary, so they go with any system's libraries.
    "sources": ["inja ==3.5.0"],
}


async def install(specs: list[str], prefix: Path, downloads: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    names = {spec.split()[0] for spec in specs}
    wanted = [record for record in records if record.name.normalized in names]
    await rattler.install(wanted, prefix, cache_dir=downloads / "packages", show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, help="the folder, which is left alone if it has these packages")
    parser.add_argument("groups", choices=GROUPS, nargs="+")
    arguments = parser.parse_args()
    specs = [spec for group in arguments.groups for spec in GROUPS[group]]
    prefix = arguments.prefix.resolve()
    stamp, contents = prefix / "installed.txt", "\n".join(specs)
    if stamp.exists() and stamp.read_text() == contents:
        return
    print(f"installing from conda-forge into {prefix}: {', '.join(specs)}", file=sys.stderr)
    if stamp.exists():
        shutil.rmtree(prefix)
    with tempfile.TemporaryDirectory() as downloads:
        asyncio.run(install(specs, prefix, Path(downloads)))
    stamp.write_text(contents)


if __name__ == "__main__":
    main()
