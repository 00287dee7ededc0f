"""cuDNN, Triton and the driver's own waits, none of which the emulator has."""

import re

import pytest
from harness import check, execute, job

pytestmark = pytest.mark.gpu


def habit(scenario, ranks=2):
    return job("gpu_habits.py", scenario, ranks=ranks, backend="gpu")


def digests(log):
    return re.findall(r"digest (\w{64})", log)


@pytest.mark.parametrize("flags", [[], ["--barriers"]], ids=str)
@pytest.mark.parametrize("scenario", ["trains", "trains_compiled"])
def test_training_is_bit_identical(scenario, flags, tmp_path):
    outcome = check(tmp_path, habit(scenario), *flags)
    assert (outcome.verdict, outcome.alarms, len(digests(outcome.log))) == ("healthy", [], 2), outcome
    assert digests(outcome.log) == digests(execute(*habit(scenario)).stdout)


@pytest.mark.parametrize(
    "setting",
    [
        "TORCH_NCCL_USE_COMM_NONBLOCKING=1",
        "TORCH_NCCL_BLOCKING_WAIT=1",
        "CUDA_LAUNCH_BLOCKING=1",
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
    ],
)
def test_other_modes_of_pytorch_raise_nothing(setting, tmp_path):
    check(tmp_path, ["env", setting, *habit("trains")]).assert_healthy()


@pytest.mark.parametrize("scenario", ["fills_the_launch_queue", "loads_a_kernel", "frees_memory"])
def test_a_host_that_the_driver_holds_behind_a_collective_is_not_blamed(scenario, tmp_path):
    root = check(tmp_path, habit(scenario, ranks=3), "--timeout=6").root
    assert (root["code"], root["culprit_ranks"]) == ("collective-order", [2]), root


def test_a_full_queue_of_collectives_waits_for_the_absent_rank(tmp_path):
    root = check(tmp_path, habit("sleeps_while_the_others_fill_the_queue", ranks=3), "--timeout=6").root
    assert (root["code"], root["culprit_ranks"], root["waiting_ranks"]) == ("rank-stuck", [2], [0, 1]), root


def test_an_assertion_on_the_device_fails_its_rank(tmp_path):
    root = check(tmp_path, habit("trips_an_assertion", ranks=3), "--timeout=6").root
    assert (root["code"] in ("rank-failed", "rank-died"), root["culprit_ranks"]) == (True, [2]), root
