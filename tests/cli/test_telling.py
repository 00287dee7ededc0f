"""What a running job's stderr is told, by `whyhang run` and under LD_PRELOAD alone."""

import os
import platform
import signal

import pytest
from harness import JOBS, SHIM, WHYHANG, check, execute, finish, job, start, torchrun


def read_until(process, words):
    lines = [""]
    while words not in lines[-1]:
        lines.append(process.stderr.readline())
        assert lines[-1], "".join(lines)
    return "".join(lines)


def told(text):
    return [line for line in text.splitlines() if line.startswith("whyhang: ")]


@pytest.mark.parametrize("how", ["run", pytest.param("preload", marks=pytest.mark.long)])
def test_a_slow_rank_earns_one_notice_and_a_line_when_it_clears(how, tmp_path):
    command = ["timeout", 120, *job("rank_faults.py", "saves_slowly", ranks=2)]
    settings = {"SAVED": tmp_path / "saved", "WHYHANG_DIR": tmp_path / "traces"}
    if how == "run":
        process = start(WHYHANG, "run", "--timeout=3", "--", *command, **settings)
    else:
        process = start(*command, LD_PRELOAD=SHIM, WHYHANG_VERDICT=1, WHYHANG_TIMEOUT=3, **settings)
    text = read_until(process, "rank 1 has made no call") + read_until(process, "evidence: ")
    (tmp_path / "saved").touch()
    text += process.stderr.read()
    assert finish(process).returncode == 0
    notice, cleared, *verdict = told(text)
    assert notice.startswith("whyhang: still waiting, slow or stuck: ")
    assert "rank_faults.py:" in notice
    assert cleared.startswith("whyhang: cleared: the wait for rank 1 ended")
    assert verdict == (["whyhang: healthy: nothing is wrong"] if how == "run" else [])


def test_preloading_alone_tells_of_a_hang_once(tmp_path):
    command = job("loop_faults.py", "has_a_batch_more", ranks=3)
    process = start("timeout", 120, *command, LD_PRELOAD=SHIM, WHYHANG_VERDICT=1, WHYHANG_DIR=tmp_path)
    text = read_until(process, "evidence: ")
    os.kill(process.pid, signal.SIGTERM)
    (line,) = told(text + process.stderr.read())
    finish(process)
    assert line.startswith("whyhang: error[uneven-steps]: rank 2 ")


@pytest.mark.long
@pytest.mark.parametrize(
    ("script", "scenario", "words"),
    [("rank_faults.py", "is_killed", "error[rank-died]"), ("loop_faults.py", "steps_under_no_sync", "warning[no-sync")],
)
def test_preloading_alone_tells_of_a_job_that_has_ended_once(script, scenario, words, tmp_path):
    result = execute(*job(script, scenario, ranks=3), LD_PRELOAD=SHIM, WHYHANG_VERDICT=1, WHYHANG_DIR=tmp_path)
    (line,) = told(result.stderr)
    assert words in line


@pytest.mark.long
def test_a_restart_is_left_to_the_launcher_and_then_watched(tmp_path):
    command = torchrun("--max-restarts=1", JOBS / "restarts.py", tmp_path)
    result = execute(WHYHANG, "run", "--on-hang=kill", "-o", tmp_path / "traces", "--", *command)
    *_, verdict, ending = told(result.stderr)
    assert ("error[p2p-deadlock]" in verdict, "ending the job" in ending) == (True, True), result.stderr


def test_check_shows_the_native_stack_of_a_rank_that_holds_the_gil(tmp_path):
    (stack,) = check(tmp_path, job("rank_faults.py", "spins_with_the_gil"), "--timeout=4").root["stacks"]
    assert stack["python"][0].startswith("match (")
    assert any("_PyEval_EvalFrameDefault" in frame for frame in stack["native"])


def test_an_allowed_mismatch_hides_nothing_after_it(tmp_path):
    command = job("collective_faults.py", "other_reduction", "sleeps", ranks=3)
    outcome = check(tmp_path, command, "--timeout=4", "--allow=collective-mismatch:collective_faults.py:*")
    found = [(finding["code"], finding["severity"]) for finding in outcome.report["findings"]]
    assert found == [("rank-stuck", "error"), ("collective-mismatch", "note")]


def test_an_unknown_code_is_refused_before_the_job_runs(tmp_path):
    result = execute(WHYHANG, "check", "--allow", "unused", "--", "touch", tmp_path / "ran")
    assert (result.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "unused-parameter" in result.stderr


SPINS_RIGHT_AFTER_A_PUSH = """.globl spin
spin: .cfi_startproc
  push $0
  .cfi_adjust_cfa_offset 8
1: jmp 1b
  .cfi_endproc
.section .note.GNU-stack, ""
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the library is in x86-64 assembly")
def test_a_native_stack_is_whole_where_the_rules_of_unwinding_change(tmp_path):
    (tmp_path / "spin.s").write_text(SPINS_RIGHT_AFTER_A_PUSH)
    assert execute("g++", "-shared", "spin.s", "-o", "spin.so", cwd=tmp_path).returncode == 0
    command = job("rank_faults.py", "spins_in_a_library", tmp_path / "spin.so")
    (stack,) = check(tmp_path / "traces", command, "--timeout=2").root["stacks"]
    assert any("_PyEval_EvalFrameDefault" in frame for frame in stack["native"]), stack
