"""DDP as training code commonly uses it: the blame, the reason given, and whether the advice works when applied."""

import sys

import pytest
from harness import JOBS, SHIM, analyze, execute

UNUSED, LEFT_OUT, TWICE = "unused-parameter", "output-not-in-loss", "parameter-ready-twice"
AUX, MAIN, BOTH = ["aux.weight", "aux.bias"], ["main.weight", "main.bias"], [0, 1]
SEARCH = "or pass find_unused_parameters=True"
SEARCH_WITHOUT_REENTRY = "use_reentrant=False to checkpoint() and find_unused_parameters=True"


def run_each(folder, scenarios):
    command = [sys.executable, JOBS / "launch_each.py", folder, 2, JOBS / "ddp_habits.py", *scenarios]
    assert execute(*command, LD_PRELOAD=SHIM, WHYHANG_DIR=folder / "launcher").returncode == 0
    return {scenario: analyze(folder / scenario) for scenario in scenarios}


def errors_of(outcome):
    return [finding for finding in outcome.alarms if finding["severity"] == "error"]


# scenario: code, culprits, step, parameters, words in the finding
FAULTS = {
    "model_output_with_loss": (LEFT_OUT, BOTH, 0, AUX, 'output["pooled"]'),
    "last_micro_step": (LEFT_OUT, [1], 5, AUX, "output[1]"),
    "gan_critic_drops_a_head": (LEFT_OUT, [1], 7, AUX, "output[1]"),
    "refusal_is_swallowed": (LEFT_OUT, [1], 2, AUX, "output[1]"),
    "missing_gradient_crashes_the_loop": (LEFT_OUT, BOTH, 2, AUX, "output[1]"),
    "two_faults": (LEFT_OUT, BOTH, 0, MAIN, "output[1]"),
    "frozen_after_wrapping": (UNUSED, BOTH, 2, AUX, "froze aux after"),
    "replaced_after_wrapping": (UNUSED, BOTH, 0, AUX, "replaced or removed aux after"),
    "frozen_module_with_a_spare_token": (UNUSED, BOTH, 0, ["aux.token"], "never called aux.token "),
    "tied_weights": (UNUSED, BOTH, 0, ["aux.bias"], "never called aux"),
    "own_subgroup": (UNUSED, [1], 0, AUX, "never called aux"),
    "unused_after_evaluation_with_gradients": (UNUSED, BOTH, 1, AUX, "never called aux"),
    "skipped_behind_a_freed_output": (UNUSED, BOTH, 2, AUX, "never called aux"),
    "unused_beside_a_cache": (UNUSED, BOTH, 0, AUX, SEARCH),
    "unused_beside_a_checkpoint": (UNUSED, BOTH, 0, AUX, SEARCH_WITHOUT_REENTRY),
    "unused_beside_a_stored_loss": (UNUSED, BOTH, 0, AUX, "never called aux"),
    "parameter_returned": (LEFT_OUT, BOTH, 0, ["aux.bias"], "output[1]"),
    "parameter_returned-searched": (TWICE, BOTH, 0, ["aux.bias"], ".clone()"),
    "checkpoint_beside_a_cache-searched": (TWICE, BOTH, 0, ["main.bias"], "checkpoint hides it"),
    "static_graph_grows": (TWICE, [1], 2, ["aux.bias"], "the first step did not use it"),
    "static_graph_repeats_a_checkpoint": (TWICE, BOTH, 2, ["main.bias"], "more gradients than in the first step"),
    "static_graph_drops_a_checkpoint": (UNUSED, BOTH, 2, MAIN, "as many gradients of main as the first step"),
}
# The advice of parameter_returned-searched and of unused_beside_a_checkpoint, applied.
MENDED = ["parameter_returned_as_a_clone-searched", "unused_beside_a_modern_checkpoint-searched"]


@pytest.mark.long
def test_faults_are_told_apart_and_the_advice_works(tmp_path):
    advised = []
    for scenario, outcome in run_each(tmp_path, FAULTS).items():
        *expected, words = FAULTS[scenario]
        assert outcome.alarms, scenario
        root = outcome.alarms[0]
        assert [root[key] for key in ("code", "culprit_ranks", "step", "parameters")] == expected, scenario
        assert words in " ".join([root["summary"], *root["details"], root["help"]]), scenario
        assert len(outcome.alarms) == (2 if scenario == "two_faults" else 1), scenario
        if SEARCH in root["help"] and scenario != "missing_gradient_crashes_the_loop":
            advised.append(f"{scenario}-searched")

    assert "replaced_after_wrapping-searched" not in advised, "it would hide that the new layer is never reduced"
    for scenario, outcome in run_each(tmp_path, advised + MENDED).items():
        assert (outcome.verdict != "failed", errors_of(outcome)) == (True, []), scenario


def test_what_is_no_such_fault_gets_no_blame(tmp_path):
    outcomes = run_each(tmp_path, ["gan", "awkward_outputs", "backward_error_is_swallowed", "raises_as_under_spawn"])
    outcomes["gan"].assert_healthy()
    outcomes["awkward_outputs"].assert_healthy()
    assert outcomes["raises_as_under_spawn"].root["summary"].startswith("rank 1 raised KeyError at ddp_habits.py")
    assert all(finding["culprit_ranks"] == [1] for finding in outcomes["backward_error_is_swallowed"].alarms)
    assert not {finding["code"] for finding in outcomes["backward_error_is_swallowed"].alarms} & {UNUSED, LEFT_OUT}
