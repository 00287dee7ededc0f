"""NVIDIA's own NCCL under the library, on a GPU, and the same tests on the emulator to keep them sound."""

import os
import re
import sys
from pathlib import Path

import pytest
from harness import JOBS, MACHINES, ROOT, WHYHANG, check, emulator, execute, prefix_for

pytestmark = pytest.mark.parametrize("machine", MACHINES)

# tests/interpose/test_nccl_api.py has the rest, which need the emulator's timing or several devices in one process.
SCENARIOS = [
    *["init_rank", "init_nonblocking", "init_scalable", "split", "split_nonblocking", "split_grouped", "shrink"],
    *["grow", "reuse_after_destroy", "nested_groups", "reentry", "zero_counts", "premultiplied_sum"],
]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_members_are_matched_however_they_met(scenario, machine, tmp_path):
    command = [*prefix_for(machine), ROOT / "build/test_programs/nccl_scenarios", scenario]
    # The program is linked against the stand-ins. The emulator puts them first again.
    folders = [str(folder) for entry in sys.path for folder in Path(entry).glob("nvidia/*/lib")]
    real = ":".join(filter(None, [*folders, os.environ.get("LD_LIBRARY_PATH")]))
    healthy = check(tmp_path, command, LD_LIBRARY_PATH=real)
    if "the command exited with status 77" in healthy.report["evidence"]["remarks"]:
        pytest.skip("the installed nccl.h is older than 2.29")
    healthy.assert_healthy()
    root = check(tmp_path, [*command, "reduction"], LD_LIBRARY_PATH=real).root
    assert (root["code"], root["culprit_ranks"]) == ("collective-mismatch", [2])


def test_a_call_through_ctypes_is_followed_on_the_device(machine, tmp_path):
    outcome = check(tmp_path, [*prefix_for(machine), sys.executable, JOBS / "ctypes_all_reduce.py"], "--timeout=3")
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("device-stall", [0])
    assert "nccl.ncclAllReduce" in outcome.sources("culprit")


def test_the_self_tests_pass(machine, tmp_path):
    # Under the emulator's numerics PyTorch launches no kernel.
    prefix = prefix_for(machine) if machine == "gpu" else emulator()
    report = execute(*prefix, WHYHANG, "doctor", "-o", tmp_path, "--", sys.executable).stdout
    assert re.search(r"^stream progress +ok +by events", report, re.MULTILINE), report
    assert re.search(r"^kernel tracking +ok ", report, re.MULTILINE), report
