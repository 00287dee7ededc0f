"""Faults under FSDP, tensor and pipeline parallelism are told in the terms of those frameworks."""

import pytest
from harness import WHYHANG, analyze, execute
from scenarios import assert_each

LAST, MISMATCH, UNUSED, LEFT_OUT = [3], "collective-mismatch", "unused-parameter", "output-not-in-loss"
COMMON = {
    "skips_a_backward": ("backward-skipped", LAST, "backward of step 2", "at replicas 1, shards 1 of", "if skips"),
    "skips_a_backward_under_python_reducer": ("backward-skipped", LAST, "backward of step 2"),
    "runs_short": ("uneven-steps", LAST, "after 3 steps", "in range(steps)"),
    "has_an_idle_expert": (UNUSED, LAST, "layers.1.experts.1 got no gradient on rank 3 at step 2"),
    "all_have_one_idle_expert": None,
    "has_a_shorter_sequence": (MISMATCH, [2, 3], "mesh dimension tp", "in layers.0.down"),
    "runs_fewer_microbatches": (MISMATCH, LAST, "at step 2, stage 1 (rank 3) runs 3 microbatches where stage 0"),
}
RARE = {
    "all_skip_a_backward": None,
    "skips_a_backward_of_the_older_wrapper": ("backward-skipped", LAST, "backward of step 2"),
    "takes_a_step_more": ("uneven-steps", LAST),
    "accumulates_alone": ("no-sync-mismatch", LAST, "set_requires_gradient_sync"),
    "all_accumulate": None,
    "has_an_idle_expert_when_compiled": (UNUSED, LAST, "layers.1.experts.1"),
    "all_have_other_idle_experts": (UNUSED, [0, 1, 2, 3], "the gradients are wrong"),
    "drops_an_experts_result": (LEFT_OUT, LAST, "layers.1.experts.0", "expert(x)"),
    "leaves_out_a_head": (LEFT_OUT, LAST, "the result of head"),
    "all_leave_out_a_head": None,
    "has_an_idle_expert_under_python_reducer": (UNUSED, LAST, "layers.1.experts.1"),
    "has_an_idle_expert_from_the_start_under_python_reducer": (UNUSED, LAST, "layers.1.experts.1", "at step 0"),
    "skips_a_compiled_backward_under_python_reducer": ("backward-skipped", LAST, "backward of step 2"),
    "all_skip_a_backward_under_python_reducer": None,
    "trains_under_python_reducer": None,
    "reduces_along_another_dimension": ("collective-missing", LAST, "mesh dimension rows"),
    "saves_alone": (MISMATCH, LAST, "for the plan of dcp.save", "dcp.save({"),
    "pipelines_in_step": None,
    "is_stuck_in_a_later_stage": ("rank-stuck", LAST, "(pp 1, dp 1) is in stage 3, forward of microbatch 1 of step 2"),
}


def test_the_common_faults_are_proven_and_shown_on_the_mesh(tmp_path):
    outcomes = assert_each(tmp_path, "parallel_faults.py", COMMON, ranks=4)
    assert all(outcome.root["proven"] for name, outcome in outcomes.items() if COMMON[name])
    assert "float32[2, 3, 8]" in outcomes["has_a_shorter_sequence"].root["details"][1]
    assert outcomes["has_an_idle_expert"].root["parameters"] == ["layers.1.experts.1.weight", "layers.1.experts.1.bias"]
    [model] = analyze(tmp_path / "has_an_idle_expert", "--buckets").report["models"]
    assert model["wrapper"] == "FSDP2"
    page = execute(WHYHANG, "analyze", "--format=html", tmp_path / "skips_a_backward").stdout
    assert "<th>shards 1</th>" in page
    assert "<th>replicas 1</th>" in page


@pytest.mark.long
def test_the_common_faults_are_found_though_the_host_runs_ahead_of_nccl(tmp_path):
    cases = COMMON | {name: RARE[name] for name in ("leaves_out_a_head", "accumulates_alone", "all_accumulate")}
    assert_each(tmp_path, "parallel_faults.py", cases, backend="nccl", ranks=4)


@pytest.mark.long
def test_the_rarer_faults_are_told_from_their_lookalikes(tmp_path):
    assert_each(tmp_path, "parallel_faults.py", RARE, ranks=4)
