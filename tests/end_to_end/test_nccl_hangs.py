"""Hangs in which no call is missing or unequal, on the emulator. Rank 1 is the odd one."""

import sys

import pytest
from harness import JOBS, ROOT, analyze, check, emulator, marked, quick_and_long

SCRIPT = "nccl_hangs.py"
FOR_GOOD = 600
A_WHILE = 1.2  # long enough for a proof, were there one
NON_BLOCKING = {"NCCL_COMM_BLOCKING": 0}
SERIAL = {"WHYHANG_EMULATOR_ONE_NCCL_KERNEL_AT_A_TIME": 1}
DEAD_LINK = {"WHYHANG_EMULATOR_DEAD_LINK": 2}
HOST_BARRIERS = ["ncclCommWindowRegister", "ncclDevCommCreate", "ncclCommSuspend", "ncclCommResume"]


@pytest.fixture
def run(tmp_path):
    def run(*scenario, ranks=3, flags=(), timeout=1.5, **variables):
        command = [*emulator(), sys.executable, JOBS / SCRIPT, ranks, *scenario]
        helpers = "/tests/emulator/python/:/bare_nccl.py"
        return check(tmp_path, command, f"--timeout={timeout}", *flags, WHYHANG_FRAMEWORK_PATHS=helpers, **variables)

    return run


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def blame(outcome):
    assert outcome.verdict == "hang", outcome
    return outcome.root["code"], outcome.root["culprit_ranks"], outcome.root["waiting_ranks"]


def test_opposite_launch_orders_are_not_put_down_to_the_network(run, tmp_path):
    for outcome in (run("opposite_orders", **SERIAL), analyze(tmp_path, "--timeout=1")):
        assert blame(outcome) == ("collective-order", [1], [0, 2])
        assert not outcome.root["proven"]


@pytest.mark.long
def test_a_transfer_can_be_launched_out_of_order_too(run):
    outcome = run("opposite_orders", "transfer", ranks=2, **SERIAL)
    assert (blame(outcome), outcome.root["tie"]) == (("collective-order", [0, 1], []), True)


def test_one_order_is_healthy_where_kernels_cannot_overlap(run):
    run("opposite_orders", "all_reduce", "alike", timeout=60, **SERIAL).assert_healthy()


@pytest.mark.long
def test_a_dead_link_under_two_communicators_is_no_wrong_order(run):
    outcome = run("opposite_orders", "all_reduce", "alike", **SERIAL, **DEAD_LINK)
    assert blame(outcome) == ("transport-stall", [], [0, 1, 2])


def test_a_kernel_that_fills_its_gpu_is_named(run):
    outcome = run("kernel_beside_a_call", flags=["--kernels"])
    assert (blame(outcome), outcome.root["kernel"]) == (("device-stall", [1], [0, 2]), "endless")
    assert marked(SCRIPT, "kernel") <= outcome.lines("culprit")


@pytest.mark.long
def test_such_a_kernel_on_every_rank_may_also_be_a_dead_link(run):
    outcome = run("kernel_beside_a_call", "all", flags=["--kernels"])
    assert (blame(outcome), outcome.root["tie"]) == (("device-stall", [0, 1, 2], []), True)
    assert "link" in outcome.text


@pytest.mark.long
def test_without_kernels_both_readings_are_given(run):
    outcome = run("kernel_beside_a_call")
    assert blame(outcome) == ("transport-stall", [], [0, 1, 2])
    assert "stuck kernel" in outcome.text and "--kernels" in outcome.root["help"]


@pytest.mark.parametrize(
    ("where", "variables"),
    [("after_event", {}), slow("legacy", {}), slow("apart", {"CUDA_DEVICE_MAX_CONNECTIONS": 1})],
)
def test_a_kernel_that_may_be_behind_a_dead_link_is_not_blamed(where, variables, run):
    outcome = run("kernel_beside_a_call", "odd", where, flags=["--kernels"], **DEAD_LINK, **variables)
    assert blame(outcome) == ("transport-stall", [], [0, 1, 2])


@pytest.mark.long
@pytest.mark.parametrize("flags", quick_and_long([(), ("--kernels",)]), ids=str)
@pytest.mark.parametrize("where", ["before", "after"])
def test_a_kernel_that_sticks_in_a_graph_is_not_put_down_to_the_network(where, flags, run):
    outcome = run("kernel_in_a_graph", where, flags=flags)
    assert (blame(outcome), outcome.root["hosts"]) == (("stall-unexplained", [], [0, 1, 2]), [])
    assert "a kernel in a CUDA graph may be stuck" in outcome.text


@pytest.mark.long
def test_a_stuck_graph_is_not_put_down_to_the_network(run):
    assert blame(run("stuck_in_a_graph")) == ("stall-unexplained", [], [0, 1, 2])


@pytest.mark.parametrize(("ranks", "then"), [(3, "synchronize"), slow(2, "synchronize"), slow(4, "all_reduce")])
def test_ranks_that_wait_for_a_signal_are_not_blamed(ranks, then, run):
    outcome = run("waits_for_a_signal", FOR_GOOD, then, ranks=ranks)
    assert blame(outcome) == ("rank-stuck", [1], [rank for rank in range(ranks) if rank != 1])
    assert (outcome.lines("culprit"), outcome.root["hosts"]) == (marked(SCRIPT, "idle"), [])


@pytest.mark.long
def test_a_late_signal_is_healthy(run):
    run("waits_for_a_signal", A_WHILE, timeout=60).assert_healthy()


@pytest.mark.parametrize(
    ("scenario", "ranks", "expected"),
    [
        ("spins_in_a_kernel", 3, ("stall-unexplained", [1], [0, 2])),
        slow("spins_in_a_kernel", 2, ("stall-unexplained", [], [0])),
        slow("skips_a_signal", 3, ("stall-unexplained", [], [0, 1, 2])),
        slow("one_stuck_kernel_among_idle_ranks", 3, ("device-stall", [1], [])),
    ],
)
def test_a_kernel_may_wait_for_a_peer_with_no_call_to_show_it(scenario, ranks, expected, run):
    outcome = run(scenario, ranks=ranks)
    assert blame(outcome) == expected
    assert "rank 1" in outcome.text


@pytest.mark.parametrize(
    ("function", "how", "variables"),
    [
        slow("ncclCommDestroy", "", {}),
        ("ncclCommAbort", "", {}),
        slow("ncclCommFinalize", "", {}),
        slow("ncclCommFinalize", "grouped", {}),
        slow("ncclCommFinalize", "", NON_BLOCKING),
    ],
)
def test_a_live_graph_holds_up_the_teardown(function, how, variables, run, tmp_path):
    for outcome in (run("live_graph", function, FOR_GOOD, how, **variables), analyze(tmp_path, "--timeout=1")):
        assert (blame(outcome), function in outcome.text) == (("rank-stuck", [1], []), True)
        assert outcome.lines("origin") == marked(SCRIPT, "capture") | marked(SCRIPT, "captured")


@pytest.mark.parametrize(
    "scenario",
    quick_and_long([("live_graph", "ncclCommDestroy", A_WHILE), ("late_for_teardown", A_WHILE)]),
    ids=lambda scenario: scenario[0],
)
def test_a_slow_teardown_is_left_to_finish(scenario, run):
    run(*scenario, timeout=60).assert_healthy()


def test_a_teardown_in_a_static_destructor_is_seen(tmp_path):
    program = [*emulator(), ROOT / "build/test_programs/teardown_at_exit"]
    check(tmp_path, program).assert_healthy()
    assert blame(check(tmp_path, [*program, "with a graph"], "--timeout=1")) == ("rank-stuck", [0], [])


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        slow(("late_for_teardown", FOR_GOOD), ("rank-stuck", [1], [0, 2])),
        slow(("teardown_behind_a_call",), ("rank-stuck", [1], [0, 2])),
        slow(("aborts_with_a_live_graph",), ("rank-stuck", [1], [0, 2])),
        slow(("early_teardown", "another"), ("collective-missing", [1], [0, 2])),
        slow(("early_teardown", "the same"), ("collective-missing", [1], [0, 2])),
        slow(("crossed_teardowns",), ("collective-order", [0, 1, 2], [])),
    ],
    ids=str,
)
def test_a_teardown_can_wait_for_peers(scenario, expected, run):
    assert blame(run(*scenario)) == expected


@pytest.mark.parametrize("function", quick_and_long(HOST_BARRIERS))
def test_the_rank_that_a_host_barrier_lacks_is_named(function, run):
    outcome = run("host_barrier", function, FOR_GOOD)
    assert (blame(outcome), function in outcome.text) == (("init-incomplete", [1], [0, 2]), True)
    assert outcome.lines("waiting") == marked(SCRIPT, "host barrier")


@pytest.mark.parametrize(
    ("scenario", "variables"),
    [
        (("late_for_init", FOR_GOOD), NON_BLOCKING),
        slow(("late_for_split", FOR_GOOD), NON_BLOCKING),
        slow(("host_barrier", "ncclCommSuspend", FOR_GOOD), NON_BLOCKING),
        slow(("host_barrier", "ncclCommWindowRegister", FOR_GOOD, "grouped"), {}),
    ],
    ids=str,
)
def test_so_is_the_one_that_a_call_lacks_which_has_returned(scenario, variables, run):
    assert blame(run(*scenario, **variables)) == ("init-incomplete", [1], [0, 2])


@pytest.mark.long
@pytest.mark.parametrize("function", HOST_BARRIERS)
def test_a_late_member_is_healthy(function, run):
    run("host_barrier", function, A_WHILE, timeout=60).assert_healthy()


@pytest.mark.long
def test_polling_between_other_calls_is_no_wait(run):
    run("works_while_a_creation_is_in_progress", timeout=2, **NON_BLOCKING).assert_healthy()


@pytest.mark.long
def test_a_host_barrier_that_all_have_reached_blames_nobody(run):
    outcome = run("suspends_behind_a_dead_link")
    assert outcome.verdict == "hang" and not any(finding["culprit_ranks"] for finding in outcome.alarms)
    assert "ncclCommSuspend" in str(outcome.alarms)


@pytest.mark.parametrize("noticed_by", quick_and_long(["poll", "call"]))
def test_invalid_usage_from_a_transport_is_reported_at_once(noticed_by, run):
    outcome = run("message_too_long", noticed_by, timeout=60)
    assert (outcome.root["code"], outcome.root["hosts"], outcome.root["proven"]) == ("transport-stall", [], True)
    assert "invalid usage on rank 1" in outcome.text and "NCCL_PROTO" in outcome.root["help"]


@pytest.mark.long
def test_the_echo_of_a_refused_call_is_no_such_error(run):
    run("gives_up_a_misused_communicator", timeout=60, **NON_BLOCKING).assert_healthy()


def test_nccls_symmetric_kernels_are_not_the_jobs(run):
    outcome = run("symmetric_kernels", flags=["--barriers"], timeout=60)
    outcome.assert_healthy()
    assert (outcome.report["findings"], sum(outcome.report["evidence"]["kernels"].values())) == ([], 0)


@pytest.mark.parametrize("function", ["cuptiSubscribe", "cuptiSubscribe_v2"])
def test_a_profiler_that_starts_later_gets_cupti(function, run):
    outcome = run("starts_a_profiler", function, flags=["--kernels"], timeout=60)
    assert (outcome.status, outcome.log.count("profiler has taken CUPTI")) == (0, 3), outcome
    assert "kernel tracking is off" in outcome.report["evidence"]["remarks"][0]


@pytest.mark.parametrize("how", ["clone", "child"])
def test_replays_of_a_copied_graph_are_counted(how, run):
    run("replays_a_copy", how, timeout=60).assert_healthy()
