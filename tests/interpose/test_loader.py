"""However a job reaches NCCL, it reaches what it would have reached without the library."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from harness import ROOT, SHIM, analyze, emulator, execute
from real_nccl import library

BUILT = ROOT / "build/test_programs"
PROGRAMS = Path(__file__).parent / "programs"

# A function answers with the number of its copy, to which a linked caller adds 100.
CASES = {
    "two_local_copies": [101, 102, 101, 101, 102],
    "a_global_copy_wins": [101, 2, 1],
    "symbol_versions_outrank_scope": [102, 101],
    "handles_and_calls_to_itself": [[1, 1, 1], [2, 2, 2]],
    "a_tail_call": 2,
    "the_scope_of_the_loading_library": [102, 103, 2],
    "a_library_in_the_place_of_an_unloaded_one": [101, 102] * 4,
    "probes_from_a_library": [[2, 0, 7, 0], [2, 0, 0, 0]],
    "probes_of_the_global_scope": [False, False, 2],
    "a_missing_function": "libnccl_copy1.so: undefined symbol: ncclCommRevoke",
}


def run(folder, *arguments, preload=SHIM, prefix=()):
    command = [*prefix, sys.executable, PROGRAMS / "loading.py", BUILT, *arguments]
    result = execute(*command, LD_PRELOAD=preload, WHYHANG_DIR=folder, NCCL_DEBUG="")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout), result.stderr.splitlines()


def exports(library):
    return {line.split()[-1] for line in execute("nm", "-D", "--defined-only", library).stdout.splitlines()}


@pytest.fixture
def real_nccl():
    return library("newer")


@pytest.mark.parametrize("case", CASES)
def test_each_caller_reaches_its_own_copy(case, tmp_path):
    assert run(tmp_path, case, preload="") == run(tmp_path, case) == (CASES[case], [])
    assert list(tmp_path.iterdir()) == []


def test_no_hook_makes_a_function_seem_to_exist(tmp_path):
    hooks = exports(SHIM) - {"_exit", "_Exit", "dlsym", "dlclose", "whyhang_start_recording", "InitializeInjection"}
    assert "ncclAllReduce" in hooks
    hooks = [
        hook for hook in hooks if not hook.startswith(("wait", "kill", "exec", "fexec", "quick_exit", "sigaction"))
    ]
    assert run(tmp_path, "visible", *hooks, "dlclose") == (["dlclose"] * 2, [])


def test_copies_beyond_the_limit_work_and_cost_one_line(tmp_path):
    reached, (line,) = run(tmp_path, "many_copies", tmp_path)
    assert reached == [1, 2] * 3
    assert "too many" in line


@pytest.mark.parametrize("order", ["{shim}:{other}", "{other}:{shim}"])
def test_another_wrapper_of_dlsym_keeps_working(order, tmp_path):
    preload = order.format(shim=SHIM, other=BUILT / "libdlsym_wrapper.so")
    assert run(tmp_path, "another_wrapper", preload=preload) == ([42, 2], [])


@pytest.mark.parametrize("case", ["two_local_copies", "handles_and_calls_to_itself"])
def test_the_library_may_be_preloaded_twice(case, tmp_path):
    assert run(tmp_path, case, preload=f"{SHIM}:{shutil.copy(SHIM, tmp_path)}") == (CASES[case], [])


def test_static_nccl_costs_one_line(tmp_path):
    _, (line,) = run(tmp_path, "creates_communicator", "embedded_nccl", "no")
    assert line.startswith(f"whyhang: NCCL is linked statically into {BUILT}/libembedded_nccl.so")
    assert list(tmp_path.iterdir()) == []


def test_static_nccl_is_noted_in_the_trace(tmp_path):
    run(tmp_path, "creates_communicator", "embedded_nccl", "yes", prefix=emulator())
    (remark,) = analyze(tmp_path).report["evidence"]["remarks"]
    assert "linked statically" in remark


def test_hooked_nccl_is_not_taken_for_static(tmp_path):
    assert run(tmp_path, "creates_communicator", "nccl_with_nvml", "no") == ([0, 0], [])


def test_real_nccl_has_the_strings_that_give_static_linking_away(real_nccl):
    with real_nccl.open("rb") as library:
        start = library.read(64 << 20)
    assert abs(start.index(b"\0nvmlDeviceGetNvLinkCapability\0") - start.index(b"NCCL_DEBUG_SUBSYS")) < 4 << 20


def test_real_nccl_is_hooked_through_its_handle(real_nccl, tmp_path):
    hooked = sorted(exports(SHIM) & exports(real_nccl))
    assert "ncclAllReduce" in hooked
    assert run(tmp_path, "is_redirected", real_nccl, *hooked, "ncclGetVersion") == (hooked, [])
    assert run(tmp_path, "is_redirected", real_nccl, *hooked, preload="") == ([], [])


def test_real_nccl_returns_the_same_errors(real_nccl, tmp_path):
    results, lines = run(tmp_path, "real_nccl", real_nccl)
    assert (results, lines) == run(tmp_path, "real_nccl", real_nccl, preload="")
    assert (results["groups"], results["null handle"][:2]) == ([0, 0, 5], [4, 0])
    assert results["no devices"][0] != 0
