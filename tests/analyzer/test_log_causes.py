"""Which of a log's errors is the cause: of which run it is, who raised it, and what came before."""

import json
import re

import pytest
from dumps import NcclLog, dump_signal_line, save, watchdog_lines, with_absent
from harness import WHYHANG, analyze, execute
from test_logs import analyze_lines, blamed, interleaved, nccl_log, nccl_logs, remarks

pytestmark = pytest.mark.quick

C10D = "/venv/lib/python3.11/site-packages/torch/distributed/distributed_c10d.py"
GLOO = "RuntimeError: [/pytorch/third_party/gloo/gloo/transport/tcp/pair.cc:547]"
CLOSED = f"{GLOO} Connection closed by peer [192.0.2.5]:21402"
TIMED_OUT = f"{GLOO} Timed out waiting 5000ms for recv operation to complete"
TIME_LIMIT = "slurmstepd: error: *** STEP 4711.0 ON node-a CANCELLED AT 2026-12-25T02:00:00 DUE TO TIME LIMIT ***"


def traceback(rank, error, *files, heading="Traceback"):
    frames = [f'  File "{file}", line 31, in main' for file in ("/job/train.py", *files)]
    return [f"[rank{rank}]: {line}" for line in (f"{heading} (most recent call last):", *frames, "    step()", error)]


def chain(rank, first, second):
    link = f"[rank{rank}]: During handling of the above exception, another exception occurred:"
    return [*traceback(rank, first), "", link, "", *traceback(rank, second)]


def timeouts(*ranks, sequence=4, **when):
    return interleaved(*[watchdog_lines(rank, sequence, **when) for rank in ranks])


def torchrun(message, at, on="1225"):
    return f"E{on} {at}.000000 99 torch/distributed/elastic/multiprocessing/api.py:874] {message}"


def gave_up(local_rank, at, others=0, status=1, on="1225"):
    signals = [torchrun(f"Sending process {200 + pid} closing signal SIGTERM", at, on) for pid in range(others)]
    return [
        *signals,
        torchrun(f"failed (exitcode: {status}) local_rank: {local_rank} (pid: 100) of binary: py", at, on),
    ]


def summary(rank, local_rank, status):
    return [
        "Root Cause (first observed failure):",
        "  host      : node-b",
        f"  rank      : {rank} (local_rank: {local_rank})",
        f"  exitcode  : {status} (pid: 100)",
    ]


def started(at):
    return [torchrun("Setting OMP_NUM_THREADS environment variable for each process to be 1 in default", at)]


@pytest.mark.parametrize(
    "error",
    [
        "FileNotFoundError: [Errno 2] No such file or directory: 'images/igloo.jpg'",
        "losses.DistillationError: the teacher diverged",
        "mine.NotADistBackendError",
        "RuntimeError: NCCL is not what the config asks for",
        "RuntimeError: cannot open /data/gloo/transport/3.npy",
        "ConnectionResetError: [Errno 104] Connection reset by peer",
        "KeyError: 'KeyboardInterrupt'",
        "ValueError: [Rank 0]: Ranks 3 failed to pass monitoredBarrier in 5 ms",
        "RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.",
    ],
)
def test_the_words_in_an_exception_do_not_make_it_a_backends(error, tmp_path):
    root = analyze_lines(tmp_path, [*traceback(1, error), *traceback(0, CLOSED)]).root
    assert (root["summary"], root["culprit_ranks"], root["waiting_ranks"]) == (f"rank 1 raised {error}", [1], [0])


@pytest.mark.parametrize(
    "error",
    [
        "torch.distributed.DistBackendError: NCCL communicator was aborted on rank 1.",
        "torch.distributed.DistNetworkError: Failed to recv, got 0 bytes.",
        "RuntimeError: NCCL error in: ProcessGroupNCCL.cpp:1970, remote process exited",
        "RuntimeError: Connection reset by peer",
    ],
)
def test_a_rank_that_a_backend_told_of_trouble_is_not_blamed(error, tmp_path):
    alone = analyze_lines(tmp_path, traceback(1, error))
    assert (alone.status, error in remarks(alone)) == (3, True)
    assert blamed(analyze_lines(tmp_path, [*timeouts(0, 3, 4), *traceback(1, error)])) == [2]


def test_a_stuck_rank_that_the_launchers_signal_interrupts_is_still_absent(tmp_path):
    error = "RuntimeError: DataLoader worker (pid 7) is killed by signal: Terminated. "
    root = analyze_lines(tmp_path, [*timeouts(0, 1, 3), *traceback(2, error)]).root
    assert (root["culprit_ranks"], root["waiting_ranks"]) == ([2], [0, 1, 3])


def test_an_unknown_error_inside_a_call_is_the_cause_only_if_nothing_else_is(tmp_path):
    unknown = traceback(1, "RuntimeError: oneCCL: exchange failed", C10D)
    assert "can also follow" in analyze_lines(tmp_path, unknown).text
    assert blamed(analyze_lines(tmp_path, [*unknown, *traceback(0, "KeyError: 3")])) == [0]
    assert blamed(analyze_lines(tmp_path, [*timeouts(0, 3, 4), *unknown])) == [2]


def test_the_first_exception_of_a_chain_decides(tmp_path):
    lines = [*chain(2, "KeyError: 3", CLOSED), *chain(0, CLOSED, "mine.TrainingFailed: step 7")]
    assert analyze_lines(tmp_path, lines).root["summary"] == "rank 2 raised KeyError: 3"
    lines = [*traceback(1, "OSError: disk"), *chain(0, "StopIteration", CLOSED)]
    assert analyze_lines(tmp_path, lines).root["culprit_ranks"] == [1]


def test_what_a_loaders_worker_raised_is_shown(tmp_path):
    lines = traceback(1, "OSError: Caught OSError in DataLoader worker process 0.")
    lines += traceback(1, "OSError: image file is truncated", "/job/data.py", heading="Original Traceback")
    outcome = analyze_lines(tmp_path, lines)
    assert outcome.root["summary"] == "rank 1 raised OSError: image file is truncated"
    assert outcome.lines("culprit") == {("data.py", 31)}


def test_what_a_handler_of_the_launchers_signal_raises_is_no_second_cause(tmp_path):
    signal, end = gave_up(1, "01:00:00", others=1)
    lines = [*traceback(1, "KeyError: 3"), signal, *traceback(0, "mine.Preempted"), end]
    assert analyze_lines(tmp_path, lines).root["culprit_ranks"] == [1]


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode(),
        lambda text: text.encode("utf-16"),
        lambda text: ("\ufeff" + "\N{GRINNING FACE} \u0a0d\n" * 30_001 + text).encode("utf-16-be"),
        lambda text: "".join(json.dumps({"log": line}) + "\n" for line in text.splitlines(True)).encode(),
    ],
    ids=["utf-8", "utf-16", "long utf-16", "docker"],
)
def test_a_message_survives_how_the_log_was_saved(encode, tmp_path):
    error = 'KeyError: "donn\xe9es/\u4e0a\u010a\N{GRINNING FACE}.jpg"'
    (tmp_path / "log").write_bytes(encode("\n".join(traceback(1, error))))
    outcome = analyze(tmp_path)
    assert (outcome.root["summary"], outcome.lines("culprit")) == (f"rank 1 raised {error}", {("train.py", 31)})


@pytest.mark.parametrize(
    "line",
    [
        "[PG ID 0 PG GUID 0(default_pg) Rank 3] Process group watchdog thread terminated with exception:",
        "[rank3]:[E312 09:31:05.1 ProcessGroupNCCL.cpp:9] [PG ID 2 PG GUID 5 Rank 1] Process group watchdog thread "
        "terminated with exception:",
        "[rank3]:[E ProcessGroupNCCL.cpp:9] [Rank 3] NCCL watchdog thread terminated with exception:",
        "[rank3]:[E312 09:31:05.1 Watchdog.cpp:9] [TC][rank=1][name=5] Timeout watchdog caught exception:",
    ],
)
def test_a_cuda_error_that_the_watchdog_met_is_the_cause(line, tmp_path):
    waits = timeouts(0, 1, at="09:41:07", on="312")
    root = analyze_lines(tmp_path, [f"{line} CUDA error: unspecified launch failure", *waits]).root
    assert (root["code"], root["culprit_ranks"], root["waiting_ranks"]) == ("rank-failed", [3], [0, 1])
    assert "unspecified launch failure" in root["summary"]
    assert blamed(analyze_lines(tmp_path, [f"{line} NCCL error: remote process exited", *waits])) == []


def test_another_backends_watchdog_is_not_taken_for_nccls(tmp_path):
    lines = [line.replace("NCCL", "XCCL") for line in [*timeouts(0, 1), dump_signal_line(2, 3, 3)]]
    outcome = analyze_lines(tmp_path, lines)
    assert (blamed(outcome), "(xccl)" in outcome.text) == ([2], True)


@pytest.mark.parametrize("kept", [130, 150, 195])
def test_a_rank_whose_timeout_is_cut_off_is_not_absent(kept, tmp_path):
    assert blamed(analyze_lines(tmp_path, [*timeouts(0, 1, 3), watchdog_lines(2, 4)[0][:kept]])) == []


YESTERDAY = traceback(2, "ValueError: bad jpeg")
EARLIER_RUNS = {
    "a restart": [*YESTERDAY, *gave_up(2, "02:40:00", others=3)],
    "three restarts": [
        *(*traceback(0, "ValueError: 1"), *gave_up(0, "02:38:00", others=3)),
        *(*traceback(1, CLOSED), *gave_up(3, "02:39:00", others=2, status=-9)),
        *(*YESTERDAY, *gave_up(2, "02:40:00", others=3)),
    ],
    "a rank that was killed": [*gave_up(1, "02:40:00", others=3, status=-9), *summary(1, 1, -9)],
    "a wider job": [*traceback(6, "ValueError: 1"), *gave_up(6, "02:40:00", others=7), *summary(6, 6, 1)],
    "another node, the day before": [*traceback(10, "ValueError: 1"), *gave_up(2, "10:00:00", on="1224")],
    "a new start": [*started("01:00:00"), *YESTERDAY, *started("02:40:00")],
    "mpirun": [*YESTERDAY, "mpirun detected that one or more processes exited with non-zero status, thus causing"],
    "deepspeed": [
        *YESTERDAY,
        "[2026-12-24 10:00:00,118] [ERROR] [launch.py:325:sigkill_handler] ['py', 'a.py'] exits with return code = 1",
    ],
    "a requeued job": [*YESTERDAY, TIME_LIMIT],
    "no launcher": [*YESTERDAY, *timeouts(0, 1, 3, sequence=9, at="02:30:00")],
    "another hang": timeouts(0, 1, 2, sequence=9, at="02:30:00"),
    "a hang of months ago": timeouts(0, 1, 2, sequence=9, on="930"),
}


@pytest.mark.parametrize("earlier", EARLIER_RUNS)
@pytest.mark.parametrize("absent", [0, 1, 2])
def test_an_earlier_run_in_the_same_file_is_no_cause(earlier, absent, tmp_path):
    hang = timeouts(*[rank for rank in range(4) if rank != absent])
    alone = analyze_lines(tmp_path, hang).report["findings"]
    outcome = analyze_lines(tmp_path, [*EARLIER_RUNS[earlier], *hang])
    assert (outcome.report["findings"], blamed(outcome)) == (alone, [absent])


@pytest.mark.parametrize(
    "earlier", ["a restart", "three restarts", "a rank that was killed", "a wider job", "a new start", "mpirun"]
)
def test_the_last_runs_own_exception_is_the_cause(earlier, tmp_path):
    lines = [*EARLIER_RUNS[earlier], *traceback(1, "KeyError: 3"), *gave_up(1, "02:50:00", others=3)]
    assert analyze_lines(tmp_path, lines).root["summary"] == "rank 1 raised KeyError: 3"


def test_gloos_errors_tell_runs_apart_without_a_launcher_or_a_clock(tmp_path):
    first = [*YESTERDAY, *traceback(0, CLOSED), *traceback(1, CLOSED), *traceback(3, CLOSED)]
    second = [line for rank in (0, 2, 3) for line in traceback(rank, TIMED_OUT)]
    assert analyze_lines(tmp_path, first + second).root["culprit_ranks"] == [1]


def test_a_rank_that_raised_is_of_a_later_run_only_if_it_had_exited(tmp_path):
    hang = [*timeouts(0, 1), dump_signal_line(2, 3, 3)]
    exited = "srun: error: node-a: task 2: Exited with exit code 1"
    assert analyze_lines(tmp_path, [*YESTERDAY, exited, *hang]).root["code"] == "rank-stuck"
    assert analyze_lines(tmp_path, [*YESTERDAY, *hang]).root["code"] == "rank-failed"
    assert analyze_lines(tmp_path, [*YESTERDAY, exited, *timeouts(0, 1)]).root["code"] == "rank-failed"


def test_a_run_that_has_only_started_inherits_no_fault(tmp_path):
    outcome = analyze_lines(tmp_path, [*EARLIER_RUNS["a restart"], *started("02:45:00"), "step 1"])
    assert (outcome.status, "only the last was read" in remarks(outcome)) == (3, True)


def test_nccls_lines_show_a_restart_too(tmp_path):
    def run(number):
        logs = nccl_logs(run=number)
        return [line.replace("4f000", str(rank)) for rank, log in enumerate(logs) for line in log.lines]

    assert blamed(analyze_lines(tmp_path, [*run(1), *YESTERDAY])) == [2]
    assert blamed(analyze_lines(tmp_path, [*run(1), *YESTERDAY, *run(2)])) == []


@pytest.mark.parametrize(("day", "next_day"), [("1225", "1225"), ("1231", "0101"), ("0228", "301"), ("0430", "501")])
@pytest.mark.parametrize("arrangement", ["merged", "appended", "appended backwards", "apart"])
def test_the_nodes_of_one_run_give_up_at_different_times(arrangement, day, next_day, tmp_path):
    failed_at, timed_out_at = ("02:44:00", "02:54:39") if day == next_day else ("23:55:00", "00:05:30")
    failed = [*traceback(6, "KeyError: 3"), *gave_up(2, failed_at, others=3, on=day), *summary(6, 2, 1)]
    waited = timeouts(0, 1, 2, 3, at=timed_out_at, on=next_day)
    waited += [*gave_up(0, timed_out_at, others=3, status=-6, on=next_day.zfill(4)), *summary(0, 0, -6)]
    start = [line.replace("1225", day) for line in started("01:00:00")]
    if arrangement == "apart":
        analyze_lines(tmp_path, start + failed, "node-b.log")
    lines = {
        "merged": start + start + failed + waited,
        "appended": start + failed + start + waited,
        "appended backwards": start + waited + start + failed,
        "apart": start + waited,
    }
    root = analyze_lines(tmp_path, lines[arrangement]).root
    assert (root["culprit_ranks"], root["waiting_ranks"]) == ([6], [0, 1, 2, 3])


def test_an_earlier_jobs_exception_in_another_file_is_no_cause(tmp_path):
    analyze_lines(tmp_path, [*YESTERDAY, *gave_up(2, "10:00:00", on="1224")], "slurm-9.out")
    outcome = analyze_lines(tmp_path, timeouts(0, 1, 2, 3), "slurm-10.out")
    assert (blamed(outcome), outcome.report["evidence"]["skipped"][0]["reason"]) == ([], "is of an earlier run")


def test_a_node_whose_clock_is_in_another_zone_is_of_the_same_run(tmp_path):
    analyze_lines(tmp_path, timeouts(2), "node-b.log")
    assert analyze_lines(tmp_path, timeouts(0, 1, 3, at="10:54:39")).root["waiting_ranks"] == [0, 1, 2, 3]


ENDINGS = {
    "time limit": TIME_LIMIT,
    "scancel": "slurmstepd: error: *** JOB 4711 ON node-a CANCELLED AT 2026-12-25T02:00:00 ***",
    "preemption": "error: *** JOB 7 ON n CANCELLED AT 2026-12-25T02:00:00 DUE TO PREEMPTION ***",
}
EFFECTS = {
    "none": [],
    "killed": [*gave_up(1, "02:00:31", status=-9), *summary(1, 1, -9)],
    "a handler": traceback(2, "mine.Preempted: saving"),
    "closed connections": [line for rank in (0, 1, 3) for line in traceback(rank, CLOSED)],
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("effect", EFFECTS)
def test_a_job_that_slurm_ended_is_no_fault_of_its_ranks(ending, effect, tmp_path):
    outcome = analyze_lines(tmp_path, [*nccl_log(), ENDINGS[ending], *EFFECTS[effect]])
    assert (outcome.status, outcome.alarms, "Slurm" in remarks(outcome)) == (3, [], True)


def test_the_headline_says_that_slurm_ended_the_job(tmp_path):
    (tmp_path / "slurm-4711.out").write_text(TIME_LIMIT)
    text = execute(WHYHANG, "analyze", tmp_path).stdout
    assert text.startswith("inconclusive: Slurm ended the job at its time limit")


@pytest.mark.parametrize("effect", ["killed", "closed connections"])
def test_slurms_line_counts_for_the_logs_of_other_nodes(effect, tmp_path):
    analyze_lines(tmp_path, EFFECTS[effect], "node-b.log")
    assert analyze_lines(tmp_path, [TIME_LIMIT]).alarms == []


def test_dumps_that_slurms_signal_caused_are_no_stall(tmp_path):
    outcome = analyze_lines(save(with_absent(2), tmp_path), [TIME_LIMIT])
    assert (outcome.alarms, "ranks 0, 1, 3 waited for rank 2" in remarks(outcome)) == ([], True)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_fault_that_came_before_slurm_ended_the_job_stands(ending, tmp_path):
    after = [ENDINGS[ending], *EFFECTS["killed"]]
    assert blamed(analyze_lines(tmp_path, [*YESTERDAY, *after])) == [2]
    assert blamed(analyze_lines(tmp_path, [*timeouts(0, 1, 3, at="01:59:00"), *after])) == [2]
    late = [*timeouts(0, at="01:59:59"), ENDINGS[ending], *timeouts(1, 3, at="02:00:00")]
    assert analyze_lines(tmp_path, late).root["waiting_ranks"] == [0, 1, 3]


def through_ray(lines, shown_first=1):
    """Of the lines that differ only in words with digits, Ray prints the first at once, and later the last."""
    alike = {}
    for line in lines:
        alike.setdefault(re.sub(r"\S*\d\S* ?", "", line), []).append(f"(Worker pid=7, ip=192.0.2.1) {line}")
    shown = [line for group in alike.values() for line in group[:shown_first]]
    for rest in (group[shown_first:] for group in alike.values() if len(group) > shown_first):
        shown.append(rest[-1] + (f"\x1b[32m [repeated {len(rest)}x across cluster]\x1b[0m" if len(rest) > 1 else ""))
    return shown


@pytest.mark.parametrize("shown_first", [1, 5, 13])
def test_ranks_whose_lines_ray_folded_are_not_blamed(shown_first, tmp_path):
    outcome = analyze_lines(tmp_path, through_ray(timeouts(*range(16)), shown_first))
    assert (outcome.status, blamed(outcome), "RAY_DEDUP_LOGS" in remarks(outcome)) == (1, [], True)


def test_what_ray_shows_of_a_fault_still_counts(tmp_path):
    assert blamed(analyze_lines(tmp_path, through_ray([*timeouts(0, 1, 3, 4), dump_signal_line(2, 3, 3)]))) == [2]
    lines = [line for rank in (0, 1) for line in traceback(rank, CLOSED)]
    lines += [*traceback(2, "KeyError: 'x'", "/job/data.py"), *traceback(3, CLOSED)]
    folded = through_ray(
        [line.replace('/job/data.py", line 31, in main', '/job/data.py", line 5, in load') for line in lines]
    )
    assert analyze_lines(tmp_path, folded).root["summary"] == "rank 2 raised KeyError: 'x'"


def test_nccls_calls_are_not_counted_where_ray_folded_them(tmp_path):
    logs = [NcclLog(rank, 4) for rank in range(4)]
    creations = interleaved(*[log.lines for log in logs])
    calls = interleaved(*[log.call().call().lines[2:] for log in logs])
    outcome = analyze_lines(tmp_path, creations + through_ray(calls, shown_first=5))
    assert (outcome.alarms, "RAY_DEDUP_LOGS" in remarks(outcome)) == ([], True)
