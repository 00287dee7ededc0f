"""Kernels that nvcc compiled, with and without optimisation."""

import re

import pytest
from barrier_support import KERNELS, assert_points_at_marks, barriers, counts, only_finding
from compilers import built_once, nvcc

EXIT, DIVERGENCE = "exit-before-barrier", "barrier-divergence"
BUILDS = [pytest.param([], id="optimised"), pytest.param(["-G"], id="debug", marks=pytest.mark.long)]

# kernel: a launch that shows its fault; the code, severity and witness; a launch that avoids it
FAULTS = {
    "early_return": ("--grid 3 --block 128 --arg 1=300", EXIT, "note", ("block", 44, 84), "--arg 1=256"),
    "empty_row": ("--grid 1 --block 32,2 --arg 1=i32:3,0", EXIT, "note", ("block", 32, 32), "--arg 1=i32:3,4"),
    "odd_lanes": ("--grid 1 --block 32", DIVERGENCE, "error", ("block", 16, 16), None),
    "whole_warps": ("--grid 1 --block 32,4", DIVERGENCE, "warning", ("block", 32, 96), None),
    "uneven_loop": ("--grid 1 --block 64 --arg 1=70", DIVERGENCE, "error", ("block", 6, 58), "--arg 1=128"),
    "reducing_barrier": ("--grid 1 --block 64", DIVERGENCE, "error", ("block", 5, 59), None),
    "through_call": ("--grid 1 --block 64 --arg 0+12=9", DIVERGENCE, "error", ("block", 9, 55), "--arg 0+12=64"),
    "through_shared_memory": ("--grid 1 --block 64", DIVERGENCE, "error", ("block", 48, 16), None),
    "through_float": ("--grid 1 --block 64 --arg 1=0.3", DIVERGENCE, "error", ("block", 20, 44), "--arg 1=1"),
    "guarded_shuffle": ("--grid 1 --block 64 --arg 1=40", DIVERGENCE, "error", ("warp", 8, 24), "--arg 1=32"),
    "guarded_tile": ("--grid 1 --block 32", DIVERGENCE, "error", ("warp", 6, 2), None),
    "lane_outside_mask": ("--grid 1 --block 32", DIVERGENCE, "error", ("warp", 16, 1), None),
    "count_too_high": ("--grid 1 --block 128", DIVERGENCE, "error", ("block", 64, 32), None),
    "idle_blocks": ("--grid 4 --block 64 --arg 1=3", DIVERGENCE, "error", ("grid", 192, 64), "--arg 1=4"),
}


def compile_to_ptx(factory, name, flags):
    return built_once(factory, nvcc, KERNELS / f"{name}.cu", "-ptx", "-arch=sm_80", *flags, name=name + "".join(flags))


@pytest.fixture(scope="session", params=BUILDS)
def faulty(request, tmp_path_factory):
    return compile_to_ptx(tmp_path_factory, "faulty", request.param)


@pytest.fixture(scope="session", params=BUILDS)
def correct(request, tmp_path_factory):
    return compile_to_ptx(tmp_path_factory, "correct", request.param)


@pytest.mark.parametrize("kernel", FAULTS)
def test_a_given_launch_is_replayed_to_a_witness(faulty, kernel):
    launch, code, severity, witness, remedy = FAULTS[kernel]
    outcome = barriers(faulty, f"--kernel {kernel} {launch}")
    finding = only_finding(outcome)
    assert (finding["code"], finding["severity"], counts(finding)) == (code, severity, witness)
    assert outcome.status == (severity == "error")
    assert not finding["witness"]["searched"]
    assert_points_at_marks(finding, KERNELS / "faulty.cu", kernel)
    if remedy:
        assert barriers(faulty, f"--kernel {kernel} {launch} {remedy}").report["findings"] == []


def test_the_search_finds_each_fault_and_prints_a_launch_that_repeats_it(faulty):
    findings = {finding["kernel"]: finding for finding in barriers(faulty).report["findings"]}
    assert set(findings) == set(FAULTS)
    assert "witness" not in findings.pop("empty_row")
    for kernel, finding in findings.items():
        assert finding["witness"]["searched"]
        (launch,) = re.findall(r"a search found this launch: (.*)", "\n".join(finding["details"]))
        assert counts(only_finding(barriers(faulty, f"--kernel {kernel} {launch}"))) == counts(finding)
    assert findings["odd_lanes"]["severity"] == "error", "no launch avoids it"
    assert findings["uneven_loop"]["severity"] == "warning", "the host may never pass such a length"


@pytest.mark.parametrize("launch", ["--grid 2 --block 128", pytest.param("", marks=pytest.mark.long, id="search")])
def test_correct_kernels_have_no_finding(correct, launch):
    outcome = barriers(correct, launch)
    assert (outcome.status, outcome.verdict, outcome.report["findings"]) == (0, "healthy", [])
    assert outcome.report["evidence"]["kernels"]["analysed"] == (KERNELS / "correct.cu").read_text().count("\nKERNEL ")


@pytest.mark.parametrize(
    ("target", "n", "severity", "hangs"),
    [
        ("nvidia", 64, "note", False),
        ("sm_60", 64, "note", False),
        ("pvc", 64, "error", True),
        ("pvc", 120, "warning", False),  # no whole warp leaves
        ("intel-xe2", 64, "warning", False),
        ("gfx942", 64, "warning", False),
    ],
)
def test_an_early_exit_is_judged_by_its_target(faulty, target, n, severity, hangs):
    finding = only_finding(
        barriers(faulty, f"--kernel early_return --grid 1 --block 128 --arg 1={n} --target {target}")
    )
    assert (finding["severity"], finding["witness"]["hangs"]) == (severity, hangs)
    assert ("this hangs" in " ".join(finding["details"])) == hangs


def test_the_block_where_the_work_ends_is_found_in_a_large_grid(faulty):
    finding = only_finding(barriers(faulty, "--kernel early_return --grid 1000000 --block 64 --arg 1=7777777"))
    assert finding["witness"]["block"] == [7777777 // 64, 0, 0]
