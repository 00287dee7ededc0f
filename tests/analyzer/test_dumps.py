"""Verdicts from Flight Recorder dumps."""

import json
import os

import pytest
from dumps import SECOND, Recorder, dump_signal_line, recorders, save, watchdog_lines, with_absent
from harness import analyze

pytestmark = pytest.mark.quick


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


@pytest.mark.parametrize("name", ["broadcast", "all_to_all"])
def test_the_network_is_not_blamed_for_a_call_whose_arguments_are_not_all_dumped(name, tmp_path):
    outcome = analyze(save([rank.call(name, done=False) for rank in recorders(3)], tmp_path))
    assert (outcome.root["code"], "different roots or sizes" in outcome.text) == ("stall-unexplained", True)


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


def test_a_damaged_dump_of_another_name_is_no_sign_of_an_absent_rank(tmp_path):
    ranks = with_absent(None)
    (save(ranks[:3], tmp_path) / "node-b.3.json").write_bytes(ranks[3].as_json()[:-1] + b",}")
    assert blamed(analyze(tmp_path)) == []


def test_a_type_that_is_spelled_in_an_unknown_way_is_no_mismatch(tmp_path):
    ranks = [rank.call(input_dtypes=["Float" if rank.rank else "float32"]) for rank in recorders(3)]
    assert analyze(save(ranks, tmp_path)).alarms == []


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


def written_after(seconds, ranks, folder):
    for rank in ranks:
        time = rank.now + int(seconds * SECOND)
        os.utime(save([rank], folder) / f"trace_rank_{rank.rank}", ns=(time, time))
    return analyze(folder)


@pytest.mark.parametrize("absent", [2, None])
def test_a_wait_that_had_only_begun_when_the_dumps_were_written_is_no_stall(absent, tmp_path):
    outcome = written_after(0.2, with_absent(absent), tmp_path)
    assert (outcome.status, outcome.alarms) == (3, [])
    assert "0.2 s at most" in remarks(outcome)
    for seconds in (5, 601, 10**6, -(10**6)):
        assert written_after(seconds, with_absent(absent), tmp_path).status == 1


def test_a_wait_is_measured_against_the_pauses_that_the_job_makes(tmp_path):
    ranks = recorders(3, steps=1)
    for rank in ranks:
        for _ in range(5):
            rank.now += 10 * SECOND
            rank.call()
        if rank.rank != 1:
            rank.call(done=False)
    assert written_after(9, ranks, tmp_path).alarms == []
    assert blamed(written_after(30, ranks, tmp_path)) == [1]


def test_a_mismatch_or_a_logged_timeout_counts_however_soon_the_dumps_were_written(tmp_path):
    ranks = with_absent(2)
    (tmp_path / "job.log").write_text("\n".join(watchdog_lines(0, 21)))
    assert blamed(written_after(0.1, ranks, tmp_path)) == [2]
    ranks[2].call("broadcast", done=False)
    assert blamed(written_after(0.1, ranks, tmp_path / "mismatch")) == [2]


def of_backend(backend, ranks):
    for rank in ranks:
        for entry in rank.entries:
            entry["profiling_name"] = entry["profiling_name"].replace("nccl", backend)
    return ranks


@pytest.mark.parametrize(
    ("last_call", "culprits"),
    [({}, []), ({"retired": True}, [2]), ({"name": "barrier"}, [2])],
    ids=["as in every step", "timed out", "never made before"],
)
def test_copies_of_gloos_dumps_show_a_stall_only_in_a_call_that_is_no_routine(last_call, culprits, tmp_path):
    ranks = recorders(3)
    for rank in ranks[:2]:
        rank.call(done=False, **last_call)
    outcome = written_after(10**6, of_backend("gloo", ranks), tmp_path)
    assert blamed(outcome) == culprits
    assert culprits or "ranks 0, 1 waited for rank 2 at train.py:10" in remarks(outcome)


@pytest.mark.parametrize(("backend", "label"), [("xccl", "xccl"), ("mpi", "mpi"), ("own", "own"), ("nccl2", "nccl")])
def test_a_group_is_labelled_with_its_own_backend(backend, label, tmp_path):
    outcome = analyze(save(of_backend(backend, with_absent(2)), tmp_path))
    assert (blamed(outcome), f"the default group ({label})" in outcome.text) == ([2], True)


def test_another_makers_gpu_gets_no_advice_on_cuda(tmp_path):
    ranks = recorders(4)
    for rank in ranks:
        for step in range(5):
            rank.call(done=rank.rank != 1 and step < 4)
    root = analyze(save(of_backend("xccl", ranks), tmp_path)).root
    assert (root["code"], root["culprit_ranks"]) == ("device-stall", [1])
    assert [word for word in ("nccl", "cuda", "xid") if word in json.dumps(root).lower()] == []


@pytest.mark.parametrize(("name", "parts"), [("all_gather", "output_sizes"), ("reduce_scatter", "input_sizes")])
def test_the_parts_of_an_uneven_list_may_differ_but_not_the_list(name, parts, tmp_path):
    def dumps(list_of_rank_1):
        ranks = recorders(3)
        for rank in ranks:
            sizes = list_of_rank_1 if rank.rank == 1 else [1, 2, 3]
            rank.call(name, size=sizes[rank.rank], **{parts: [[size] for size in sizes]})
        return save(ranks, tmp_path)

    assert analyze(dumps([1, 2, 3])).alarms == []
    assert blamed(analyze(dumps([1, 5, 3]))) == [1]


def ring_of_batches(stuck, steps_between_collectives):
    """Where a backend does not report completion, PyTorch retires a transfer when it is issued."""
    ranks = recorders(3)
    issued = {"done": False, "retired": True}
    for rank in ranks:
        for step in range(1, 104 if rank.rank == stuck else 105):
            rank.call(f"send {rank.rank}->{(rank.rank + 1) % 3}", **issued)
            rank.call(f"recv {rank.rank}<-{(rank.rank - 1) % 3}", **issued)
            if step % steps_between_collectives == 0:
                rank.call()
    return ranks


def test_batched_transfers_pair_from_a_finished_collective_once_the_ring_has_wrapped(tmp_path):
    for stuck, culprits in ((1, [1]), (None, [])):
        for rank in ring_of_batches(stuck, 10):
            save([rank], tmp_path, last=40 + 3 * rank.rank)
        assert blamed(analyze(tmp_path)) == culprits


def test_a_rank_whose_last_batch_cannot_be_paired_is_not_taken_for_idle(tmp_path):
    ranks = ring_of_batches(None, 1000)
    ranks[0].call(done=False)
    outcome = analyze(save(ranks, tmp_path, last=40))
    assert (outcome.status, blamed(outcome)) == (1, [])
