"""What a program gets over is no proof, and hides nothing that comes after it."""

import pytest
from harness import JOBS, watch_each
from scenarios import assert_each

LAST, ALL = [2], [0, 1, 2]

CASES = {
    "catch_a_timeout": ("collective-missing", [], "rank 2 gave up on all_reduce"),
    "catches_a_timeout_at_the_end": ("collective-missing", [], "rank 2 gave up on barrier"),
    "all_probe_for_messages": None,
    "raises_after_a_caught_timeout": ("rank-failed", LAST, "ValueError"),
    "mismatches_after_a_caught_timeout": ("collective-mismatch", LAST, "MAX"),
    "has_a_short_timeout_and_no_handler": ("p2p-deadlock", ALL),
    "has_a_handler_and_a_long_wait": ("p2p-deadlock", ALL),
    "listen_for_a_broadcast_that_never_comes": None,
    "sticks_beside_listeners": ("rank-stuck", LAST, "in barrier"),
    "raises_after_its_listener_has_failed": ("rank-failed", LAST, "ValueError"),
    "joins_threads_that_wait_for_each_other": ("p2p-deadlock", ALL),
}
ENDLESS = {
    "sticks_in_a_worker_while_the_main_thread_polls": ("rank-stuck", LAST, "time.sleep(600)"),
    "retries_a_wait_for_ever": ("rank-stuck", LAST, "time.sleep(600)"),
    "outlives_those_that_timed_out": ("rank-stuck", LAST, "time.sleep(600)"),
}
EXCEPTIONS = {
    "raises_a_namesake_of_pytorchs_error": ("rank-failed", LAST, "DistNetworkError"),
    "raises_a_namesake_of_pythons_exit": ("rank-failed", LAST, "CancelledError"),
    "raises_a_subclass_of_pytorchs_error": ("rank-failed", LAST, "ShardMissing"),
    "wraps_the_stores_error": ("rank-failed", LAST, "ValueError"),
}


@pytest.mark.long
def test_waits_and_errors_that_a_program_may_get_over(tmp_path):
    outcomes = assert_each(tmp_path, "patience_faults.py", CASES)
    assert outcomes["catch_a_timeout"].root["severity"] == "warning"
    assert outcomes["has_a_short_timeout_and_no_handler"].root["proven"]
    assert not outcomes["has_a_handler_and_a_long_wait"].root["proven"]


@pytest.mark.long
def test_a_hang_is_found_although_no_wait_lasts(tmp_path):
    assert_each(tmp_path, "patience_faults.py", ENDLESS)


@pytest.mark.long
@pytest.mark.parametrize("scenario", ["all_listen_until_told_to_stop", "listen_before_the_first_call"])
def test_listeners_are_no_stall_while_the_job_works(scenario, tmp_path):
    watch_each(tmp_path, JOBS / "patience_faults.py", {scenario: "p2p-deadlock"})[scenario].assert_healthy()


@pytest.mark.long
def test_an_exception_is_judged_by_its_classes_and_where_it_was_raised(tmp_path):
    assert_each(tmp_path, "patience_faults.py", EXCEPTIONS)
