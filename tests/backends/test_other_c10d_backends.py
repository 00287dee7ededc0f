"""A backend of torch.distributed that whyhang has never seen."""

from importlib.metadata import version

import pytest
from scenarios import assert_each


@pytest.mark.skipif(int(version("torch").split(".")[1]) < 15, reason="PyTorch has no hook for other backends")
def test_its_collectives_are_matched(tmp_path):
    cases = {
        "is_healthy": None,
        "makes_another_call": ("collective-mismatch", [2], "broadcast(float32[4], root rank 0)", "(over_a_store)"),
        "sticks": ("rank-stuck", [2], "queue.Queue().get()"),
    }
    assert_each(tmp_path, "other_backend.py", cases)
