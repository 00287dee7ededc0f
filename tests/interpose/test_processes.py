"""Forks, execs and children."""

import pytest
from harness import quick_and_long
from unruly import needs_root, unchanged


@pytest.mark.parametrize(
    ("scenario", "traces"), [("forks_while_the_trace_is_made", 2), ("forks_while_threads_are_in_hooks", 21)]
)
def test_a_child_inherits_no_lock_and_records_for_itself(scenario, traces, tmp_path):
    run = unchanged(tmp_path, scenario)
    assert (run.output.endswith(": 0\n"), len(run.traces), run.lines) == (True, traces, [])


def test_a_child_that_returns_through_a_hook_leaves_its_parents_trace_alone(tmp_path):
    unchanged(tmp_path, "forks_inside_a_call").assert_whole()


def test_programs_may_be_started_from_threads(tmp_path):
    unchanged(tmp_path, "starts_programs_from_threads").assert_whole()


def test_an_exec_from_a_thread_inherits_nothing(tmp_path):
    assert len(unchanged(tmp_path, "execs_from_a_thread", status=5).traces) == 1


@pytest.mark.parametrize("how", quick_and_long(["as a subreaper", "plainly"]))
def test_the_reporter_is_no_child_of_the_jobs(how, tmp_path):
    run = unchanged(tmp_path, "waits_for_any_child", how, WHYHANG_VERDICT=1)
    assert run.output == "wait: -1\nSIGCHLD: 0\n"


@needs_root
@pytest.mark.parametrize("snapshots", quick_and_long(["always", "never"]))
def test_a_job_may_change_its_user(snapshots, tmp_path):
    run = unchanged(tmp_path, "changes_its_user", WHYHANG_SNAPSHOTS=snapshots)
    assert run.output == "setuid: 0\n"
    run.assert_whole()


def test_a_relative_folder_is_the_one_at_the_start(tmp_path):
    unchanged(tmp_path, "changes_its_folder").assert_whole()
