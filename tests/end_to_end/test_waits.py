"""Waits outside collectives: what they are for, who holds it, and when a job that makes no call is hung."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import JOBS, watch_each
from scenarios import assert_each

ALL, LAST, STUCK, DEADLOCK = [0, 1, 2], [2], "rank-stuck", "deadlock-outside-collectives"
COMMON = {
    "all_await_a_key": (DEADLOCK, ALL, 'the key "own/ready"', "own_store().wait"),
    "key_setter_awaits_its_queue": (STUCK, LAST, "blocked on a queue"),
    "thread_blocks_the_exit": (STUCK, LAST, "unable to exit", "outbox.get()", "daemon=True"),
    "worker_is_stuck": (STUCK, LAST, "in a DataLoader", "its child process", "# never filled"),
    "locks_are_taken_crosswise": (DEADLOCK, [0, 1], "that another of them holds"),
    "script_is_stuck": (STUCK, LAST, "on a child process", "tool.py:2"),
}
RARE = {
    "all_await_a_key_in_a_file": (DEADLOCK, ALL, 'the key "ready"'),
    "key_setter_has_left": (DEADLOCK, ALL, "rank 2 ended without setting it"),
    "all_poll_a_file": (STUCK, ALL, "in a sleep"),
    "all_poll_and_say_so": (STUCK, ALL, "in a sleep"),
    "writer_awaits_its_reader": (DEADLOCK, LAST, "one end of a pipe"),
    "exit_handler_blocks": (STUCK, LAST, "unable to exit"),
    "joins_a_stuck_pool": (STUCK, LAST, "on a future", "outbox.get()"),
    "all_workers_are_stuck": (STUCK, ALL, "in a DataLoader", "# never filled"),
}
AT_WORK = ["computes", "reads_a_slow_pipe", "writes_a_checkpoint"]
AT_WORK_ELSEWHERE = [
    "child_computes",
    "downloads_slowly",
    "one_computes_while_the_others_await_its_key",
    "thread_drains_at_the_exit",
]


@pytest.mark.parametrize(
    ("hung", "at_work"), [(COMMON, AT_WORK), pytest.param(RARE, AT_WORK_ELSEWHERE, marks=pytest.mark.long)]
)
def test_a_job_without_calls_is_hung_only_if_no_rank_works(hung, at_work, tmp_path):
    with ThreadPoolExecutor() as pool:  # the jobs mostly sleep
        healthy = pool.submit(
            watch_each, tmp_path / "healthy", JOBS / "wait_faults.py", dict.fromkeys(at_work, STUCK), 2
        )
        outcomes = assert_each(tmp_path, "wait_faults.py", hung)
    assert {name: outcome.verdict for name, outcome in healthy.result().items()} == dict.fromkeys(at_work, "healthy")
    if "thread_blocks_the_exit" in outcomes:
        assert "report_now_and_then" not in str(outcomes["thread_blocks_the_exit"].root), "a daemon is not waited for"
