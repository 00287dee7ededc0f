"""Verdicts on jobs that were started without whyhang."""

import pytest
from harness import JOBS, analyze, marked, watch_each
from scenarios import assert_each

SCRIPT, LAST = "unprepared.py", [2]
ON_ANY_BACKEND = {
    "makes_another_call": ("collective-mismatch", LAST, "broadcast"),
    "takes_groups_in_another_order": ("collective-order", LAST),
    "sticks": ("rank-stuck", LAST, "on a queue", "queue.Queue().get("),
}
OF_DDP = {
    "leaves_out_a_head": ("unused-parameter", LAST, "heads.aux.weight", "at step 3"),
    "skips_a_backward": ("backward-skipped", LAST),
    "runs_short": ("uneven-steps", LAST, "after 4 steps"),
}
COMMONEST = ["makes_another_call", "sticks", "leaves_out_a_head", "skips_a_backward"]
RARE = {
    "names_itself_the_root": ("collective-mismatch", LAST, "root"),
    "names_a_rank_that_is_no_root": ("collective-mismatch", LAST, "root"),
    "all_send_first": ("p2p-deadlock", [0, 1, 2], "send to rank 1"),
    "spins": ("rank-stuck", LAST, "spinning", "re.match("),
    "loses_the_gil": ("rank-stuck", LAST, "on the GIL", "PyDLL"),
    "raises_behind_finally": ("rank-failed", LAST, "ValueError", 'int("seven")'),
    "retries_a_wait": ("rank-stuck", LAST, "on a queue"),
    "stops": ("rank-stopped", LAST, "kill -CONT"),
}


def test_a_hang_gets_its_verdict_and_what_is_saved_gives_the_same(tmp_path):
    outcomes = assert_each(tmp_path, SCRIPT, {name: (ON_ANY_BACKEND | OF_DDP)[name] for name in COMMONEST}, attach=True)
    assert outcomes["makes_another_call"].lines("branch") == marked(SCRIPT, "branch")
    for name, outcome in outcomes.items():
        saved = analyze(tmp_path / name).root
        assert (saved["code"], saved["locations"]) == (outcome.root["code"], outcome.root["locations"])
    assert not any(b"swordfish" in file.read_bytes() for file in (tmp_path / "sticks").iterdir())


@pytest.mark.long
def test_rarer_hangs_get_their_verdicts(tmp_path):
    assert_each(tmp_path, SCRIPT, ON_ANY_BACKEND | OF_DDP | RARE, attach=True)


@pytest.mark.long
def test_the_verdicts_are_the_same_over_nccl(tmp_path):
    cases = ON_ANY_BACKEND | {"leaves": ("rank-died", LAST, "gone"), "skips_a_backward": OF_DDP["skips_a_backward"]}
    assert_each(tmp_path, SCRIPT, cases, "nccl", attach=True)


@pytest.mark.long
def test_the_verdicts_need_no_flight_recorder(tmp_path):
    cases = ON_ANY_BACKEND | OF_DDP | {"all_send_first": RARE["all_send_first"]}
    assert_each(tmp_path, SCRIPT, cases, attach=True, TORCH_FR_BUFFER_SIZE=0)


@pytest.mark.long
def test_ranks_that_wait_in_an_unknown_group_are_not_blamed(tmp_path):
    [outcome] = watch_each(
        tmp_path, JOBS / SCRIPT, {"awaits_a_group_of_its_own": "stall-unexplained"}, attach=True
    ).values()
    assert (outcome.root["culprit_ranks"], outcome.root["waiting_ranks"]) == (LAST, [0, 1])
