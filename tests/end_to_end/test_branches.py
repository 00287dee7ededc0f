"""The line at which the ranks parted, and the threads and locks that make them part."""

import sys

import pytest
from branching_programs import judge
from harness import marked
from scenarios import assert_each

LAST, MISMATCH = [2], "collective-mismatch"
CAUGHT = "rank-failed" if sys.version_info >= (3, 12) else MISMATCH
BRANCHES = {
    "returns_early": (MISMATCH, LAST, "rank 2 returned at branch_faults.py:", "ranks 0, 1 went on to all_reduce"),
    "exits_from_the_loop": ("collective-missing", LAST, "either rank 2 left the loop", "or rank 2 exited under"),
    "swallows_an_error": (CAUGHT, LAST),
    "gathers_inside_join": ("uneven-steps", LAST, "ran out of data inside Join", "out of the Join block"),
    "first_stage_has_nothing_to_report": ("collective-missing", [0]),
    "has_three_ways_to_skip": (MISMATCH, LAST),
}
THREADS_AND_LOCKS = {
    "threads_share_a_group": ("concurrent-collectives", LAST, "runs publish()", "the main thread", "group of its own"),
    "threads_have_a_group_each": None,
    "waits_under_flock": ("deadlock-outside-collectives", LAST, "holds a file lock in barrier", "lock(file"),
    "waits_under_lockf": ("deadlock-outside-collectives", LAST),
    "waits_after_the_lock": None,
}


def test_the_branch_is_shown_unless_more_than_two_remain(tmp_path):
    for name, outcome in assert_each(tmp_path, "branch_faults.py", BRANCHES).items():
        if outcome.root["code"] != "rank-failed":
            assert outcome.lines("branch") == marked("branch_faults.py", name), outcome.root


def test_a_shared_group_and_a_held_lock_are_told_from_their_lookalikes(tmp_path):
    assert_each(tmp_path, "branch_faults.py", THREADS_AND_LOCKS)


@pytest.mark.parametrize("count", [8, pytest.param(200, marks=pytest.mark.long)])
def test_the_branch_of_a_random_program_is_named(count, tmp_path):
    named, wrong_alone = judge(tmp_path, count)
    assert wrong_alone == []
    assert named >= 0.95 * count
