"""Real Paddle jobs over Gloo, started by its own launcher."""

import re

import pytest
from backends import JOBS, assert_verdict, paddle_launch
from harness import execute, quick_and_long

SCRIPT, LAST = JOBS / "paddle_faults.py", [2]
FAULTS = {
    "leaves_an_output_out": ("output-not-in-loss", LAST, 'output["aux"]', "heads.aux.weight", "stop_gradient = True"),
    "leaves_an_output_out_and_looks_for_it": ("output-not-in-loss", LAST, "that no output leads to", ".detach()"),
    "skips_a_head": ("unused-parameter", LAST, "heads.aux.weight", "at step 2", "to paddle.DataParallel"),
    "adds_a_head_later": ("parameter-ready-twice", LAST, "the first step did not use it"),
    "runs_short": ("uneven-steps", LAST, "after 3 steps"),
    "skips_a_backward": ("backward-skipped", LAST),
    "accumulates_alone": ("no-sync-mismatch", LAST),
    "reduces_in_a_branch": ("collective-mismatch", LAST, "all_reduce(float32[4], SUM)"),
    "sticks": ("rank-stuck", LAST, "threading.Event().wait()"),
}


@pytest.mark.parametrize("scenario", quick_and_long(FAULTS))
def test_a_fault_is_told_in_paddles_words(scenario, tmp_path):
    outcome = assert_verdict(
        tmp_path / "traces", [*paddle_launch(tmp_path), SCRIPT, scenario], FAULTS[scenario], timeout=8
    )
    assert not re.search("DDP|torch|requires_grad|Join", outcome.text + outcome.root["help"])


@pytest.mark.long
def test_a_healthy_job_is_clean_and_ends_with_the_same_parameters(tmp_path):
    recorded = assert_verdict(tmp_path / "traces", [*paddle_launch(tmp_path), SCRIPT, "is_healthy"], None)
    plain = execute(*paddle_launch(tmp_path / "plain"), SCRIPT, "is_healthy")
    assert re.findall(r"digest \w+", recorded.log) == re.findall(r"digest \w+", plain.stdout) != []
