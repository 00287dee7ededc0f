"""Compiles OpenCL, runs `whyhang barriers`, and reads the marks in the kernels beside this file."""

import re
from pathlib import Path

from compilers import build, tool
from harness import WHYHANG, execute, outcome_of

KERNELS = Path(__file__).parent / "kernels"


def opencl(source, output, *flags):
    bitcode = build(tool("clang"), source, f"{output}.bc", "-target", "spir64", "-c", "-emit-llvm", *flags)
    return build(tool("llvm-spirv"), bitcode, output)


def barriers(file, flags=""):
    """Its cache is beside the file."""
    command = [WHYHANG, "barriers", "--format=json", file, *flags.split()]
    return outcome_of(execute(*command, XDG_CACHE_HOME=Path(file).parent))


def only_finding(outcome):
    (finding,) = outcome.report["findings"]
    return finding


def marked_lines(source, kernel, mark):
    """The lines of a kernel that end in `// MARK`, and those anywhere that end in `// MARK in KERNEL`."""
    found, current = set(), None
    for number, line in enumerate(source.read_text().splitlines(), 1):
        if start := re.match(r"(?:KERNEL|struct) (\w+)", line):
            current = start[1]
        if line.endswith(f"// {mark} in {kernel}") or (current == kernel and line.endswith(f"// {mark}")):
            found.add(number)
    return found


def assert_points_at_marks(finding, source, kernel):
    def first_line(role):
        places = [place for place in finding["locations"] if place["role"] == role]
        assert all(Path(place["file"]).name == source.name for place in places), finding
        return {place["line"] for place in places[:1]}

    assert first_line("waiting") == marked_lines(source, kernel, "waits"), finding
    assert first_line("culprit") == marked_lines(source, kernel, "parts"), finding


def counts(finding):
    witness = finding["witness"]
    return witness["scope"], witness["arrived"], witness["absent"]
