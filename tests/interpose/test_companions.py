"""Other allocators, profilers and a second copy of the library change neither the job's result nor its record."""

import ctypes.util
import shutil
import struct

import pytest
from harness import ROOT, SHIM, analyze, execute, job
from unruly import headers_in, own_lines, unchanged

RECORDS_BEGUN = 2496  # its offset in the header
ALLOCATORS = ["jemalloc", "tcmalloc_minimal"]


def allocator(name):
    return ctypes.util.find_library(name) or pytest.skip(f"scripts/setup-companions installs {name}")


def py_spy():
    found = execute(ROOT / "scripts" / "setup-companions", "--where").stdout.strip()
    return found or pytest.skip("scripts/setup-companions installs py-spy")


def second_copy(folder):
    return shutil.copy(SHIM, folder / "libwhyhang.so")


def train(folder, **variables):
    """Each rank's digest of its parameters, and how many records each trace has."""
    result = execute(*job("trains_exactly.py", folder), WHYHANG_DIR=folder / "traces", **variables)
    assert (result.returncode, own_lines(result), "ld.so" in result.stderr) == (0, [], False), result.stderr
    records = [struct.unpack_from("Q", trace.read_bytes(), RECORDS_BEGUN)[0] for trace in folder.glob("traces/*")]
    return [(folder / f"digest-{rank}").read_text() for rank in range(2)], records


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    digests, _ = train(tmp_path_factory.mktemp("plain"))
    alone = train(tmp_path_factory.mktemp("alone"), LD_PRELOAD=SHIM)
    assert (alone[0], len(alone[1]), min(alone[1]) > 40) == (digests, 2, True)
    return alone


COMPANIONS = {
    "a second copy and torch.profiler": lambda folder: {"LD_PRELOAD": f"{SHIM}:{second_copy(folder)}", "PROFILER": 1},
    "jemalloc first": lambda _: {"LD_PRELOAD": f"{allocator('jemalloc')}:{SHIM}"},
    "tcmalloc last": lambda _: {"LD_PRELOAD": f"{SHIM}:{allocator('tcmalloc_minimal')}"},
    "py-spy and torch.profiler": lambda _: {"LD_PRELOAD": SHIM, "PY_SPY": py_spy(), "PROFILER": 1},
}


@pytest.mark.long
@pytest.mark.parametrize("companion", COMPANIONS)
def test_the_parameters_are_the_same_and_each_call_is_recorded_once(companion, expected, tmp_path):
    assert train(tmp_path, **COMPANIONS[companion](tmp_path)) == expected
    analyze(tmp_path / "traces").assert_healthy()


@pytest.mark.long
@pytest.mark.parametrize("order", ["{shim}:{other}", "{other}:{shim}"])
@pytest.mark.parametrize("other", [*ALLOCATORS, "a second copy"])
def test_forks_from_threads_work_in_either_order_of_preloading(other, order, tmp_path):
    library = order.format(shim=SHIM, other=allocator(other) if other in ALLOCATORS else second_copy(tmp_path))
    run = unchanged(tmp_path, "forks_while_threads_are_in_hooks", library=library, WHYHANG_SNAPSHOTS="always")
    assert (run.lines, sum(len(headers_in(file)) for file in run.traces)) == ([], 21)
