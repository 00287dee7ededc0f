"""What real PyTorch leaves behind when whyhang was not there."""

import sys

import pytest
from harness import JOBS, analyze, execute, marked, prefix_for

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


def leave_evidence(folder, scenarios, backend):
    command = [*prefix_for(backend), sys.executable, JOBS / "without_whyhang.py", folder, *scenarios]
    result = execute(*command, TORCH_FR_BUFFER_SIZE=2000)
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
def test_dumps_of_nccl_on_the_emulator(tmp_path):
    leave_evidence(tmp_path, ["healthy", "absent", "other_order", "ring"], "nccl")
    assert analyze(tmp_path / "healthy" / "pickle").alarms == []
    for scenario in ("absent", "other_order", "ring"):
        assert analyze(tmp_path / scenario / "pickle").root["culprit_ranks"] == [2]
