"""Verdicts from Flight Recorder dumps."""

import json

import pytest
from dumps import SECOND, Recorder, dump_signal_line, recorders, save, watchdog_lines, with_absent
from harness import analyze


def blamed(outcome):
    return sorted({rank for finding in outcome.alarms for rank in finding["culprit_ranks"]})


def remarks(outcome):
    return " ".join(outcome.report["evidence"]["remarks"])


def pipeline(stuck):
    """Two stages of two ranks. The second stage sends gradients back after an all_gather of its own."""
    ranks = recorders(4, steps=1)
    for rank in ranks:
        stage, column = divmod(rank.rank, 2)
        rank.join(str(1 + stage), [2 * stage, 2 * stage + 1], "tensor")
        rank.join(str(3 + column), [column, column + 2], "pipeline")
        for step in range(30):
            if step == 29 and rank.rank == stuck:
                break
            if stage == 0:
                rank.call("recv 0<-1", str(3 + column), done=step < 29)
            rank.call("_all_gather_base", str(1 + stage), done=step < 29)
            if stage == 1:
                rank.call("send 1->0", str(3 + column), done=step < 29)
    return ranks


@pytest.mark.parametrize("options", [{}, {"only_pending": True}, {"last": 5}, {"protocol": 4}, {"protocol": 5}])
def test_the_rank_that_never_called_is_blamed_through_a_pipeline(options, tmp_path):
    outcome = analyze(save(pipeline(stuck=3), tmp_path, **options))
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("rank-stuck", [3])
    assert outcome.root["waiting_ranks"] == [0, 1, 2]


def test_the_line_is_the_users(tmp_path):
    outcome = analyze(save(with_absent(2), tmp_path))
    assert (outcome.lines("culprit"), outcome.lines("waiting")) == ({("train.py", 10)}, {("train.py", 19)})


def test_rings_that_lost_different_amounts_still_line_up(tmp_path):
    ranks = recorders(3)
    for rank in ranks:
        rank.call("broadcast" if rank.rank == 1 else "all_reduce", done=False)
        save([rank], tmp_path, last=3 + 5 * rank.rank)
    root = analyze(tmp_path).root
    assert (root["code"], root["culprit_ranks"]) == ("collective-mismatch", [1])


def test_sizes_may_differ_in_all_to_all_and_unknown_names_are_no_fault(tmp_path):
    ranks = [rank.call("all_to_all", size=rank.rank + 1).call("future_op", size=rank.rank) for rank in recorders(3)]
    outcome = analyze(save(ranks, tmp_path))
    assert (outcome.status, outcome.alarms) == (3, [])


def test_independent_faults_give_a_finding_each(tmp_path):
    ranks = recorders(6)
    for rank in ranks:
        half = rank.rank // 3
        rank.join(str(1 + half), range(3 * half, 3 * half + 3))
        if rank.rank != 4:
            rank.call(group=str(1 + half), size=9 if rank.rank == 0 else 8, done=False)
    findings = [(finding["code"], finding["culprit_ranks"]) for finding in analyze(save(ranks, tmp_path)).alarms]
    assert findings == [("collective-mismatch", [0]), ("rank-stuck", [4])]


@pytest.mark.parametrize("only_pending", [False, True])
def test_a_gpu_that_stopped_reporting_is_blamed_though_its_host_made_every_call(only_pending, tmp_path):
    ranks = recorders(4)
    for rank in ranks:
        for step in range(5):
            rank.call(done=rank.rank != 1 and step < 4)
    root = analyze(save(ranks, tmp_path, only_pending=only_pending)).root
    assert (root["code"], root["culprit_ranks"], root["waiting_ranks"]) == ("device-stall", [1], [0, 2, 3])


def test_with_timing_on_a_call_that_never_started_shows_the_gpu(tmp_path):
    ranks = recorders(3)
    for rank in ranks:
        rank.call(done=False, **({} if rank.rank == 2 else {"state": "started", "time_discovered_started_ns": 1}))
    root = analyze(save(ranks, tmp_path)).root
    assert (root["code"], root["culprit_ranks"]) == ("device-stall", [2])


def test_start_times_that_only_finished_calls_have_say_nothing_of_the_gpu(tmp_path):
    ranks = with_absent(2)
    for rank in ranks:
        rank.entries[0]["time_discovered_started_ns"] = 1
    assert blamed(analyze(save(ranks, tmp_path))) == [2]


def test_nobody_is_blamed_when_all_made_the_call(tmp_path):
    root = analyze(save(with_absent(None), tmp_path)).root
    assert (root["code"], root["culprit_ranks"]) == ("transport-stall", [])


def test_a_call_that_an_abort_released_has_not_finished(tmp_path):
    ranks = with_absent(1)
    for rank in ranks[2:]:
        rank.entries[-1].update(state="completed", retired=True, time_discovered_completed_ns=rank.now + 601 * SECOND)
    assert analyze(save(ranks, tmp_path)).root["waiting_ranks"] == [0, 2, 3]


def test_groups_in_another_order_are_a_deadlock_though_every_call_was_enqueued(tmp_path):
    ranks = recorders(3)
    for rank in ranks:
        rank.join("1", range(3))
        for group in "10" if rank.rank == 2 else "01":
            rank.call(group=group, done=False)
    root = analyze(save(ranks, tmp_path)).root
    assert (root["culprit_ranks"], root["proven"]) == ([2], True)


def test_a_receive_that_was_posted_early_makes_no_deadlock(tmp_path):
    ranks = recorders(3)
    ranks[0].call("recv 0<-1", done=False).call(done=False)
    ranks[1].call(done=False)
    assert blamed(analyze(save(ranks, tmp_path))) == [2]


@pytest.mark.parametrize("only_pending", [False, True])
def test_the_members_of_a_batch_take_the_state_of_its_closing_entry(only_pending, tmp_path):
    ranks = recorders(3)
    for rank in ranks:
        for step in range(3 if rank.rank == 1 else 4):
            rank.call(f"send {rank.rank}->{(rank.rank + 1) % 3}", done=False)
            rank.call(f"recv {rank.rank}<-{(rank.rank - 1) % 3}", done=False, same_launch=True)
            rank.call("coalesced", done=step < 3, same_launch=True)
    assert analyze(save(ranks, tmp_path, only_pending=only_pending)).root["culprit_ranks"] == [1]


def test_a_missing_dump_is_blamed_only_if_nothing_else_explains_the_waits(tmp_path):
    ranks = pipeline(stuck=3)
    outcome = analyze(save([ranks[0], ranks[1], ranks[3]], tmp_path / "innocent"))
    assert blamed(outcome) == [3]
    assert "nothing is known of rank 2" in remarks(outcome)
    assert blamed(analyze(save(ranks[:3], tmp_path / "guilty"))) == [3]
    assert blamed(analyze(save(ranks[:1], tmp_path / "too-few"))) == []


@pytest.mark.parametrize("kept", [0, 1, 200, -1])
def test_a_rank_whose_dump_is_cut_short_is_not_blamed_for_it(kept, tmp_path):
    path = save(with_absent(None), tmp_path) / "trace_rank_1"
    path.write_bytes(path.read_bytes()[:kept])
    outcome = analyze(tmp_path)
    assert blamed(outcome) == []
    assert [file["file"] for file in outcome.report["evidence"]["skipped"]] == [str(path)]


@pytest.mark.parametrize("steps", [5, 500])
def test_the_dump_of_an_earlier_run_is_left_out(steps, tmp_path):
    save(with_absent(2), tmp_path)
    outcome = analyze(save(recorders(4, steps)[:1], tmp_path))
    assert blamed(outcome) == [2]
    assert "left out rank 0" in remarks(outcome)


def test_dumps_of_a_job_that_was_running_blame_nobody(tmp_path):
    ranks = [recorders(4, steps=20 + 3 * rank)[rank].call(done=False) for rank in range(4)]
    outcome = analyze(save(ranks, tmp_path))
    assert (outcome.status, outcome.alarms) == (3, [])


def test_the_later_of_two_runs_counts(tmp_path):
    later = with_absent(3, steps=30)
    save(with_absent(0, world=6), tmp_path)
    assert blamed(analyze(save(later, tmp_path))) == [3]
    save(with_absent(0), tmp_path / "runs" / "b")
    assert blamed(analyze(save(later[:3], tmp_path / "runs" / "a").parent)) == [3]


def test_clocks_need_not_agree(tmp_path):
    ranks = with_absent(2)
    for rank in ranks:
        for entry in rank.entries:
            for field in ("time_created_ns", "time_discovered_completed_ns"):
                entry[field] = entry[field] and entry[field] + (rank.rank - 2) ** 2 * 90_000 * SECOND
    assert blamed(analyze(save(ranks, tmp_path))) == [2]


def test_pickles_json_and_logs_mix(tmp_path):
    ranks = with_absent(3)
    save(ranks[:1], tmp_path)
    (tmp_path / "rank_1.json").write_bytes(ranks[1].as_json())
    (tmp_path / "job.log").write_text("\n".join([*watchdog_lines(2, 21), dump_signal_line(3, 20, 20)]))
    root = analyze(tmp_path).root
    assert (root["culprit_ranks"], root["waiting_ranks"]) == ([3], [0, 1, 2])


def test_json_that_was_rewritten_and_pasted_is_read(tmp_path):
    for rank in with_absent(2):
        rewritten = json.dumps(json.loads(rank.as_json(), parse_int=float), indent=2)
        (tmp_path / f"rank_{rank.rank}.json").write_text(f"```json\n{rewritten}\n```\n")
    assert blamed(analyze(tmp_path)) == [2]


def test_empty_dumps_say_how_to_fill_them(tmp_path):
    ranks = [Recorder(rank, 2) for rank in range(2)]
    for rank in ranks:
        rank.config, rank.status = {}, {}
    outcome = analyze(save(ranks, tmp_path))
    assert outcome.status == 3
    assert "TORCH_FR_BUFFER_SIZE" in remarks(outcome)


def test_a_gloo_call_that_one_dump_has_yet_to_retire_is_no_hang(tmp_path):
    ranks = recorders(3, steps=0)
    for rank in ranks:
        for retired in (True, rank.rank != 1):
            rank.call(done=False, profiling_name="gloo:all_reduce", state="scheduled", retired=retired)
    assert analyze(save(ranks, tmp_path)).alarms == []
