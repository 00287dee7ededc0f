"""The line at which the ranks parted, and the threads and locks that make them part."""

import pytest
from branching_programs import judge
from harness import marked
from scenarios import assert_each

LAST, MISMATCH = [2], "collective-mismatch"
BRANCHES = {
    "returns_early": (MISMATCH, LAST, "rank 2 returned at branch_faults.py:", "ranks 0, 1 went on to all_reduce"),
    "exits_from_the_loop": ("collective-missing", LAST, "either rank 2 left the loop", "or rank 2 exited under"),
    "swallows_an_error": ("rank-failed", LAST, "ValueError"),
    "gathers_inside_join": ("uneven-steps", LAST, "ran out of data inside Join", "out of the Join block"),
    "first_stage_has_nothing_to_report": ("collective-missing", [0]),
    "most_get_a_signal": (MISMATCH, [0, 1], "had handled SIGUSR1", "its handler's flag"),
    "parts_long_after_a_signal": (MISMATCH, LAST),
    "has_three_ways_to_skip": (MISMATCH, LAST),
}
THREADS_AND_LOCKS = {
    "threads_share_a_group": ("concurrent-collectives", LAST, "runs publish()", "the main thread", "group of its own"),
    "threads_have_a_group_each": None,
    "threads_overlap_in_one_order": ("concurrent-collectives", [0, 1], "is luck"),
    "threads_take_turns": None,
    "finds_its_own_signal_handler": None,
    "drops_and_collects_tracebacks": None,
    "frees_a_long_chain_of_exceptions": None,
    "all_agree_on_a_signal": None,
    "waits_under_flock": ("deadlock-outside-collectives", LAST, "holds a file lock in barrier", "lock(file"),
    "waits_under_lockf": ("deadlock-outside-collectives", LAST),
    "waits_after_the_lock": None,
}
CHAINS = {
    "own_groups_are_joined_crosswise": ("init-incomplete", [1, 2], "in different orders"),
    "own_groups_are_joined_in_order": None,
    "own_group_gets_different_calls": (MISMATCH, [1, 2]),
    "one_has_other_splits": (MISMATCH, [1]),
    "one_in_a_ring_has_another_size": (MISMATCH, [1]),
}


def test_the_branch_is_shown_unless_more_than_two_remain(tmp_path):
    for name, outcome in assert_each(tmp_path, "branch_faults.py", BRANCHES).items():
        if outcome.root["code"] != "rank-failed":
            assert outcome.lines("branch") == marked("branch_faults.py", name), outcome.root


@pytest.mark.long
def test_shared_groups_held_locks_and_chains_are_told_from_their_lookalikes(tmp_path):
    assert_each(tmp_path, "branch_faults.py", THREADS_AND_LOCKS | CHAINS)


@pytest.mark.long
def test_a_checkpoint_in_the_background_needs_a_group_of_its_own(tmp_path):
    cases = {
        "saves_on_the_training_group": ("concurrent-collectives", [0, 1, 2], "dcp.async_save("),
        "saves_on_its_own_group": None,
    }
    assert_each(tmp_path, "branch_faults.py", cases)


@pytest.mark.parametrize("count", [3, pytest.param(200, marks=pytest.mark.long)])
def test_the_branch_of_a_random_program_is_named(count, tmp_path):
    named, wrong_alone = judge(tmp_path, count)
    assert wrong_alone == []
    assert named >= 0.95 * count
