"""What whyhang claims about the device. Each test runs on a GPU, and on the emulator to keep the test sound."""

import pytest
from harness import MACHINES, analyze, check, job, marked

pytestmark = pytest.mark.parametrize("machine", MACHINES)


def run(scenario, machine, folder, *flags, ranks=3, **variables):
    return check(folder, job("device_faults.py", scenario, ranks=ranks, backend=machine), *flags, **variables)


@pytest.mark.parametrize("flags", [[], ["--progress=writes", "--kernels"]], ids=["events", "writes"])
def test_graphs_threads_and_transfers_are_unharmed(flags, machine, tmp_path):
    run("healthy", machine, tmp_path, *flags).assert_healthy()


def test_a_stuck_kernel_blames_its_rank_and_is_named(machine, tmp_path):
    live = run("stuck_kernel", machine, tmp_path, "--kernels", "--timeout=4", ranks=4)
    for outcome in (live, analyze(tmp_path, "--timeout=4")):
        root = outcome.root
        assert (outcome.verdict, root["code"], root["culprit_ranks"], root["waiting_ranks"]) == (
            "hang",
            "device-stall",
            [3],
            [0, 1, 2],
        )
        assert "spin_kernel" in root["kernel"]
        assert (root["launch"]["grid"], root["launch"]["block"]) == ([1, 1, 1], [1, 1, 1])
        assert root["launch"]["arguments"] == [{"bytes": 8, "bits": 2**39}]
        assert b"spin_kernel" in (tmp_path / root["launch"]["code"]).read_bytes()
        assert "torch.cuda._sleep" in outcome.sources("culprit")
        assert ".item()" in outcome.sources("waiting")


def test_stream_writes_and_the_hosts_wait_find_a_stuck_device_too(machine, tmp_path):
    root = run("stuck_kernel_before_any_call", machine, tmp_path, "--progress=writes", "--timeout=4").root
    assert (root["code"], root["culprit_ranks"], root["waiting_ranks"]) == ("device-stall", [2], [0, 1])
    assert "--kernels" in root["help"]


@pytest.mark.long
def test_a_rank_that_is_stopped_in_a_transfer_is_no_dead_link(machine, tmp_path):
    outcome = run(
        "frozen_in_a_transfer", machine, tmp_path, "--timeout=4", ranks=2, NCCL_P2P_DISABLE=1, NCCL_SHM_DISABLE=1
    )
    assert (outcome.root["code"], outcome.root["culprit_ranks"], outcome.root["hosts"]) == ("rank-stopped", [1], [])


def test_an_fsdp_fault_is_placed_at_the_stuck_collective(machine, tmp_path):
    outcome = run("sharded_layer_skipped", machine, tmp_path)
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("collective-mismatch", [2])
    assert outcome.lines("culprit") == marked("device_faults.py", "culprit")
    assert outcome.lines("waiting", but="the host waits") == marked("device_faults.py", "waiting")


@pytest.mark.parametrize("scenario", ["crossed_on_one_stream", "crossed_with_gloo"])
def test_a_deadlock_through_streams_is_proven(scenario, machine, tmp_path):
    outcome = run(scenario, machine, tmp_path)
    assert (outcome.verdict, outcome.root["culprit_ranks"], outcome.root["proven"]) == ("hang", [2], True)


def test_replays_of_a_graph_are_counted(machine, tmp_path):
    outcome = run("one_replay_short", machine, tmp_path)
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("collective-mismatch", [2])
    assert "graph.replay()" in outcome.sources("waiting")
