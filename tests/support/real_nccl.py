"""NVIDIA's own NCCL over the emulator, in each of the ways that a job may have it."""

import functools
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest
from compilers import EMULATED_LIBRARIES, build, built_once
from harness import ROOT, emulator

PROGRAMS = ROOT / "build/test_programs"
VERSIONS = ["newer", "older"]


@functools.cache
def _find(name):
    if name == "newer":
        return next(
            (path for entry in sys.path if (path := Path(entry, "nvidia/nccl/lib/libnccl.so.2")).exists()), None
        )
    found = subprocess.run([ROOT / "scripts/setup-nccl", "--where", name], capture_output=True, text=True).stdout
    return Path(found.strip()) if found else None


def library(name):
    """PyTorch's libnccl.so (newer), an older one, or Debian's archive (static). In CI a missing one fails the test."""
    if _find(name) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"the {name} NCCL is missing; run scripts/setup-nccl --static"
        )
    return _find(name)


def over(version):
    """The start of a command that runs on the emulator, with one of VERSIONS or with the stand-in."""
    if version == "stand-in":
        return emulator()
    if platform.machine() != "x86_64" or not (EMULATED_LIBRARIES / "libcudart.so.13").exists():
        pytest.skip("NVIDIA's NCCL runs over the emulator only on x86-64, with PyTorch for CUDA 13")
    return emulator("--real-nccl", "linked" if version == "static" else library(version))


def _link(archives, output, *flags):
    return build(
        "g++", archives[0], output, *archives[1:], *flags, f"-L{EMULATED_LIBRARIES}", "-lcudart", "-lemulator_core"
    )


def _archives_of(program):
    return [PROGRAMS / f"lib{program}_main.a", PROGRAMS / "libnccl_ranks.a"]


def _link_statically(program, output):
    # An older linker takes one of this archive's instructions for another as it relaxes it.
    return _link(
        [*_archives_of(program), library("static"), PROGRAMS / "libfor_debians_archive.a"], output, "-Wl,--no-relax"
    )


def _link_past_the_hooks(program, output):
    names = re.findall(r'"(nccl[A-Z]\w*)"', (ROOT / "src/interpose/nccl/hook_table.h").read_text())
    renames = [f"--redefine-sym={name}=p{name}" for name in names]
    copies = [output.with_name(f"{output.name}-{archive.name}") for archive in _archives_of(program)]
    for archive, copy in zip(_archives_of(program), copies):
        subprocess.run(["objcopy", *renames, archive, copy], check=True)
    return _link(copies, output, "-lnccl")


def out_of_sight(version, program, tmp_path_factory):
    """A command whose calls no hook sees: it has NCCL linked into it, or else it calls NCCL by its pnccl names."""
    prefix, linker = over(version), _link_statically if version == "static" else _link_past_the_hooks
    return [*prefix, built_once(tmp_path_factory, linker, program, name=f"{program}{linker.__name__}")]
