"""What real PyTorch leaves behind when whyhang was not there."""

import sys

import pytest
from harness import JOBS, analyze, execute, job, marked, prefix_for, torchrun

SCENARIOS = [
    "healthy",
    "absent",
    "other_order",
    "monitored",
    "checked_mismatch",
    "unused",
    "ready_twice",
    "other_model",
]


def leave_evidence(folder, scenarios, backend, entries=2000):
    command = [*prefix_for(backend), sys.executable, JOBS / "without_whyhang.py", folder, *scenarios]
    result = execute(*command, TORCH_FR_BUFFER_SIZE=entries)
    assert result.returncode == 0, result.stderr
    return folder


@pytest.fixture(scope="module")
def left(tmp_path_factory):
    return leave_evidence(tmp_path_factory.mktemp("left"), SCENARIOS, "gloo")


@pytest.mark.parametrize("form", ["pickle", "json", "."])
def test_dumps(left, form):
    assert analyze(left / "healthy" / form).alarms == []
    for scenario in ("absent", "other_order"):
        root = analyze(left / scenario / form).root
        assert (root["culprit_ranks"], root["waiting_ranks"]) == ([2], [0, 1])


def test_pickles_give_the_line(left):
    assert analyze(left / "absent" / "pickle").lines("waiting") == marked("without_whyhang.py", "waiting")


@pytest.mark.parametrize(
    ("scenario", "code", "culprits", "parameters"),
    [
        ("monitored", "rank-stuck", [2], set()),
        ("checked_mismatch", "collective-mismatch", [2], set()),
        ("unused", "unused-parameter", [0, 1, 2], {"head.weight", "head.bias"}),
        ("ready_twice", "parameter-ready-twice", [0, 1, 2], None),
        ("other_model", "model-mismatch", [2], set()),
    ],
)
def test_logs(left, scenario, code, culprits, parameters):
    root = analyze(left / scenario / "logs").root
    assert (root["code"], root["culprit_ranks"]) == (code, culprits)
    assert set(root["parameters"]) == parameters or (parameters is None and root["parameters"])


@pytest.mark.long
def test_dumps_of_a_job_that_runs_are_no_stall_until_a_rank_gets_stuck(tmp_path):
    result = execute(*job("dumps_on_request.py", tmp_path, 20, 0.03, ranks=3), TORCH_FR_BUFFER_SIZE=2000)
    assert result.returncode == 0, result.stderr
    assert [analyze(tmp_path / f"running-{number}").status for number in range(20)] == [3] * 20
    root = analyze(tmp_path / "stuck").root
    assert (root["code"], root["culprit_ranks"], root["waiting_ranks"]) == ("rank-stuck", [2], [0, 1])


@pytest.mark.long
def test_torchruns_log_of_restarts_gives_the_last_attempts_fault(tmp_path):
    command = torchrun(JOBS / "fails_in_each_attempt.py", tmp_path / "store", ranks=3)
    command.insert(command.index("--nproc-per-node=3"), "--max-restarts=2")
    (tmp_path / "job.log").write_text(execute(*command).stderr)
    root = analyze(tmp_path / "job.log").root
    assert (root["summary"], root["culprit_ranks"]) == ("rank 0 raised ValueError: igloo.jpg in attempt 2", [0])


@pytest.mark.long
def test_dumps_of_nccl_on_the_emulator(tmp_path):
    healthy, hung = ["healthy", "uneven"], ["absent", "other_order", "ring", "long_ring"]
    leave_evidence(tmp_path, healthy + hung, "nccl", entries=50)
    for scenario in healthy:
        assert analyze(tmp_path / scenario / "pickle").alarms == []
    for scenario in hung:
        assert analyze(tmp_path / scenario / "pickle").root["culprit_ranks"] == [2]
