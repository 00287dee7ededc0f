"""PyTorch's own distributed tests end alike with and without the library."""

import importlib.util
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from harness import ENVIRONMENT, SHIM, analyze

SUITE = Path(__file__).parent / "jobs/pytorch_suite.py"
LONGEST_SUITE_S = 1800


def outcomes_in(folder, **variables):
    folder.mkdir()
    with open(folder / "log", "w") as log:
        subprocess.run(
            [sys.executable, SUITE, folder],
            env={**os.environ, **ENVIRONMENT, "CUDA_VISIBLE_DEVICES": "", **variables},
            cwd=folder,
            stdout=log,
            stderr=log,
            timeout=LONGEST_SUITE_S,
            check=True,
        )
    outcomes = json.loads((folder / "outcomes.json").read_text())
    print(f"\n{folder}: {dict(sorted(Counter(outcomes.values()).items()))}")
    return outcomes


@pytest.mark.long
def test_each_case_ends_alike(tmp_path):
    if importlib.util.find_spec("expecttest") is None:
        pytest.skip("PyTorch's tests need expecttest; run scripts/test-matrix --pytorch-suite")
    plain = outcomes_in(tmp_path / "plain")
    assert outcomes_in(tmp_path / "recorded", LD_PRELOAD=str(SHIM)) == plain
    passed = [name for name, outcome in plain.items() if outcome == "passed"]
    assert len(passed) > 50
    alarming = [name for name in passed if analyze(tmp_path / "recorded" / name).verdict != "healthy"]
    assert alarming == ["test_barrier_timeout_full_group"]  # one rank calls a barrier alone, on purpose
