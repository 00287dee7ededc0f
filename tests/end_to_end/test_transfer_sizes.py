"""A send and its receive, and each pair of an all_to_all, must agree in size."""

import pytest
from harness import BACKENDS, SHIM, analyze, execute, job
from scenarios import assert_each

MISMATCH = "collective-mismatch"
SIZES = {
    "receives_too_much": (
        MISMATCH,
        [1, 2],
        "rank 1 sends float32[4] to rank 2, which expects float32[6]",
        "transfer 2",
    ),
    "receives_too_little": (MISMATCH, [1, 2], "which expects float32[2]", "dist.send(", "dist.recv("),
    "receives_another_float": (MISMATCH, [1, 2], "bfloat16[4]", "expects float16[4]"),
    "splits_agree": None,
    "expects_more_rows": (
        MISMATCH,
        [1, 2],
        "rank 2 sends float32[4] to rank 1, which expects float32[8]",
        "all_to_all",
    ),
}
GLOO_SIZES = {
    "receives_too_much_in_another_thread": (MISMATCH, [1, 2], "expects float32[6]"),
    "receives_the_bytes": None,
    "takes_different_sizes_from_any_rank": None,
    "uses_a_size_for_each_tag": None,
}


@pytest.mark.long
@pytest.mark.parametrize("backend", BACKENDS)
def test_the_first_unequal_pair_is_a_mismatch(backend, tmp_path):
    assert_each(tmp_path, "size_faults.py", SIZES | (GLOO_SIZES if backend == "gloo" else {}), backend)
    if backend == "gloo":
        assert analyze(tmp_path / "receives_too_much", "--allow", "collective-mismatch:size_faults.py").alarms == []


@pytest.mark.long
def test_an_unequal_pair_that_has_left_the_history_still_shows(tmp_path):
    for scenario, culprits in (("received_too_much_long_ago", [1, 2]), ("expected_more_rows_long_ago", [0, 1, 2])):
        execute(
            *job("size_faults.py", scenario, ranks=3),
            LD_PRELOAD=SHIM,
            WHYHANG_DIR=tmp_path / scenario,
            WHYHANG_HISTORY=64,
        )
        outcome = analyze(tmp_path / scenario)
        assert (outcome.verdict, outcome.root["code"], outcome.root["culprit_ranks"]) == ("hazard", MISMATCH, culprits)
        assert "older than the calls that are known" in outcome.text
