"""Training loops, orders and ranks that go wrong, on real PyTorch."""

import importlib.util
import sys

import pytest
from harness import BACKENDS, JOBS, analyze, check, emulator, job, quick_and_long, torchrun
from scenarios import assert_each

LAST, ALL = [2], [0, 1, 2]
MISMATCH = "collective-mismatch"

# scenario: code, culprits, words in the finding or in the source that it quotes
LOOPS = {
    "skips_long_ago": ("backward-skipped", LAST, "backward of step 3", "loss = model(batch())"),
    "skips_beside_buffers": ("backward-skipped", LAST, "backward of step 3", "DDP's buffers"),
    "skips_the_last": ("backward-skipped", LAST, "5 forwards with no backward, where the others ran 4"),
    "swallows_an_exception": ("rank-failed", LAST, "KeyError"),
    "reduces_too_often": ("no-sync-mismatch", LAST, "2 steps under no_sync, where ranks 0, 1 ran 3"),
    "stops_early": ("uneven-steps", LAST, "after 3 steps"),
    "has_a_batch_more": ("uneven-steps", LAST, "took another training step"),
    "stops_early_deep_in_a_trainer": ("uneven-steps", LAST, "after 3 steps"),
    "stops_early_beside_a_logged_loss": ("uneven-steps", LAST, "after 3 steps"),
    "stops_early_and_evaluates_with_gradients": ("uneven-steps", LAST, "after 3 steps"),
    "stops_early_and_waits_for_the_saver": ("uneven-steps", LAST, "after 3 steps"),
    "runs_short_before_a_guarded_call": ("uneven-steps", LAST, "after 5 steps"),
    "runs_short_in_a_while_loop_with_a_handler": ("uneven-steps", LAST, "after 2 steps"),
    "runs_short_or_saves_alone": (MISMATCH, LAST, "either only rank 2 makes that call, or it left", "if world > 1"),
    "perturbs_under_no_sync": None,
    "logs_alone": (MISMATCH, LAST, "of bucket 0", "if rank == world - 1"),
    "saves_alone_after_an_epoch": (MISMATCH, LAST, "called barrier", "if rank == world - 1"),
    "evaluates_alone": (MISMATCH, LAST, "DDP's buffers", "model.module"),
    "bypasses_alone": ("ddp-bypassed", LAST, "1 backward call"),
    "has_a_layer_more": ("model-mismatch", LAST, "1.weight is missing or frozen on ranks 0, 1"),
    "has_layers_in_another_order": ("model-mismatch", LAST, "parameter 0 is b.weight on rank 2 and a.weight"),
    "steps_under_no_sync": ("no-sync-mismatch", ALL, "never reduced"),
    "steps_under_no_sync_with_a_fused_optimizer": ("no-sync-mismatch", ALL, "never reduced"),
    "steps_another_models_fused_optimizer_under_no_sync": None,
    "cuts_the_graph_of_an_expert": (MISMATCH, LAST, "in backward", "an expert with no tokens"),
    "skips_one_of_equal_sharded_layers": (MISMATCH, LAST, "FSDP module second where", "parameters of first"),
    "averages_by_hand": None,
    "trains_against_a_critic": None,
    "all_skip_different_steps": None,
}
RANKS = {
    "crashes": ("rank-died", LAST, "SIGSEGV"),
    "is_killed": ("rank-died", LAST, "SIGKILL"),
    "is_stopped": ("rank-stopped", LAST, "kill -CONT"),
    "raises": ("rank-failed", LAST, "ValueError", 'int("seven")'),
    "exits_with_an_error": ("rank-failed", LAST, "status 3"),
    "raises_behind_finally": ("rank-failed", LAST, "ValueError", 'int("seven")', "finally"),
    "raises_and_blocks_in_finally": ("rank-failed", LAST, "ValueError", 'int("seven")', "blocked on an event"),
    "raises_beside_a_thread": ("rank-failed", LAST, "ValueError"),
    "spins_with_the_gil": ("rank-stuck", LAST, "spinning", "re.match"),
    "takes_a_lock_twice": ("rank-stuck", LAST, "blocked on a lock", "with lock, lock"),
    "waits_for_a_loader": ("rank-stuck", LAST, "blocked in a DataLoader"),
    "stops_at_a_breakpoint": ("rank-stuck", LAST, "at a pdb prompt", "remove that breakpoint"),
    "fills_a_pipe": ("rank-stuck", LAST, "on a full pipe", "read the other end"),
    "two_sleep": ("rank-stuck", [1, 2], "blocked in a sleep", "time.sleep(600)"),
    "is_always_late": None,
    "cleans_up_in_a_handler": None,
}
ORDERS = {
    "leaves_out_a_group": ("init-incomplete", LAST, "rank 2 has not reached", "every new_group on every rank"),
    "leaves_out_a_group_and_gets_through_the_next": ("init-incomplete", LAST, "rank 2 skipped a new_group call"),
    "leaves_out_a_group_without_rank_0": ("init-incomplete", LAST, "rank 2 skipped a new_group call"),
    "leaves_out_a_group_and_uses_the_next": ("init-incomplete", LAST, "rank 2 skipped a new_group call"),
    "leaves_out_a_group_and_all_use_the_next": ("init-incomplete", LAST, "rank 2 skipped a new_group call"),
    "most_leave_out_a_group_and_use_a_later_one": ("init-incomplete", [0, 1], "ranks 0, 1 skipped a new_group call"),
    "makes_a_group_alone": ("init-incomplete", LAST, "only rank 2 called"),
}
NCCL_ORDERS = {
    "crosses_backends": ("collective-order", LAST, "(gloo)", "(nccl)", "for ranks 0, 1", "for rank 2"),
    "passes_by_luck": ("collective-order", LAST, "the calls completed"),
    "never_makes_the_first_call": ("init-incomplete", LAST, "time.sleep(600"),
    "first_rank_never_makes_the_first_call": ("init-incomplete", [0], "time.sleep(600"),
}


@pytest.mark.long
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_loop_that_is_out_of_step_is_told_from_its_lookalikes(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("WHYHANG_HISTORY", "64")  # skips_long_ago outruns it
    assert_each(tmp_path, "loop_faults.py", LOOPS, backend)
    reordered = tmp_path / "has_layers_in_another_order"
    assert analyze(reordered, "--allow", "model-mismatch:a").status == 1
    assert analyze(reordered, "--allow", "model-mismatch:a", "--allow", "model-mismatch:b.*").status == 0
    assert analyze(tmp_path / "steps_under_no_sync", "--allow", "no-sync-mismatch:loop_faults.py").verdict == "healthy"
    assert analyze(tmp_path / "stops_early", "--allow", "uneven-steps").status == 1


@pytest.mark.parametrize("backend", quick_and_long(BACKENDS))
def test_a_rank_that_cannot_speak_is_spoken_for(backend, tmp_path):
    cases = {name: case for name, case in RANKS.items() if backend == "gloo" or name != "waits_for_a_loader"}
    outcomes = assert_each(tmp_path, "rank_faults.py", cases, backend)
    assert [stack["ranks"] for stack in outcomes["two_sleep"].root["stacks"]] == [[1, 2]]
    (note,) = outcomes["is_always_late"].report["findings"]
    assert (note["code"], note["severity"], note["culprit_ranks"]) == ("straggler", "note", LAST)


def test_the_traces_still_show_a_stopped_rank_after_check_has_ended_it(tmp_path):
    during = check(tmp_path, job("rank_faults.py", "is_stopped", ranks=3), "--timeout=5")
    for outcome in (during, analyze(tmp_path, "--timeout=5")):
        assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("rank-stopped", LAST)


@pytest.mark.long
@pytest.mark.parametrize("backend", BACKENDS)
def test_groups_that_are_formed_or_used_out_of_turn(backend, tmp_path):
    assert_each(tmp_path, "order_faults.py", ORDERS | ({} if backend == "gloo" else NCCL_ORDERS), backend)
    # Past the timeout, the wait of the rank that got through is no second finding.
    overdue = analyze(tmp_path / "leaves_out_a_group_and_uses_the_next", "--timeout=0.01")
    assert overdue.root["code"] == "init-incomplete"


def test_of_two_ranks_under_no_sync_the_one_that_broke_the_rhythm_is_blamed(tmp_path):
    root = check(tmp_path, job("loop_faults.py", "reduces_once_out_of_rhythm")).root
    assert (root["code"], root["culprit_ranks"]) == ("no-sync-mismatch", [1])


def test_data_parallel_with_idle_devices_raises_no_alarm(tmp_path):
    if importlib.util.find_spec("torch_geometric") is None:
        pytest.skip("PyTorch Geometric is not installed")
    check(tmp_path, [*emulator("--numerics"), sys.executable, JOBS / "data_parallel.py"]).assert_healthy()


def check_ending(scenario, folder):
    return check(folder, [sys.executable, JOBS / "ends_in_a_handler.py", scenario])


@pytest.mark.parametrize("scenario", ["stops_early", "retries"])
def test_a_rank_that_ends_well_within_an_except_block_has_not_failed(scenario, tmp_path):
    check_ending(scenario, tmp_path).assert_healthy()


def test_an_exception_that_multiprocessing_turns_into_an_exit_is_named(tmp_path):
    root = check_ending("raises", tmp_path).root
    assert (root["code"], root["culprit_ranks"], "KeyError" in root["summary"]) == ("rank-failed", [1], True)


@pytest.mark.long
def test_a_rank_that_never_reaches_init_is_shown_and_its_helpers_are_no_ranks(tmp_path):
    script = tmp_path / "late.py"
    script.write_text(
        "import os, subprocess, sys, time, torch\n"
        "if os.environ['RANK'] == '1':\n"
        "    subprocess.run([sys.executable, '-c', 'import torch'], env=os.environ.copy())\n"
        "    open(sys.argv[1], 'w').close(); time.sleep(600)\n"
        "while not os.path.exists(sys.argv[1]): time.sleep(0.1)\n"
        "torch.distributed.init_process_group('gloo')\n"
    )
    # The launcher has a rank of its own, as under Slurm.
    outcome = check(tmp_path / "traces", torchrun(script, tmp_path / "imported"), "--timeout=3", RANK=0, WORLD_SIZE=2)
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("init-incomplete", [1])
    assert (outcome.lines("culprit"), outcome.lines("waiting")) == ({("late.py", 4)}, {("late.py", 6)})
    assert len(list((tmp_path / "traces").iterdir())) == 2
