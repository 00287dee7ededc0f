"""attach reads each version of PyTorch and Python by its own layouts."""

import pytest
from scenarios import assert_each
from versions import PYTORCH

pytestmark = pytest.mark.matrix
LAST = [2]


def test_quick_hangs_get_their_verdicts_from_outside(tmp_path):
    cases = {
        "leaves_out_a_head": ("unused-parameter", LAST, "heads.aux.weight"),
        "makes_another_call": ("collective-mismatch", LAST, "dist.broadcast("),
        "raises_behind_finally": ("rank-failed", LAST, "ValueError"),
    }
    for outcome in assert_each(tmp_path, "unprepared.py", cases, attach=True).values():
        assert outcome.report["evidence"]["remarks"] == []


@pytest.mark.long
@pytest.mark.parametrize("backend", ["gloo", "nccl"])
def test_further_hangs_get_their_verdicts_from_outside(backend, tmp_path):
    cases = {
        "makes_another_call": ("collective-mismatch", LAST),
        "skips_a_backward": ("backward-skipped", LAST),
        "sticks": ("rank-stuck", LAST, "on a queue"),
    }
    if backend == "gloo":
        cases |= {"all_send_first": ("p2p-deadlock", [0, 1, 2]), "loses_the_gil": ("rank-stuck", LAST, "GIL")}
    assert_each(tmp_path, "unprepared.py", cases, backend, attach=True)
    if backend == "nccl" and PYTORCH < (2, 15):  # its watchdog's list is read instead
        del cases["skips_a_backward"]
        assert_each(tmp_path / "off", "unprepared.py", cases, backend, attach=True, TORCH_FR_BUFFER_SIZE=0)
