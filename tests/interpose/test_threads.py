"""Threads that end, throw or have little stack, and the signals that they get."""

import signal

import pytest
from harness import WHYHANG
from unruly import unchanged


@pytest.mark.parametrize("snapshots", ["never", "always"])
@pytest.mark.parametrize("how", ["exit", "_exit", "_Exit", "in a signal handler"])
def test_a_job_may_exit_while_its_threads_are_in_calls(how, snapshots, tmp_path):
    run = unchanged(tmp_path, "exits_during_calls", how, WHYHANG_SNAPSHOTS=snapshots)
    run.assert_whole()
    assert list((run.folder / "local").iterdir()) == []


def test_a_process_ends_with_the_last_of_its_own_threads(tmp_path):
    run = unchanged(tmp_path, "ends_its_main_thread_first", WHYHANG_SNAPSHOTS="always")
    assert run.output == "result: 0\n"
    run.assert_whole()


def test_it_does_so_after_recording_has_stopped(tmp_path):
    assert "not recording" in unchanged(tmp_path, "ends_its_main_thread_first", "and loses its trace").line


@pytest.mark.parametrize("folder", ["traces", "/dev/null/traces"])
def test_a_hook_is_no_cancellation_point(folder, tmp_path):
    assert "cancelled: 1\n" in unchanged(tmp_path, "cancels_a_first_call", WHYHANG_DIR=folder).output


def test_a_thread_may_end_inside_a_call(tmp_path):
    assert unchanged(tmp_path, "ends_threads_inside_calls").output.count("cleaned up") == 2


def test_an_exception_passes_through_a_hook_and_ends_its_wait(tmp_path):
    run = unchanged(tmp_path, "throws_through_a_call", f"{WHYHANG} watch --once traces >table 2>&1")
    assert run.output == "cleaned up\nthe job's own\nuncaught: 0\nresult: 0\n"
    table = (run.folder / "table").read_text()
    assert ("RANKS" in table, "all_reduce" in table) == (True, False)


@pytest.mark.parametrize("folder", ["traces", "/dev/null/traces"])
def test_the_smallest_stack_is_enough(folder, tmp_path):
    run = unchanged(tmp_path, "has_the_smallest_stacks", WHYHANG_DIR=folder, WHYHANG_SNAPSHOTS="always")
    assert run.output.endswith("result: 0\nchild: 9\n")


@pytest.mark.parametrize("folder", ["traces", "/dev/null/traces"])
def test_errno_is_the_jobs(folder, tmp_path):
    assert "after a creation: 33\n" in unchanged(tmp_path, "minds_errno", WHYHANG_DIR=folder).output


def test_no_signal_of_the_jobs_goes_to_a_thread_of_ours(tmp_path):
    unchanged(tmp_path, "waits_for_its_signals", WHYHANG_SNAPSHOTS="always").assert_whole()


@pytest.mark.parametrize("how", ["unhandled", "sent", "ignored", "handled"])
def test_a_bus_error_of_the_jobs_own_takes_its_course(how, tmp_path):
    run = unchanged(tmp_path, "has_its_own_bus_error", how, status=42 if how == "handled" else -signal.SIGBUS)
    assert run.output == ("" if how == "sent" else "alive: 1\n")
