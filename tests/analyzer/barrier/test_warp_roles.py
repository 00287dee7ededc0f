"""Named barriers in every order, mbarriers, clusters, setmaxnreg and spins, from PTX and from machine code."""

import re

import pytest
from barrier_support import KERNELS, barriers, marked_lines, only_finding
from compilers import built_once, nvcc

SOURCE = KERNELS / "roles.cu"
LAUNCH = "--grid 2 --block 384 --arg 1=i32:0,1,0,1,1,1 --arg 2=6"

# kernel: whether only some orders hang; the scope; what the summary says is lacking
FAULTS = {
    "runs_ahead": (True, "block", "counts 64 threads, and only 32 arrive"),
    "reused_id": (True, "block", "counts 64 threads, and only 32 arrive"),
    "counts_too_many": (False, "block", "warp 0 waits .* phase 0 has 352 of its 384 arrivals"),
    "skips_a_tile": (False, "block", "warp 1 waits .* phase 4 has 0 of its 32 arrivals and lacks warp 0"),
    "lapped": (True, "block", "warp 2 waits for ever at the mbarrier"),
    "speaks_for_others": (True, "block", "warps? [5-7].* for ever at the mbarrier"),
    "a_copy_for_each_lane": (False, "block", "phase 0 gets 16 bytes fewer than it expects"),
    "short_last_copy": (False, "block", "warps 0-11 wait .* phase 5 gets 768 bytes fewer than it expects"),
    "tensor_not_copied": (False, "block", "warp 2 waits .* phase 4 gets 1024 bytes fewer than it expects"),
    "tells_wrong_block": (False, "block", "warps 0-11 of block 1 wait .* phase 0 has 0 of its 1 arrivals"),
    "arrives_before_set_up": (True, "block", "of block 0 wait .* phase 0 has 0 of its 1 arrivals"),
    "multicast_to_one": (False, "block", "warps 0-11 of block 1 wait .* gets 512 bytes fewer"),
    "shared_stages": (False, "block", "of block 0 waits .* 1 of its 2 arrivals and lacks warp 1 of block 1"),
    "one_role_in_cluster": (False, "cluster", "warps 0-7 of blocks 0-1 wait .* lacks warps 8-11 of blocks 0-1"),
    "keeps_registers": (False, "block", "for 232 registers a thread; the block began with 168"),
    "counter_of_rounds": (False, "grid", "warp 0 of blocks 0-1 wait .* keeps reading 11"),
    "lock_kept": (False, "grid", "warp 0 of block 1 waits .* keeps reading 1"),
    "flag_after_barrier": (False, "block", "warp 0 waits .* keeps reading 0"),
}


def compiled(factory, form, architecture="90a"):
    return built_once(factory, nvcc, SOURCE, f"-{form}", f"-arch=sm_{architecture}", name=f"roles{architecture}.{form}")


@pytest.mark.parametrize(
    ("form", "architecture"),
    [
        ("ptx", "90a"),
        ("cubin", "90a"),
        *[pytest.param("cubin", newer, marks=pytest.mark.long) for newer in ("100a", "120a")],
    ],
)
def test_each_fault_is_explained_and_its_fix_is_cleared(tmp_path_factory, form, architecture):
    outcome = barriers(compiled(tmp_path_factory, form, architecture), f"--each-kernel {LAUNCH}")
    findings = {finding["kernel"]: finding for finding in outcome.report["findings"]}
    expected = {name: fault for name, fault in FAULTS.items() if architecture == "90a" or name != "keeps_registers"}
    for name in ("multicast_to_one", "shared_stages") if architecture == "120a" else ():
        del expected[name]
        for twin in ("faulty", "sound"):
            assert "leaves a copy to the driver" in findings.pop(f"{name}_{twin}")["details"][0]
    assert set(findings) == {f"{name}_faulty" for name in expected}
    assert outcome.report["evidence"]["kernels"]["analysed"] >= 2 * len(expected) + 2
    for name, (depends_on_order, scope, lack) in expected.items():
        finding = findings[f"{name}_faulty"]
        witness = finding["witness"]
        assert re.search(lack, finding["summary"]), finding
        assert finding["severity"] == ("warning" if depends_on_order else "error"), finding
        assert (witness["scope"], witness["hangs"], bool(witness["order"])) == (scope, True, depends_on_order), finding
        for role, mark in (("waiting", "waits"), ("culprit", "skips")):
            lines = {place["line"] for place in finding["locations"] if place["role"] == role}
            assert marked_lines(SOURCE, name, mark) <= lines, finding


def test_the_witness_gives_the_order_that_hangs(tmp_path_factory):
    finding = only_finding(barriers(compiled(tmp_path_factory, "ptx"), f"--kernel reused_id_faulty {LAUNCH}"))
    assert finding["witness"]["order"] == [1, 2, 0]


def test_a_counter_that_is_not_given_starts_at_zero_and_proves_nothing(tmp_path_factory):
    code, launch = compiled(tmp_path_factory, "ptx"), "--grid 2 --block 384 --arg 2=6"
    finding = only_finding(barriers(code, f"--kernel counter_of_rounds {launch}"))
    assert (finding["kernel"], finding["severity"], "witness" in finding) == ("counter_of_rounds_faulty", "note", False)


def test_a_spin_in_a_grid_too_large_to_replay_is_not_passed_in_silence(tmp_path_factory):
    launch = "--kernel counter_of_rounds_sound --grid 1000 --block 384 --arg 1=i32:0 --arg 2=6"
    finding = only_finding(barriers(compiled(tmp_path_factory, "ptx"), launch))
    assert finding["code"] == "kernel-not-analysed" and "the spin loop at roles.cu" in finding["summary"]


def test_a_cluster_of_unknown_size_is_never_blamed(tmp_path_factory, tmp_path):
    text = re.sub(r"\.reqnctapercluster.*", "", compiled(tmp_path_factory, "ptx").read_text())
    (code := tmp_path / "any_cluster.ptx").write_text(text)
    launch = f"--kernel tells_wrong_block {LAUNCH}"
    guessed, given = (only_finding(barriers(code, f"{launch} {more}")) for more in ("", "--cluster 2"))
    assert guessed["kernel"] == given["kernel"] == "tells_wrong_block_faulty"
    assert (guessed["severity"], given["severity"]) == ("note", "error")


def test_rounds_that_can_mix_without_a_hang_are_noted(tmp_path):
    code = tmp_path / "pairs.ptx"
    code.write_text(".version 8.0\n.target sm_80\n.entry pairs() { bar.sync 1, 64; ret; }")
    assert barriers(code, "--grid 1 --block 64").report["findings"] == []
    finding = only_finding(barriers(code, "--grid 1 --block 128"))
    assert finding["severity"] == "note" and "no order that was tried hangs" in finding["details"][0]


LIBRARY_BARRIER = """#include <cuda/barrier>
extern "C" __global__ void phases(int* out, int count) {
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  if (threadIdx.x == 0) init(&barrier, count);
  __syncthreads();
  for (int i = 0; i < 3; ++i) out[threadIdx.x] += 1, barrier.arrive_and_wait();
}"""


@pytest.mark.long
@pytest.mark.parametrize(("form", "architecture"), [("ptx", 80), ("ptx", 90), ("cubin", 90)])
def test_the_barrier_of_libcudacxx(tmp_path, form, architecture):
    (source := tmp_path / "phases.cu").write_text(LIBRARY_BARRIER)
    code = nvcc(source, tmp_path / "code", f"-{form}", f"-arch=sm_{architecture}")
    assert barriers(code, "--grid 1 --block 64 --arg 1=64").report["findings"] == []
    assert "64 of its 96 arrivals" in only_finding(barriers(code, "--grid 1 --block 64 --arg 1=96"))["summary"]
