"""Links, drivers and profilers that misbehave, which only the emulator can do on demand."""

import pytest
from harness import check, job, quick_and_long
from real_nccl import PROGRAMS, over


def run(script, scenario, folder, *flags, ranks=2, **switches):
    variables = {f"WHYHANG_EMULATOR_{name}": value for name, value in switches.items()}
    return check(folder, job(script, scenario, ranks=ranks, backend="nccl"), *flags, **variables)


def own_lines(outcome):
    return [line for line in outcome.log.splitlines() if line.startswith("whyhang: ")]


def test_a_dead_link_blames_no_rank_and_no_host(tmp_path):
    outcome = run("device_faults.py", "dead_link", tmp_path, "--timeout=3", ranks=4, DEAD_LINK=5)
    root = outcome.root
    assert (outcome.verdict, root["code"], root["culprit_ranks"], root["hosts"]) == ("hang", "transport-stall", [], [])
    assert root["waiting_ranks"] == [0, 1, 2, 3]
    assert "dist.all_reduce" in outcome.sources("waiting")


@pytest.mark.parametrize(("switch", "hosts"), [("SYSTEM_ERROR_RANK", 1), ("REMOTE_ERROR_RANK", 0)])
def test_only_an_error_of_its_own_points_at_a_host(switch, hosts, tmp_path):
    outcome = run("device_faults.py", "dead_link", tmp_path, DEAD_LINK=5, **{switch: 1})
    assert (outcome.root["code"], outcome.root["culprit_ranks"], len(outcome.root["hosts"])) == (
        "transport-stall",
        [],
        hosts,
    )
    assert "error on rank 1" in outcome.text


@pytest.mark.parametrize(
    "switch",
    quick_and_long([{"STREAM_WRITES": "unsupported"}, {"STREAM_WRITES": "lost"}, {"REFUSE_HOST_REGISTER": 1}]),
    ids=str,
)
def test_events_take_over_from_stream_writes(switch, tmp_path):
    outcome = run("device_faults.py", "stuck_kernel", tmp_path, "--timeout=3", "--progress=writes", **switch)
    assert (outcome.root["code"], outcome.root["culprit_ranks"], own_lines(outcome)) == ("device-stall", [1], [])


@pytest.mark.parametrize(
    "method",
    quick_and_long(["auto", "writes"]),
    ids=str,
)
def test_markers_go_off_at_the_first_error_and_the_job_goes_on(method, tmp_path):
    fault = {"DRIVER_EVENTS": "query"} if method == "auto" else {"STREAM_WRITE_LIMIT": 6}
    outcome = run("device_faults.py", "healthy", tmp_path, f"--progress={method}", **fault)
    assert (outcome.status, outcome.alarms, len(own_lines(outcome))) == (0, [], 2)
    assert "stream progress is off" in outcome.report["evidence"]["remarks"][0]


@pytest.mark.parametrize("flags", [[], ["--kernels"]], ids=str)
def test_by_default_no_stream_gets_a_write(flags, tmp_path):
    """One would fail here, and turn the markers off."""
    command = [*over("stand-in"), PROGRAMS / "nccl_scenarios", "init_rank"]
    check(tmp_path, command, *flags, WHYHANG_EMULATOR_STREAM_WRITE_LIMIT=1).assert_healthy()


def test_events_are_not_asked_after_a_reset_of_the_device(tmp_path):
    check(tmp_path, [*over("stand-in"), PROGRAMS / "nccl_faults", "resets_its_device"]).assert_healthy()


def test_a_gpu_is_not_blamed_while_its_driver_does_not_answer(tmp_path):
    command = [*over("stand-in"), PROGRAMS / "nccl_faults", "driver_does_not_answer"]
    root = check(tmp_path, command, "--timeout=2", WHYHANG_EMULATOR_DEAD_LINK=2).root
    assert (root["code"], root["culprit_ranks"]) == ("stall-unexplained", [])


def test_events_keep_up_with_a_burst_of_calls(tmp_path):
    command = [*over("stand-in"), PROGRAMS / "nccl_faults", "stuck_after_a_burst"]
    root = check(tmp_path, command, "--timeout=2", WHYHANG_EMULATOR_DEAD_LINK=3001).root
    assert (root["code"], root["waiting_ranks"]) == ("transport-stall", [0, 1, 2, 3])


def test_with_host_records_alone_a_stuck_device_is_not_guessed_at(tmp_path):
    root = run("device_faults.py", "stuck_kernel", tmp_path, "--progress=off", "--timeout=3").root
    assert (root["code"], root["culprit_ranks"]) == ("stall-unexplained", [])


@pytest.mark.parametrize(("state", "words"), [("held", "a profiler"), ("no-driver", "CUPTI failed")])
def test_without_cupti_each_rank_says_so_once(state, words, tmp_path):
    outcome = run("device_faults.py", "healthy", tmp_path, "--kernels", CUPTI=state)
    assert (outcome.status, [words in line for line in own_lines(outcome)]) == (0, [True, True])


def test_device_memory_is_never_touched_and_connecting_may_block(tmp_path):
    run(
        "device_faults.py", "healthy", tmp_path, "--kernels", GUARD_DEVICE_MEMORY=1, CONNECTING_BLOCKS=1
    ).assert_healthy()


def test_a_mismatch_that_completes_is_still_found(tmp_path):
    outcome = run("collective_faults.py", "other_reduction", tmp_path, ranks=3, MISMATCHES_COMPLETE=1)
    assert (outcome.verdict, outcome.root["code"], outcome.root["culprit_ranks"]) == (
        "hazard",
        "collective-mismatch",
        [2],
    )


def test_sends_that_fit_in_a_buffer_are_no_deadlock(tmp_path):
    command = [*over("stand-in"), PROGRAMS / "nccl_faults", "all_send_first_once_connected"]
    check(tmp_path, command, WHYHANG_EMULATOR_SMALL_SENDS_COMPLETE=1).assert_healthy()
