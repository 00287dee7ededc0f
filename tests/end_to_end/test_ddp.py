"""DDP's faults on real PyTorch: over Gloo on the CPU, and over NCCL on the emulator or a GPU."""

import re

import pytest
from harness import (
    BACKENDS,
    JOBS,
    WHYHANG,
    analyze,
    check,
    execute,
    job,
    marked,
    processes_with,
    quick_and_long,
)

UNUSED, LEFT_OUT, NOT_FOUND, TWICE = (
    "unused-parameter",
    "output-not-in-loss",
    "output-not-found",
    "parameter-ready-twice",
)


def layer(name):
    return [f"{name}.weight", f"{name}.bias"]


# script: ranks, code, culprits, step, parameters, outputs, words in the text
COMMON = {
    "unused_param_all_ranks": (2, UNUSED, [0, 1], 0, layer("pooler"), [], "both ranks.*never called pooler"),
    "unused_param_data_branch_one_rank": (2, UNUSED, [1], 3, layer("box_head"), [], "rank 1 alone"),
    "unused_param_layer_drop": (3, UNUSED, [2], 3, layer("blocks.1"), [], "never called blocks.1"),
    "output_dict_left_out": (2, LEFT_OUT, [0, 1], 0, layer("side_head"), ['output["coarse_logits"]'], "refused"),
    "output_tuple_left_out_find_unused": (2, LEFT_OUT, [0, 1], 0, layer("domain_head"), ["output[1]"], "never trained"),
    "output_dataclass_left_out_find_unused": (
        2,
        LEFT_OUT,
        [0, 1],
        0,
        layer("critic"),
        ["output.state_values"],
        "not in a PolicyOutput",
    ),
    "output_nested_left_out_one_rank": (
        3,
        LEFT_OUT,
        [1],
        2,
        layer("surface_head"),
        ['output["preds"]["normals"]'],
        r"bucket 0 \(4 of 6 ready\)",
    ),
    "output_hidden_in_custom_object": (
        2,
        NOT_FOUND,
        [0, 1],
        0,
        layer("body") + layer("loc") + layer("scale"),
        ["output.mean", "output.log_std"],
        "Prediction",
    ),
    "ready_twice_reentrant": (2, TWICE, [0, 1], 0, ["tower.2.bias"], [], "re-entrant checkpoint"),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", quick_and_long(COMMON, 3))
def test_names_the_rank_the_parameters_and_the_lines(name, backend, tmp_path):
    ranks, code, culprits, step, parameters, outputs, words = COMMON[name]
    script = f"{name}.py"
    live = check(tmp_path, job(script, ranks=ranks, backend=backend))
    assert processes_with(str(tmp_path)) == []

    for outcome in (live, analyze(tmp_path)):
        root = outcome.root
        assert outcome.status == 1
        assert (root["code"], root["culprit_ranks"], root["step"]) == (code, culprits, step)
        assert (root["parameters"], root["outputs"]) == (parameters, outputs)
        assert root["severity"] == ("warning" if "tuple" in name else "error")
        assert root["waiting_ranks"] == [rank for rank in range(ranks) if rank not in culprits]
        assert re.search(words, outcome.text)
        assert outcome.lines("culprit") == marked(script, "culprit")
        assert outcome.lines("waiting", but="the host waits") == marked(script, "waiting")
        assert outcome.lines("origin") >= marked(script, "origin")
        assert (
            "pass find_unused_parameters" not in root["help"]
            or "find_unused_parameters" not in (JOBS / script).read_text()
        )


# scenario: code, culprits, verdict, parameters, outputs, words in the text
RARE = {
    "result_dropped": (UNUSED, [0, 1], "failed", layer("aux"), [], "called aux, but the result was dropped"),
    "only_step": (UNUSED, [0, 1], "hazard", layer("aux"), [], "ended with different gradients"),
    "layer_skipped_beside_a_spare_output": (UNUSED, [0, 1], "failed", layer("aux"), [], "never called aux"),
    "each_rank_skips_another_head": (
        UNUSED,
        [0, 1],
        "failed",
        layer("main") + layer("aux"),
        [],
        "on rank 1 forward never called main",
    ),
    "output_freed_before_backward": (LEFT_OUT, [1], "failed", layer("aux"), ["output[0].aux"], "step 2"),
    "checkpointed_head_left_out": (LEFT_OUT, [0, 1], "failed", layer("aux"), ["output[1]"], "step 0"),
    "static_graph_output_left_out": (LEFT_OUT, [0, 1], "failed", layer("aux"), ["output[1]"], "step 1"),
    "static_graph_dataclass": (
        NOT_FOUND,
        [0, 1],
        None,
        layer("trunk") + layer("main") + layer("aux"),
        ["output.main", "output.aux"],
        "Heads",
    ),
    "used_outside_forward": (TWICE, [0, 1], "failed", ["aux.weight"], [], "used outside forward"),
    "checkpoint_hides_from_search": (TWICE, [0, 1], "failed", ["aux.bias"], [], "checkpoint hides it"),
    "backward_twice": (TWICE, [0, 1], "failed", ["trunk.bias"], [], "backward was called twice"),
    # From the second step on, the hooks of most parameters take shortcuts.
    "checkpointed_twice_in_a_later_step": (TWICE, [0, 1], "failed", ["aux.bias"], [], "re-entrant checkpoint"),
    "used_outside_a_later_forward": (TWICE, [0, 1], "failed", ["aux.weight"], [], "used outside forward"),
    "only_output_left_out_in_a_later_step": (LEFT_OUT, [0, 1], "failed", layer("aux"), ["output"], "step 3"),
    "layer_skipped_after_changes_of_order": (UNUSED, [0, 1], "failed", layer("aux"), [], "never called aux"),
    "result_dropped_beside_a_nested_wrapper": (UNUSED, [0, 1], "failed", layer("aux"), [], "the result was dropped"),
    "backwards_that_queue_for_the_reducer": (TWICE, [0, 1], "failed", ["trunk.bias"], [], "step 2"),
}


@pytest.mark.parametrize("scenario", quick_and_long(RARE, 3))
def test_tells_the_causes_apart(scenario, tmp_path):
    code, culprits, verdict, parameters, outputs, words = RARE[scenario]
    outcome = check(tmp_path, job("ddp_faults.py", scenario))
    root = outcome.root
    assert (root["code"], root["culprit_ranks"], root["parameters"], root["outputs"]) == (
        code,
        culprits,
        parameters,
        outputs,
    )
    assert verdict in (None, outcome.verdict)
    assert words in outcome.text
    if scenario == "used_outside_forward":
        assert "penalty = " in outcome.sources("origin")


def test_a_backward_that_raised_is_no_unused_parameter(tmp_path):
    outcome = check(tmp_path, job("ddp_faults.py", "backward_raises"))
    assert (outcome.status, outcome.verdict, outcome.root["code"]) == (1, "failed", "rank-failed")


@pytest.mark.parametrize("backend", quick_and_long(BACKENDS))
def test_legal_training_raises_nothing_and_is_bit_identical(backend, tmp_path):
    def digests(log):
        return sorted(line for line in log.splitlines() if line.startswith("digest "))

    command = job("healthy_ddp.py", backend=backend)
    recorded = check(tmp_path, command)
    recorded.assert_healthy()
    notes = [note for note in recorded.report["findings"] if note["code"] != "straggler"]  # a busy machine makes one
    assert [note["parameters"] for note in notes] == [layer("right")]
    assert len(digests(recorded.log)) == 2 * 18
    assert digests(recorded.log) == digests(execute(*command).stdout)

    models = analyze(tmp_path, "--buckets").report["models"]
    assert [model["no_sync_steps"] for model in models[:2]] == [0, 4]
    assert sum(model["find_unused_parameters"] for model in models) == 4
    assert sum(model["static_graph"] for model in models) == 1
    assert [replicas["step"] for replicas in models[-1]["replicas"]] == [1, 3], "Join's stand-in steps are no steps"
    spare = models[4]["replicas"][0]
    assert 'output["left"]' in spare["outputs_in_loss"]
    assert 'output["mix"]' in spare["outputs_left_out"]


def test_buckets_show_the_rebuilt_layout_and_what_each_rank_lacks(tmp_path):
    check(tmp_path, job("unused_param_layer_drop.py", ranks=3))
    (model,) = analyze(tmp_path, "--buckets").report["models"]
    healthy, culprit = model["replicas"]
    assert (healthy["ranks"], culprit["ranks"]) == ([0, 1], [2])
    assert len(healthy["buckets"]) > 1
    assert healthy["buckets"][0]["parameters"] == ["proj.bias", "proj.weight"]
    assert all(bucket["launched"] and not bucket["not_ready"] for bucket in healthy["buckets"])
    assert sorted(name for bucket in culprit["buckets"] for name in bucket["not_ready"]) == sorted(layer("blocks.1"))
    assert [bucket["launched"] for bucket in culprit["buckets"]] == [True, True, False, False]
    assert "lacks blocks.1.bias, blocks.1.weight" in execute(WHYHANG, "analyze", tmp_path, "--buckets").stdout
