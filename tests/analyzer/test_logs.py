"""Verdicts from what PyTorch, NCCL and ncclras print."""

import itertools
import json

import pytest
from dumps import NcclLog, dump_signal_line, watchdog_lines
from harness import WHYHANG, analyze, execute

pytestmark = pytest.mark.quick


def analyze_lines(folder, lines, name="job.log"):
    (folder / name).write_text("\n".join(lines) + "\n")
    return analyze(folder)


def blamed(outcome):
    return sorted({rank for finding in outcome.alarms for rank in finding["culprit_ranks"]})


def remarks(outcome):
    return " ".join(outcome.report["evidence"]["remarks"])


def interleaved(*logs):
    return [line for lines in itertools.zip_longest(*logs) for line in lines if line]


def watchdog_log():
    return interleaved(watchdog_lines(0, 4), watchdog_lines(1, 4), [dump_signal_line(2, 3, 3)])


def nccl_logs(world=3, steps=3, run=1):
    logs = [NcclLog(rank, world, run) for rank in range(world)]
    for log, _ in itertools.product(logs, range(steps)):
        log.call()
    return logs


def nccl_log():
    logs = nccl_logs()
    return interleaved(logs[0].call().lines, logs[1].call().lines, logs[2].lines)


def ras_text():
    return [
        "Group     Comms     Nodes     Ranks     Ranks     Ranks    Status  Errors",
        "    #  in group  per comm  per node  per comm  in group",
        "    0         1         2       1-2         4         4   RUNNING  INCOMPLETE",
        "DEAD",
        "  1 job process is considered dead (unreachable via the RAS network)",
        "  Process 102 on node 10.0.0.2 managing GPU 0",
        "#0-0 (cf264af53edbe986) INCOMPLETE",
        "  Missing communicator data from 1 rank",
        "  Rank 2 -- GPU 0 managed by process 102 on node 10.0.0.2",
    ]


SHAPES = {
    "torchrun": lambda lines: "\n".join(f"[default0]:{line}" for line in lines).encode(),
    "torchrun with the role rank": lambda lines: "\n".join(f"[rank0]:{line}" for line in lines).encode(),
    "slurm": lambda lines: "\n".join(f" 1: {line}" for line in lines).encode(),
    "kubectl": lambda lines: "\n".join(f"[pod/w-0/train] 2026-12-25T02:54:39.1Z {line}" for line in lines).encode(),
    "docker": lambda lines: "\n".join(json.dumps({"log": line + "\n", "stream": "stderr"}) for line in lines).encode(),
    "colours": lambda lines: "\n".join("\x1b[1;31m" + line.replace(" ", "\x1b[0m ") for line in lines).encode(),
    "dashes": lambda lines: "\n".join(lines).replace(" - ", " \N{EN DASH} ").encode(),
    "crlf": lambda lines: "\r\n".join(lines).encode(),
    "utf-16": lambda lines: "\r\n".join(lines).encode("utf-16"),
    "progress bars": lambda lines: "\n".join(f"10%|#  | 1/10\r20%|## | 2/10 {line}" for line in lines).encode(),
    "utf-16, big-endian": lambda lines: ("\ufeff" + "\n".join(lines)).encode("utf-16-be"),
    "after a hole": lambda lines: b"\0" * 2_000_000 + "\n".join(lines).encode(),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("log", [watchdog_log, nccl_log, ras_text])
def test_a_merged_log_gives_the_clean_verdict(log, shape, tmp_path):
    (tmp_path / "log").write_bytes(SHAPES[shape](log()))
    assert analyze(tmp_path).root["culprit_ranks"] == [2]


@pytest.mark.parametrize("log", [watchdog_log, nccl_log])
def test_lines_that_ran_into_each_other_are_told_apart(log, tmp_path):
    lines = log()
    assert analyze_lines(tmp_path, [*lines[:-4], "".join(lines[-4:])]).root["waiting_ranks"] == [0, 1]


def test_timeouts_in_different_calls_are_a_mismatch(tmp_path):
    lines = [*watchdog_lines(0, 4), *watchdog_lines(1, 4, "BROADCAST"), *watchdog_lines(2, 4)]
    root = analyze_lines(tmp_path, lines).root
    assert (root["code"], root["culprit_ranks"]) == ("collective-mismatch", [1])


def test_the_timeouts_of_different_groups_are_not_matched(tmp_path):
    lines = [watchdog_lines(rank, 4, size=rank // 2 + 1, group=f"{rank // 2 + 1}", place=rank % 2) for rank in range(4)]
    assert blamed(analyze_lines(tmp_path, interleaved(*lines))) == []
    assert blamed(analyze_lines(tmp_path, [first for first, _ in lines])) == []


def test_a_silent_rank_is_blamed_only_among_many_that_spoke(tmp_path):
    assert blamed(analyze_lines(tmp_path, interleaved(*[watchdog_lines(rank, 4) for rank in (0, 1, 3)]))) == [2]
    assert blamed(analyze_lines(tmp_path, interleaved(*[watchdog_lines(rank, 4) for rank in (0, 7)]))) == []


def test_old_releases_print_no_global_rank(tmp_path):
    lines = [line.partition("]:")[2] for line in (watchdog_lines(rank, 4)[0] for rank in (0, 2, 3))]
    assert blamed(analyze_lines(tmp_path, lines)) == [1]


def test_the_stack_of_the_failed_collective_gives_the_line(tmp_path):
    stack = [
        "[rank1]:[E1225 02:54:49.331193532 ProcessGroupNCCL.cpp:735] Stack trace of the failed collective: ",
        "#0 all_reduce from /venv/site-packages/torch/distributed/distributed_c10d.py:2696",
        "#1 main from /job/train.py:15",
        "",
    ]
    assert ("train.py", 15) in analyze_lines(tmp_path, watchdog_log() + stack).lines("waiting")


def test_only_the_last_attempt_counts(tmp_path):
    gave_up = "E1225 02:55:00.1 7 api.py:882] failed (exitcode: -6) local_rank: 0 (pid: 9) of binary: python"
    second = [dump_signal_line(0, 8, 8), *watchdog_lines(2, 9), *watchdog_lines(1, 9)]
    assert blamed(analyze_lines(tmp_path, [*watchdog_log(), gave_up, *second, gave_up])) == [0]


def test_the_log_of_an_earlier_job_is_left_out(tmp_path):
    analyze_lines(tmp_path, interleaved(*[watchdog_lines(rank, 7, at="01:00:00") for rank in (0, 2)]), "slurm-9.out")
    outcome = analyze_lines(tmp_path, watchdog_log(), "slurm-10.out")
    assert blamed(outcome) == [2]
    assert "earlier run" in outcome.report["evidence"]["skipped"][0]["reason"]


def test_an_exception_is_the_cause_of_the_timeouts_and_its_first_line_is_shown(tmp_path):
    traceback = [
        "[rank2]: Traceback (most recent call last):",
        '[rank2]:   File "/job/train.py", line 31, in main',
        "[rank2]:     batch = load(key)",
        "[rank2]: KeyError: 'labels'",
        "[rank2]: a second line",
    ]
    outcome = analyze_lines(tmp_path, interleaved(traceback, watchdog_lines(0, 4), watchdog_lines(1, 4)))
    assert (outcome.root["summary"], outcome.root["waiting_ranks"]) == ("rank 2 raised KeyError: 'labels'", [0, 1])
    assert outcome.lines("culprit") == {("train.py", 31)}


@pytest.mark.parametrize(("status", "culprits"), [(-9, [5]), (-6, []), (-15, [])])
def test_a_rank_that_torchrun_saw_killed_is_blamed_unless_it_was_for_waiting(status, culprits, tmp_path):
    summary = [
        "Root Cause (first observed failure):",
        "[0]:",
        "  host      : node-b",
        "  rank      : 5 (local_rank: 1)",
    ]
    assert blamed(analyze_lines(tmp_path, [*summary, f"  exitcode  : {status} (pid: 4112)"])) == culprits


def test_two_ranks_that_each_complain_of_the_others_model_are_a_tie(tmp_path):
    lines = [
        f"[rank{rank}]: RuntimeError: DDP expects same model across all ranks, but Rank {rank} has {own} params, "
        f"while rank {1 - rank} has inconsistent {other} params."
        for rank, own, other in [(0, 2, 4), (1, 4, 2)]
    ]
    outcome = analyze_lines(tmp_path, lines)
    assert (outcome.root["code"], outcome.root["culprit_ranks"], outcome.root["tie"]) == (
        "model-mismatch",
        [0, 1],
        True,
    )
    assert "2 on rank 0, 4 on rank 1" in outcome.text


def test_nccl_ranks_are_global_and_subgroups_are_told_apart(tmp_path):
    logs = nccl_logs(world=6)
    for rank, log in enumerate(logs):
        log.create("0x20", rank % 3, 3, f"parent 0x10 splitCount 1 color {rank // 3} key {rank}")
        log.call(comm="0x20", count=1 if rank == 4 else 10 + rank // 3)
    root = analyze_lines(tmp_path, interleaved(*[log.lines for log in logs])).root
    assert (root["code"], root["culprit_ranks"]) == ("collective-mismatch", [4])


def test_the_places_in_one_nodes_communicator_are_not_taken_for_global_ranks(tmp_path):
    logs = nccl_logs(world=4)
    for place, log in enumerate(logs):
        log.create("0x20", 1, 2, f"commId 0x2{place}")
        if place != 2:
            log.call()
    (tmp_path / "node-1.log").write_text("\n".join(interleaved(*[log.lines for log in logs])))
    result = execute(WHYHANG, "analyze", tmp_path)
    assert (result.returncode, "global ranks cannot be told" in result.stderr) == (2, True)


def test_a_rank_that_is_stuck_behind_a_peers_queue_is_not_blamed(tmp_path):
    logs = nccl_logs(world=4)
    for comm, pair in (("0x20", (0, 1)), ("0x21", (1, 2)), ("0x22", (2, 3))):
        for place, rank in enumerate(pair):
            logs[rank].create(comm, place, 2, f"commId {comm}")
    logs[1].call(comm="0x20").call(comm="0x21")
    logs[2].call(comm="0x21")
    logs[3].call(comm="0x22")
    assert blamed(analyze_lines(tmp_path, interleaved(*[log.lines for log in logs]))) == [0]


def test_sends_and_receives_pair_in_order(tmp_path):
    logs = nccl_logs()
    logs[0].call("Send", root=1).call("Recv", root=1)
    logs[1].call("Recv", root=0).call("Recv", root=2)
    assert blamed(analyze_lines(tmp_path, interleaved(*[log.lines for log in logs]))) == [2]


def save_apart(folder, logs):
    for rank, log in enumerate(logs):
        (folder / f"nccl-{rank}.log").write_text("\n".join(log.lines))
    return analyze(folder)


@pytest.mark.parametrize("kept", [1, 5, 12])
def test_an_nccl_log_that_lost_its_end_does_not_make_its_rank_absent(kept, tmp_path):
    logs = nccl_logs(world=4, steps=20)
    del logs[1].lines[kept:]
    outcome = save_apart(tmp_path, logs)
    assert (outcome.status, outcome.alarms) == (3, [])
    assert "the calls of rank 1 end before" in remarks(outcome)
    assert blamed(analyze_lines(tmp_path, [line for log in logs for line in log.lines])) == []


@pytest.mark.parametrize("kept", [5, 16, 30, 45, 120])
def test_an_nccl_log_that_ends_within_a_line_lost_its_end(kept, tmp_path):
    logs = nccl_logs()
    logs[1].lines[-1] = logs[1].lines[-1][:kept]
    assert save_apart(tmp_path, logs).alarms == []
    assert analyze_lines(tmp_path, interleaved(logs[0].lines, logs[2].lines, logs[1].lines)).alarms == []


def test_a_mismatch_stands_wherever_its_ranks_log_ends(tmp_path):
    logs = nccl_logs(steps=20)
    del logs[1].lines[8:]
    logs[1].call("Broadcast")
    root = save_apart(tmp_path, logs).root
    assert (root["code"], root["culprit_ranks"]) == ("collective-mismatch", [1])


def test_peers_that_closed_a_communicator_were_not_waiting_in_it(tmp_path):
    logs = nccl_logs()
    for rank in (0, 2):
        logs[rank].call().lines.append(f"{logs[rank].prefix} comm 0x10 rank {rank} nranks 3 - Destroy COMPLETE")
    assert save_apart(tmp_path, logs).alarms == []


def test_a_rank_is_absent_from_one_step_of_many_buckets(tmp_path):
    logs = nccl_logs()
    for rank, bucket in itertools.product((0, 2), range(200)):
        logs[rank].call(count=1000 + bucket)
    assert blamed(save_apart(tmp_path, logs)) == [1]


def test_a_rank_far_behind_is_absent_if_its_lines_are_mixed_with_its_peers(tmp_path):
    logs = nccl_logs(steps=20)
    del logs[1].lines[12:]
    assert blamed(analyze_lines(tmp_path, interleaved(*[log.lines for log in logs]))) == [1]


def test_the_processes_of_a_restarted_container_have_the_same_numbers(tmp_path):
    def run(logs):
        return interleaved(*[[f"{log.prefix} cudaDriverVersion 12080", *log.lines] for log in logs])

    first, second = nccl_logs(), nccl_logs()
    first[0].call(), first[1].call(), second[1].call(), second[2].call()
    later = [line.replace("0xabc1", "0xabc2") for line in run(second)]
    assert blamed(analyze_lines(tmp_path, run(first) + later)) == [0]


def test_a_rank_that_never_began_a_communicator_is_blamed(tmp_path):
    logs = nccl_logs()
    for rank in (0, 2):
        logs[rank].create("0x20", rank, 3, "commId 0x77", stages=["START"])
    assert blamed(analyze_lines(tmp_path, interleaved(*[log.lines for log in logs]))) == [1]


def test_nccl_logs_of_a_restarted_job_that_went_well_blame_nobody(tmp_path):
    outcome = analyze_lines(tmp_path, nccl_log() + interleaved(*[log.lines for log in nccl_logs(run=2)]))
    assert (outcome.status, outcome.alarms) == (3, [])


def ras_json(time, counts, **lost):
    ranks = [
        {"rank": rank, "host": "10.0.0.1", "pid": 100 + rank, "nvml_dev": rank, "status": lost}
        | ({} if count is None else {"collective_counts": {"AllReduce": count, "Broadcast": 1}})
        for rank, count in enumerate(counts)
    ]
    communicator = {"hash": "0xae", "size": len(counts), "ranks": [], "missing_ranks": []}
    for rank in ranks:
        if "collective_counts" in rank:
            communicator["ranks"].append(rank | {"status": {}})
        else:
            communicator["missing_ranks"].append(rank)
    return json.dumps({"timestamp": time, "communicators_count": 1, "communicators": [communicator]}, indent=2)


def test_ncclras_json_names_a_rank_that_does_not_answer_even_without_its_comma(tmp_path):
    report = ras_json("13:00", [5, None], unresponsive=True).replace('"nvml_dev": 1,', '"nvml_dev": 1')
    root = analyze_lines(tmp_path, [report]).root
    assert (root["code"], root["culprit_ranks"], root["hosts"]) == ("rank-stopped", [1], ["10.0.0.1"])
    assert analyze_lines(tmp_path, [ras_json("13:00", [5, None], unresponsive=False)]).alarms == []


def test_counts_that_differ_are_a_hang_only_if_they_stand_still(tmp_path):
    first = ras_json("13:00", [5, 4, 5])
    assert analyze_lines(tmp_path, [first, first]).status == 3
    assert analyze_lines(tmp_path, [first, ras_json("13:01", [9, 8, 9])]).status == 3
    assert blamed(analyze_lines(tmp_path, [first, ras_json("13:01", [5, 4, 5])])) == [1]


def ras_json_of(time, *ranks):
    """Each rank is its counts of AllReduce and of AllGather, and its status."""
    members = [
        {"rank": rank, "host": "10.0.0.1", "pid": 100 + rank, "status": status}
        | {"collective_counts": {"AllReduce": reductions, "AllGather": gatherings}}
        for rank, (reductions, gatherings, status) in enumerate(ranks)
    ]
    communicator = {"hash": "0xae", "size": len(ranks), "ranks": members}
    return json.dumps({"timestamp": time, "communicators_count": 1, "communicators": [communicator]})


@pytest.mark.parametrize(
    ("counts", "culprits", "tie"),
    [
        ([(5, 2), (5, 2), (4, 3), (5, 2)], [2], False),
        ([(8, 2), (4, 3), (8, 2), (8, 2), (3, 2)], [1], False),
        ([(5, 2), (4, 3)], [0, 1], True),
    ],
)
def test_one_report_proves_that_ranks_made_other_collectives(counts, culprits, tie, tmp_path):
    outcome = analyze_lines(tmp_path, [ras_json_of("13:00", *[(*pair, {}) for pair in counts])])
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("collective-mismatch", culprits)
    assert (outcome.root["tie"], "1 more all_gather on rank" in outcome.text) == (tie, True)


def test_a_rank_that_is_ahead_in_several_collectives_is_no_mismatch(tmp_path):
    assert analyze_lines(tmp_path, [ras_json_of("13:00", (5, 2, {}), (7, 3, {}), (5, 3, {}))]).alarms == []


@pytest.mark.parametrize(("reductions", "culprits"), [(4, [1]), (6, [])])
def test_text_reports_keep_the_collectives_apart_too(reductions, culprits, tmp_path):
    place = "-- GPU 1 managed by process 101 on node 10.0.0.1"
    report = [
        *ras_text()[:3],
        "#0-0 (27a079b828ff1a75) MISMATCH",
        "  Communicator ranks have different AllGather operation counts",
        "  3 ranks have not launched any operations",
        f"  Rank 1 has launched up to operation 1 {place}",
        "  Communicator ranks have different AllReduce operation counts",
        "  3 ranks have launched up to operation 5",
        f"  Rank 1 has launched up to operation {reductions} {place}",
    ]
    assert blamed(analyze_lines(tmp_path, report)) == culprits


def test_a_split_that_is_still_starting_is_no_error(tmp_path):
    def report(time, **status):
        return ras_json_of(time, (0, 0, {}), (0, 0, status), (0, 0, status))

    assert analyze_lines(tmp_path, [report("13:00", init_state=3)]).status == 3
    assert analyze_lines(tmp_path, [report("13:00", init_state=3), report("13:01")]).status == 3
    root = analyze_lines(tmp_path, [report("13:00", init_state=3), report("13:01", init_state=3)]).root
    assert (root["code"], root["culprit_ranks"], root["waiting_ranks"]) == ("stall-unexplained", [], [1, 2])
    assert "creation" in root["summary"]
    for status in ({"init_state": 2}, {"async_error": 3}):
        assert analyze_lines(tmp_path, [report("13:00", **status)]).root["code"] == "transport-stall"


@pytest.mark.parametrize(("heading", "status"), [("Initialization", 3), ("Asynchronous", 1)])
def test_a_split_that_is_still_starting_is_no_error_in_text(heading, status, tmp_path):
    report = [
        *ras_text()[:3],
        "#0-0 (27a079b828ff1a75) ERROR",
        f"  {heading} error on 1 rank",
        "  Rank 1 reported Internal error -- GPU 1 managed by process 101 on node 10.0.0.1",
    ]
    assert analyze_lines(tmp_path, report).status == status


def test_two_text_reports_show_a_hang_even_where_the_named_rank_is_ahead(tmp_path):
    report = [
        *ras_text()[:3],
        "#0-0 (27a079b828ff1a75) MISMATCH",
        "  Communicator ranks have different AllReduce operation counts",
        "  3 ranks have launched up to operation 6649",
        "  Rank 1 has launched up to operation 6650 -- GPU 1 managed by process 101 on node 10.0.0.1",
    ]
    assert analyze_lines(tmp_path, report).status == 3
    assert analyze_lines(tmp_path, report + report).root["waiting_ranks"] == [1]


def test_an_excerpt_of_ncclras_that_names_no_rank_is_told_in_text_too(tmp_path):
    (tmp_path / "pasted").write_text(
        "1 job process is considered dead (unreachable via the RAS network)\n"
        "Process 102 on node 10.0.0.2 managing GPU 0\n"
    )
    text = execute(WHYHANG, "analyze", tmp_path).stdout
    assert (text.startswith("error[rank-died]"), "10.0.0.2" in text, "0 of 0" in text) == (True, True, False), text
