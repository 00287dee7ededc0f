"""conda_install.py FOLDER DOWNLOADS SPEC...: installs packages of conda-forge where there is no micromamba."""

import asyncio
import sys
from pathlib import Path

import rattler


async def install(folder: Path, downloads: Path, specs: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, folder, cache_dir=downloads / "packages", show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
