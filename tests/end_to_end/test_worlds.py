"""Which processes are one job, and which rank each is."""

import shlex
import sys

import pytest
from harness import JOBS, analyze, check, quick_and_long, torchrun
from ports import free_port
from scenarios import assert_each

WORLDS = {
    "all_work_alone_before_and_after": None,
    "only_one_works_alone_first": ("collective-mismatch", [2], "float32[3]"),
    "sticks_while_it_works_alone": ("init-incomplete", [2], "time.sleep(600)"),
    "go_on_apart": None,
    "stick_after_going_on_apart": ("rank-stuck", [2], "rank 2 is rank 1 in its own"),
    "never_joins_the_second_world": ("init-incomplete", [1], "time.sleep(600)"),
    "send_weights": None,
    "sticks_before_the_weights": ("rank-stuck", [0]),
    "sticks_outside_the_second_group": ("rank-stuck", [1]),
    "feed_an_engine": None,
    "engine_sticks": ("rank-stuck", [2]),
    "two_jobs_under_one_parent": None,
    "nodes_differ_in_their_environment": ("collective-mismatch", [1], "float32[3]"),
    "tolerates_a_failing_child": None,
}


@pytest.mark.long
def test_a_job_is_the_processes_that_met(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("WHYHANG_INVOCATION", "one command")
    outcomes = assert_each(tmp_path, "world_faults.py", WORLDS)
    assert outcomes["two_jobs_under_one_parent"].report["evidence"]["ranks_recorded"] == 4
    assert outcomes["tolerates_a_failing_child"].report["evidence"]["ranks_recorded"] == 3


def check_without_launcher(scenario, folder):
    ranks = " ".join(f"RANK={rank} {sys.executable} {JOBS / 'world_faults.py'} {scenario} &" for rank in range(3))
    address = dict(MASTER_ADDR="127.0.0.1", MASTER_PORT=free_port(), WORLD_SIZE=3)
    return check(folder / "traces", ["bash", "-c", f"{ranks} wait"], "--timeout=30", TMPDIR=folder, **address)


@pytest.mark.long
def test_another_process_may_take_a_place_in_a_later_world(tmp_path):
    check_without_launcher("serve_one_client_after_another", tmp_path).assert_healthy()


@pytest.mark.long
def test_a_second_attempt_to_join_is_at_the_same_world(tmp_path):
    outcome = check_without_launcher("mismatches_after_a_second_attempt_to_join", tmp_path)
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("collective-mismatch", [2])


@pytest.mark.long
def test_the_restart_of_one_job_does_not_excuse_another(tmp_path):
    commands = []
    for restarts in (0, 1):
        (folder := tmp_path / str(restarts)).mkdir()
        command = torchrun(f"--max-restarts={restarts}", JOBS / "restarts.py", folder, "finishes")
        commands.append(shlex.join(map(str, command)))
    outcome = check(tmp_path / "traces", ["bash", "-c", "; ".join(commands)], "--timeout=30")
    assert (outcome.verdict, [alarm["severity"] for alarm in outcome.alarms]) == ("failed", ["error", "warning"])


@pytest.mark.parametrize("scenario", quick_and_long(["regroup", "regroup_slowly"]))
def test_ranks_that_regroup_after_a_death_are_left_to_finish(scenario, tmp_path):
    outcome = check_without_launcher(scenario, tmp_path)
    assert (outcome.verdict, outcome.root["severity"], outcome.root["culprit_ranks"]) == ("hazard", "warning", [1])


@pytest.mark.long
@pytest.mark.parametrize("preparation", ["pass", "1 / 0"])
def test_a_script_that_only_imports_pytorch_is_not_taken_for_the_rank(preparation, tmp_path):
    prepare = f"[ $RANK = 0 ] && {sys.executable} -c 'import torch, time; time.sleep(3); {preparation}'"
    train = f"{sys.executable} {JOBS / 'collective_faults.py'}"
    command = torchrun("--no-python", "bash", "-c", f"{prepare}; sleep 1; {train}")
    check(tmp_path, command).assert_healthy()
    analyze(tmp_path).assert_healthy()


def test_a_job_that_finishes_after_a_restart_has_not_failed(tmp_path):
    outcome = check(tmp_path, torchrun("--max-restarts=1", JOBS / "restarts.py", tmp_path, "finishes"))
    assert (outcome.verdict, outcome.root["severity"], outcome.root["culprit_ranks"]) == ("hazard", "warning", [1])
    assert outcome.report["evidence"]["ranks_recorded"] == 2
    assert "FINISHED" in outcome.log
