"""torchtitan and Megatron-Core, each with two kinds of parallelism, over NCCL on the emulator."""

import os
import sys

import pytest
from harness import ROOT, check, execute, job

pytestmark = pytest.mark.stacks

UNUSED = "unused-parameter"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("TORCHDYNAMO_DISABLE", "HF_HUB_OFFLINE"):  # the emulator cannot run generated kernels
        monkeypatch.setenv(name, "1")


def four_ranks(framework, scenario):
    command = job(ROOT / f"tests/stacks/jobs/with_{framework}.py", scenario, ranks=4, backend="nccl")
    return [os.environ["WHYHANG_TEST_LARGE_MODELS_PYTHON"] if word == sys.executable else word for word in command]


@pytest.mark.parametrize(
    ("framework", "scenario"),
    [
        ("torchtitan", "healthy_with_tensors"),
        ("torchtitan", "healthy_with_stages"),
        ("megatron", "healthy_with_tensors"),
        ("megatron", "healthy_with_replicas"),
    ],
)
def test_a_healthy_run_is_clean_and_trains_the_same_weights(framework, scenario):
    def weights_in(log):
        return sorted(line for line in log.splitlines() if line.startswith("result "))

    plain = execute(*four_ranks(framework, scenario))
    recorded = check("traces", four_ranks(framework, scenario))
    recorded.assert_healthy()
    assert recorded.report["evidence"]["remarks"] == []
    assert len(weights_in(plain.stdout)) == 4
    assert weights_in(recorded.log) == weights_in(plain.stdout)


@pytest.mark.parametrize(
    ("framework", "scenario", "code", "words"),
    [
        ("torchtitan", "stops_early", "uneven-steps", "after 2 steps"),
        ("torchtitan", "skips_a_norm", UNUSED, "layers.1.ffn_norm"),
        ("torchtitan", "is_stuck_in_a_stage", "rank-stuck", "stage 1, forward of microbatch 0 of step 2"),
        ("megatron", "runs_more_microbatches", "collective-mismatch", "runs 6 microbatches where stage 0"),
        ("megatron", "skips_a_norm", UNUSED, "decoder.final_layernorm"),
        ("megatron", "is_stuck_in_a_stage", "rank-stuck", "stage 3, forward of microbatch 1 of step 2"),
    ],
)
def test_a_fault_gets_its_rank_and_its_cause(framework, scenario, code, words):
    root = check("traces", four_ranks(framework, scenario), "--timeout=20").root
    assert (root["code"], root["culprit_ranks"]) == (code, [3]), root
    assert words in " ".join([root["summary"], *root["details"]]), root
