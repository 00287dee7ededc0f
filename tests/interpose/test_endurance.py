"""A rank without memory, or with more communicators than a trace holds, and the ways in which one may end."""

import pytest
from harness import SHIM, analyze, execute, quick_and_long
from unruly import UNRULY_JOB, unchanged


def test_a_rank_without_memory_is_still_recorded(tmp_path):
    run = unchanged(tmp_path, "runs_out_of_memory", 10)
    assert run.output.endswith("calls: 10\n")
    run.assert_whole()


@pytest.mark.parametrize(
    ("count", "cause"),
    [(-10, "cannot start a thread"), pytest.param(50_000, "memory has run out", marks=pytest.mark.long)],
)
def test_a_lasting_lack_of_memory_costs_one_line(count, cause, tmp_path):
    assert cause in unchanged(tmp_path, "runs_out_of_memory", count).line


@pytest.mark.parametrize("snapshots", quick_and_long(["never", "always"]))
def test_communicators_may_come_and_go_without_end(snapshots, tmp_path):
    unchanged(tmp_path, "makes_communicators_without_end", WHYHANG_SNAPSHOTS=snapshots).assert_whole()


ENDINGS = ["quick_exit", "execv", "execvp", "execve", "execvpe", "fexecve", "execl", "execlp", "execle"]


@pytest.mark.parametrize("how", ENDINGS)
def test_an_end_without_exit_handlers_is_no_kill(how, tmp_path):
    unchanged(tmp_path, "ends_without_exit_handlers", how).assert_whole()


def test_the_snapshot_says_so_too(tmp_path):
    run = unchanged(tmp_path, "ends_without_exit_handlers", "execv", WHYHANG_SNAPSHOTS="always")
    for live in (run.folder / "local").glob("*/*"):
        live.unlink()
    run.assert_whole()


@pytest.mark.parametrize("snapshots", ["never", "always"])
def test_a_failed_exec_changes_nothing(snapshots, tmp_path):
    run = unchanged(tmp_path, "is_killed_after_a_failed_exec", status=-9, WHYHANG_SNAPSHOTS=snapshots)
    assert "killed or crashed" in str(analyze(run.folder / "traces").report)


def test_a_shell_notes_the_signal_that_ended_its_rank(tmp_path):
    """dash reaps its children with wait3."""
    command = ["sh", "-c", '"$0" is_killed_after_a_failed_exec; true', UNRULY_JOB]
    execute(*command, LD_PRELOAD=SHIM, WHYHANG_DIR=tmp_path)
    assert "SIGKILL" in str(analyze(tmp_path).report)
