"""Faults in collectives, sends and receives, on real PyTorch."""

import pytest
from harness import BACKENDS, GPU, analyze, check, job, quick_and_long

# scenario: words in the text, the culprit's source
MISMATCHES = {
    "other_size": (["float32[3]", "float32[4]", "collective 3 "], "dist.all_reduce"),
    "other_reduction": (["MAX", "SUM"], "dist.all_reduce"),
    "other_root": (["root rank 2", "root rank 0"], "dist.broadcast"),
    "barrier_against_scalar": (["rank 2 called barrier"], "dist.barrier"),
}


def fault(scenario, ranks=3, backend="gloo"):
    return job("collective_faults.py", scenario, ranks=ranks, backend=backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("scenario", quick_and_long(MISMATCHES))
def test_mismatch_blames_the_minority(scenario, backend, tmp_path):
    words, source = MISMATCHES[scenario]
    for outcome in (check(tmp_path, fault(scenario, backend=backend)), analyze(tmp_path)):
        assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("collective-mismatch", [2])
        assert all(word in outcome.text for word in words), outcome.text
        assert source in outcome.sources("culprit")


@pytest.mark.parametrize(
    "scenarios", quick_and_long(["delay_all_but_two other_reduction", "two_come_first_in_other_order"])
)
def test_late_ranks_get_time_to_break_a_tie(scenarios, tmp_path):
    outcome = check(tmp_path, job("collective_faults.py", *scenarios.split(), ranks=4))
    assert (outcome.root["culprit_ranks"], outcome.root["tie"]) == ([3], False), outcome


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_rank_that_ends_early_is_missing(backend, tmp_path):
    outcome = check(tmp_path, fault("leaves_early", backend=backend), "--timeout=3")
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("collective-missing", [2])
    assert outcome.root["waiting_ranks"] == [0, 1]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.long
def test_a_deadlock_across_groups_is_proven_live_and_post_mortem(backend, tmp_path):
    for outcome in (check(tmp_path, fault("groups_in_other_order", backend=backend)), analyze(tmp_path)):
        assert (outcome.verdict, outcome.root["culprit_ranks"], outcome.root["proven"]) == ("hang", [2], True)
        assert "dense" in outcome.text
        assert "sparse" in outcome.text


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.long
def test_a_cycle_of_sends_blames_everyone(backend, tmp_path):
    root = check(tmp_path, fault("everyone_sends_first", backend=backend)).root
    assert (root["code"], root["culprit_ranks"]) == ("p2p-deadlock", [0, 1, 2])


@pytest.mark.parametrize("backend", quick_and_long(["nccl", "gloo", GPU]))
def test_a_long_wait_is_a_stall_and_no_proof(backend, tmp_path):
    root = check(tmp_path, fault("sleeps", backend=backend), "--timeout=3").root
    assert (root["culprit_ranks"], root["waiting_ranks"], root["proven"]) == ([2], [0, 1], False)


@pytest.mark.long
def test_the_peers_of_a_killed_rank_are_not_blamed(tmp_path):
    outcome = check(tmp_path, fault("killed"))
    assert (outcome.status, outcome.verdict) == (1, "failed")
    assert all(finding["culprit_ranks"] == [2] for finding in outcome.alarms)


@pytest.mark.parametrize("backend", BACKENDS)
def test_legal_communication_and_fsdp_raise_nothing(backend, tmp_path):
    check(tmp_path, job("healthy_collectives.py", ranks=3, backend=backend)).assert_healthy()
