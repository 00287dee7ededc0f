"""Faults under NVIDIA's own NCCL, whose host code runs over the emulator, and the same under the stand-in."""

import socket
import sys
import time

import pytest
from harness import (
    JOBS,
    ROOT,
    WHYHANG,
    analyze,
    check,
    execute,
    outcome_of,
    quick_and_long,
    start,
    wait_until,
)
from ports import free_port
from real_nccl import PROGRAMS, VERSIONS, over

ALL = [0, 1, 2, 3]
# scenario: code and culprits
FAULTS = {
    "absent_from_init": ("init-incomplete", [2]),
    "absent_from_nonblocking_split": ("init-incomplete", [2]),
    "absent_from_a_nonblocking_collective": ("rank-stuck", [2]),
    "all_receive_first": ("p2p-deadlock", ALL),
    "sends_too_much": ("collective-mismatch", [2, 3]),
    "other_count_in_a_group": ("collective-mismatch", [2]),
    "is_killed": ("rank-died", [2]),
    "fails": ("rank-failed", [2]),
    "leaves_early": ("collective-missing", [2]),
}
MORE_FAULTS = {
    "absent_from_nonblocking_init": ("init-incomplete", [2]),
    "absent_from_split": ("init-incomplete", [2]),
    "absent_from_a_collective": ("rank-stuck", [2]),
    "absent_from_a_first_transfer": ("rank-stuck", [2]),
    "absent_from_a_later_transfer": ("rank-stuck", [2]),
    "all_send_first": ("p2p-deadlock", ALL),
}


def run(version, scenario, folder, *flags, **variables):
    return check(folder, [*over(version), PROGRAMS / "nccl_faults", scenario], *flags, **variables)


def cases():
    for version in [*VERSIONS, "stand-in"]:
        for scenario in {**FAULTS, **MORE_FAULTS}:
            is_quick = scenario in FAULTS and (version == "newer" or not scenario.startswith("absent"))
            yield pytest.param(scenario, version, marks=[] if is_quick else [pytest.mark.long])


@pytest.mark.parametrize(("scenario", "version"), list(cases()))
def test_the_verdict(scenario, version, tmp_path):
    outcome = run(version, scenario, tmp_path, "--timeout=2.5")
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == {**FAULTS, **MORE_FAULTS}[scenario], outcome


@pytest.mark.parametrize(
    "case",
    quick_and_long(
        [
            ("leaves_early", "older", {"BUSY_DEVICES": "0"}),
            ("leaves_early", "newer", {"BUSY_DEVICES": "013"}),
            ("fails", "newer", {"BUSY_DEVICES": "013"}),
            ("leaves_early", "stand-in", {"BUSY_DEVICES": "1", "LATE_HOSTS": "03"}),
            ("leaves_early", "stand-in", {"BUSY_DEVICES": "01"}),
            ("is_killed", "older", {"BUSY_DEVICES": "013"}),
        ],
        quick=4,
    ),
    ids=str,
)
def test_peers_that_lag_do_not_change_the_verdict(case, tmp_path):
    scenario, version, lagging = case
    outcome = run(version, scenario, tmp_path, "--timeout=10", **lagging)
    assert [(finding["code"], finding["culprit_ranks"]) for finding in outcome.alarms] == [FAULTS[scenario]], outcome


@pytest.mark.parametrize("version", quick_and_long(["stand-in", *VERSIONS]))
def test_peers_that_lag_are_no_fault(version, tmp_path):
    run(version, "all_finish_while_some_lag", tmp_path, BUSY_DEVICES="01", LATE_HOSTS="3").assert_healthy()


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    "scenario", ["all_send_first_once_connected", "groups_written_differently", "all_abort_and_start_again"]
)
def test_lookalikes_are_healthy(scenario, version, tmp_path):
    run(version, scenario, tmp_path).assert_healthy()


@pytest.mark.parametrize("version", [*VERSIONS, "stand-in"])
def test_a_split_that_one_rank_retries_fails_and_no_other_is_blamed(version, tmp_path):
    outcome = run(version, "retries_a_split", tmp_path)
    assert outcome.verdict == "failed"
    assert all(finding["culprit_ranks"] in ([], [2]) for finding in outcome.alarms), outcome


def test_pytorch_runs_over_it(tmp_path):
    job = [sys.executable, ROOT / "tests/support/launch.py", 3, JOBS / "collective_faults.py", "other_reduction"]
    outcome = check(tmp_path, [*over("newer"), *job], BACKEND="nccl")
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("collective-mismatch", [2])
    assert "dist.all_reduce" in outcome.sources("culprit")


def ask_ras(port, request):
    try:
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(request)
            return connection.makefile().read()
    except ConnectionError:
        return ""


@pytest.mark.parametrize("version", VERSIONS)
def test_its_own_ras_reports_name_the_absent_rank(version, tmp_path):
    port, text, json = free_port(), b"verbose status\n", b"set format json\nverbose status\n"
    command = [*over(version), PROGRAMS / "nccl_faults", "absent_from_a_collective"]
    job = start(*command, NCCL_RAS_ENABLE=1, NCCL_RAS_ADDR=f"127.0.0.1:{port}")
    try:
        wait_until(lambda: "3 ranks have launched up to operation 2" in ask_ras(port, text))
        for name, request in (("text", text), ("json", json)):
            first = ask_ras(port, request)
            time.sleep(1.1)  # a report's time is in whole seconds
            (tmp_path / name).write_text(first + ask_ras(port, request))
        attached = outcome_of(execute(WHYHANG, "attach", "--format=json", "--timeout=1", job.pid))
    finally:
        job.kill()
        job.communicate()
    for root in (analyze(tmp_path / "text").root, analyze(tmp_path / "json").root, attached.root):
        assert (root["code"], root["culprit_ranks"], root["waiting_ranks"]) == ("rank-stuck", [2], [0, 1, 3])
