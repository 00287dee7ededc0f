"""The commands' promises about exit codes, signals, streams and bad input."""

import json
import os
import shutil
import signal
import sys

import pytest
from harness import JOBS, WHYHANG, analyze, check, execute, finish, job, processes_with, start, wait_until

ONE_RANK = [sys.executable, JOBS / "host_process.py", "trains"]


@pytest.fixture(scope="module")
def healthy_trace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("healthy")
    check(folder, ONE_RANK).assert_healthy()
    return next(folder.iterdir())


def assert_one_line(result, status, words):
    (line,) = (result.stdout + result.stderr).splitlines()
    assert (result.returncode, words in line) == (status, True), line


def test_a_missing_folder_is_bad_input(tmp_path):
    assert_one_line(execute(WHYHANG, "analyze", tmp_path / "nowhere"), 2, "No such file")


def test_an_empty_folder_is_too_little_evidence(tmp_path):
    assert_one_line(execute(WHYHANG, "analyze", tmp_path), 3, "nothing was recorded")
    assert analyze(tmp_path).verdict == "inconclusive"


@pytest.mark.parametrize("kept", [0, 5, 1000, 100_000, -1])
def test_a_truncated_trace_is_bad_input(kept, healthy_trace, tmp_path):
    (tmp_path / healthy_trace.name).write_bytes(healthy_trace.read_bytes()[:kept])
    assert_one_line(execute(WHYHANG, "analyze", tmp_path), 2, "is truncated")


def test_another_kind_of_file_is_bad_input():
    assert_one_line(execute(WHYHANG, "analyze", __file__), 2, "not a whyhang trace")


def test_copies_and_unrelated_files_change_nothing(healthy_trace, tmp_path):
    for name in ("one.whyhang", "copy.whyhang"):
        shutil.copy(healthy_trace, tmp_path / name)
    (tmp_path / "notes.txt").write_text("hello")
    outcome = analyze(tmp_path)
    outcome.assert_healthy()
    assert outcome.report["evidence"]["ranks_recorded"] == 1


@pytest.mark.parametrize("report", ["/dev/full", "/nowhere/report.txt"])
def test_a_report_that_cannot_be_written_is_an_error(report, healthy_trace):
    assert_one_line(execute(WHYHANG, "analyze", healthy_trace, "--report", report), 2, "cannot write the report")


@pytest.mark.parametrize(
    "arguments",
    [[], ["frobnicate"], ["check"], ["check", "--"], ["analyze"], ["check", "--timeout=-1", "--", "true"],
     ["check", "--format=xml", "--", "true"], ["run", "--on-hang=pray", "--", "true"], ["check", "--", "/no/such"]],
)  # fmt: skip
def test_bad_usage(arguments):
    assert_one_line(execute(WHYHANG, *arguments), 2, "whyhang: ")


def test_the_command_gets_its_arguments_untouched(tmp_path):
    arguments = ["[a,b]", "", "--timeout", "--", "x y"]
    result = execute(WHYHANG, "run", "-o", tmp_path, "--", "printf", "%s|", *arguments)
    assert result.stdout == "|".join(arguments) + "|"


def test_check_never_calls_nothing_healthy_and_fails_with_the_command(tmp_path):
    nothing, failing = check(tmp_path, ["echo", "hello"]), check(tmp_path, ["sh", "-c", "exit 9"])
    assert (nothing.status, nothing.verdict, nothing.log) == (3, "inconclusive", "hello\n")
    assert (failing.status, failing.verdict) == (1, "failed")


def test_check_leaves_no_process_behind_even_in_another_session(tmp_path):
    check(tmp_path, ["sh", "-c", "setsid sleep 600 & (sleep 600 &)"])
    assert processes_with(str(tmp_path)) == []


def test_check_ends_the_job_when_it_is_ended(tmp_path):
    process = start(WHYHANG, "check", "-o", tmp_path, "--", "sh", "-c", "setsid sleep 600 & sleep 600")
    wait_until(lambda: len(processes_with(str(tmp_path))) >= 2)
    process.terminate()
    assert finish(process).returncode == 3
    assert processes_with(str(tmp_path)) == []


def test_a_warning_fails_only_when_asked_and_the_report_goes_to_its_file(tmp_path):
    report = tmp_path / "report.json"
    flags = ["--format=json", "--report", report, "-o", tmp_path]
    result = execute(WHYHANG, "check", *flags, "--", *job("output_tuple_left_out_find_unused.py"))
    assert (result.returncode, json.loads(report.read_text())["verdict"]) == (0, "hazard")
    assert "step 5 loss" in result.stdout
    assert analyze(tmp_path).status == 1


@pytest.mark.parametrize(("script", "status"), [("exit 0", 0), ("exit 42", 42), ("kill -SEGV $$", -signal.SIGSEGV)])
def test_run_exits_as_the_command_did(script, status, tmp_path):
    assert execute(WHYHANG, "run", "-o", tmp_path, "--", "sh", "-c", script).returncode == status


def test_run_forwards_signals(tmp_path):
    script = "trap 'exit 5' USR1; echo ready; while :; do sleep 0.1; done"
    process = start(WHYHANG, "run", "-o", tmp_path, "--", "sh", "-c", script)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGUSR1)
    assert finish(process).returncode == 5


def test_run_reports_a_hang_once_and_does_not_kill(tmp_path):
    process = start(WHYHANG, "run", "-o", tmp_path, "--", *job("output_nested_left_out_one_rank.py", ranks=3))
    try:
        assert any("error[output-not-in-loss]" in line for line in process.stderr)
        live = analyze(tmp_path)
        assert (live.verdict, live.root["culprit_ranks"], live.report["evidence"]["running"]) == ("hang", [1], True)
        assert process.poll() is None
    finally:
        for started in processes_with(str(tmp_path)):
            os.kill(started, signal.SIGKILL)
    assert "error[" not in finish(process).stderr


def test_run_kills_at_a_proof_when_asked(tmp_path):
    command = job("output_nested_left_out_one_rank.py", ranks=3)
    result = execute(WHYHANG, "run", "--on-hang=kill", "-o", tmp_path, "--", *command)
    assert (result.returncode, result.stderr.count("error[output-not-in-loss]")) == (1, 1)
    assert processes_with(str(tmp_path)) == []


def test_a_misspelt_allowance_stops_only_the_commands_that_use_it(tmp_path):
    for arguments in [["--help"], ["explain", "codes"]]:
        assert execute(WHYHANG, *arguments, WHYHANG_ALLOW="unused").returncode == 0
    result = execute(WHYHANG, "check", "--", "true", cwd=tmp_path, WHYHANG_ALLOW="unused")
    assert (result.returncode, 'cannot allow "unused"' in result.stderr) == (2, True)
