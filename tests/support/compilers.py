"""Builds programs with kernels, using what scripts/setup-compilers installs."""

import fcntl
import functools
import os
import subprocess
from pathlib import Path

import pytest
from harness import EMULATE, ROOT, emulator

EMULATED_LIBRARIES = EMULATE.parent / "lib"


@functools.cache
def where(name):
    script = ROOT / "scripts" / "setup-compilers"
    return subprocess.run([script, "--where", name], capture_output=True, text=True).stdout.strip()


def tool(name):
    """The path of nvcc, icpx, clang, llvm-spirv or oclgrind. Without it a test is skipped, but in CI it fails."""
    if not where(name):
        remedy = "run scripts/setup-compilers" + (", with micromamba on PATH" if name == "icpx" else "")
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is missing; {remedy}")
    return Path(where(name))


def build(compiler, source, output, *flags):
    result = subprocess.run([compiler, source, "-o", output, *flags], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return output


def nvcc(source, output, *flags, lines=True):
    return build(tool("nvcc"), source, output, *["-lineinfo"] * lines, *flags)


def nvcc_for_emulator(source, output, *flags):
    emulator()
    return nvcc(source, output, "-cudart=none", "-cudadevrt=none", f"-L{EMULATED_LIBRARIES}", "-lcudart", *flags)


def dpcpp(source, output, *flags):
    """The program needs nothing in its environment. It runs on DPC++'s CPU device."""
    libraries = tool("icpx").parents[1] / "lib"
    return build(tool("icpx"), source, output, "-fsycl", "-O2", "-g", f"-Wl,-rpath,{libraries}", *flags)


def built_once(tmp_path_factory, builder, source, *flags, name=None):
    """For a fixture of the session: the workers of one run of pytest share the result."""
    folder = tmp_path_factory.getbasetemp()
    output = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / (name or Path(source).stem)
    with open(f"{output}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return output if output.exists() else builder(source, output, *flags)
