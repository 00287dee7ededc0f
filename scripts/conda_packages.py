"""Installs pinned packages of conda-forge into a folder, and their licence texts into its `licences`."""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import rattler

GROUPS = {
    # What Debian lacks. They hold no binary, so they go with any system's libraries.
    "sources": [
        "inja ==3.5.0",
        "rust-src ==1.85.1",  # for its copy of LLVM 19's libunwind
    ],
    # What the command includes and links, and all that those libraries load.
    "libraries": [
        "bzip2 ==1.0.8",
        "cli11 ==2.7.2",
        "elfutils ==0.194",
        "fmt ==12.2.0",
        "libabseil ==20260526.0",
        "libarchive ==3.8.7 lgpl*",
        "libiconv ==1.18",
        "liblzma ==5.8.3",
        "libre2-11 ==2025.11.05",
        "libstdcxx ==16.2.0",
        "libxml2-16 ==2.15.4",
        "libzlib ==1.3.2",
        "lz4-c ==1.10.0",
        "mimalloc ==3.4.1",
        "nlohmann_json ==3.12.0",
        "openssl ==3.6.5",
        "pugixml ==1.15",
        "re2 ==2025.11.05",
        "spirv-headers ==1.4.350.0",
        "zstd ==1.5.7",
    ],
    # For the portable wheel. It must not be newer than libstdcxx above.
    "compiler": ["gxx_linux-64 ==16.2.0", "sysroot_linux-64 ==2.28"],
}
NO_ICU = "icu <0"  # picks the build of libxml2 that does without these 36 MiB
OLDEST_SYSTEM = {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"}
CA_VARIABLES = ["SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]
REQUEST_TIMEOUT_S = 300

REMEDIES = """\
  Behind a proxy, set HTTPS_PROXY. For a private certificate authority, set SSL_CERT_FILE to its certificate.
  To use a mirror of conda-forge, set WHYHANG_CONDA_CHANNEL to its URL.
  docs/install.md also tells how to install with no access to conda-forge."""


async def install(channel: str, specs: list[str], with_dependencies: bool, prefix: Path, downloads: Path) -> None:
    client = rattler.Client(timeout=REQUEST_TIMEOUT_S)
    records = await rattler.solve(
        [channel],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index", client=client),
        virtual_packages=[
            rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), "0")
            for name, version in OLDEST_SYSTEM.items()
        ],
        constraints=[NO_ICU],
    )
    names = {spec.split()[0] for spec in specs}
    wanted = [record for record in records if with_dependencies or record.name.normalized in names]
    await rattler.install(wanted, prefix, cache_dir=downloads / "packages", client=client, show_progress=False)


def installed_packages(prefix: Path) -> list[dict[str, str]]:
    return [json.loads(record.read_text()) for record in sorted((prefix / "conda-meta").glob("*.json"))]


def restore_libraries(prefix: Path) -> None:
    """Installing writes the prefix into some, as the place of their settings and plug-ins.

    They outlive it, and pip's is under /tmp, where any user could then make it anew.
    """
    for package in installed_packages(prefix):
        for original in Path(package["extracted_package_dir"]).glob("lib/*.so*"):
            if not original.is_symlink():
                (prefix / "lib" / original.name).unlink()
                shutil.copy(original, prefix / "lib")


def collect_licences(prefix: Path) -> None:
    folder = prefix / "licences"
    folder.mkdir()
    rows = []
    for package in installed_packages(prefix):
        rows.append(f"{package['name']} {package['version']} {package['build']}: {package.get('license')}\n")
        texts = Path(package["extracted_package_dir"], "info", "licenses")
        if texts.is_dir():
            shutil.copytree(texts, folder / package["name"])
    for texts in prefix.glob("share/licenses/*"):  # where GCC's packages have them
        shutil.copytree(texts, folder / texts.name, dirs_exist_ok=True)
    (folder / "packages.txt").write_text("".join(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, help="the folder, which is left alone if it has these packages")
    parser.add_argument("groups", choices=GROUPS, nargs="+")
    arguments = parser.parse_args()
    specs = [spec for group in arguments.groups for spec in GROUPS[group]]
    prefix = arguments.prefix.resolve()
    stamp, contents = prefix / "whyhang-packages.txt", "\n".join(specs)
    if stamp.exists():
        if stamp.read_text() == contents:
            return
        shutil.rmtree(prefix)
    elif prefix.exists():
        sys.exit(f"{prefix} was not made by this script; remove it, or name another folder")
    prefix.mkdir(parents=True)
    stamp.touch()  # empty until the folder is complete

    # Rattler reads only the first, and pip's users set the others.
    if certificates := next(filter(None, map(os.environ.get, CA_VARIABLES)), None):
        os.environ["SSL_CERT_FILE"] = certificates
    channel = os.environ.get("WHYHANG_CONDA_CHANNEL") or "conda-forge"
    # Libraries come without what their packages depend on: elfutils alone asks for curl and GnuTLS, for a server.
    with_dependencies = "compiler" in arguments.groups
    print(f"installing {' and '.join(arguments.groups)} from conda-forge into {prefix}", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=prefix) as downloads:
        try:
            asyncio.run(install(channel, specs, with_dependencies, prefix, Path(downloads)))
        except Exception as error:  # rattler's exceptions share no other base
            sys.exit(f"whyhang's build could not get its packages from conda-forge: {str(error).strip()}\n{REMEDIES}")
        if "libraries" in arguments.groups:
            restore_libraries(prefix)
        collect_licences(prefix)
    stamp.write_text(contents)


if __name__ == "__main__":
    main()
