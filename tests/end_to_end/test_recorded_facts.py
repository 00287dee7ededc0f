"""A verdict depends on what was recorded, and not on the script's text, date or names."""

import os
import re

import pytest
from harness import JOBS, analyze, watch_each

SCENARIOS = {
    "stops_early": "uneven-steps",
    "stops_early_and_evaluates_with_gradients": "uneven-steps",
    "saves_alone_after_an_epoch": "collective-mismatch",
    "runs_short_before_a_guarded_call": "uneven-steps",
}


def gist(outcome):
    root = outcome.root
    return root["code"], root["culprit_ranks"], root["summary"], [place["line"] for place in root["locations"]]


def run(folder, rename):
    folder.mkdir()
    script = folder / "loop_faults.py"
    script.write_text(rename((JOBS / script.name).read_text()))
    os.utime(script, (0, 0))
    (folder / "ranks.py").symlink_to(JOBS / "ranks.py")
    outcomes = watch_each(folder, script, SCENARIOS)
    assert {name: outcome.root["code"] for name, outcome in outcomes.items()} == SCENARIOS
    return {name: gist(outcome) for name, outcome in outcomes.items()}


@pytest.mark.long
def test_the_verdict_outlasts_the_script_and_its_names(tmp_path):
    original = run(tmp_path / "original", lambda text: text)
    swaps = {"rank": "me", "world": "lora_rank", "odd": "is_main"}
    assert (
        run(tmp_path / "renamed", lambda text: re.sub(r"\w+", lambda word: swaps.get(word[0], word[0]), text))
        == original
    )
    (tmp_path / "original" / "loop_faults.py").unlink()
    assert {name: gist(analyze(tmp_path / "original" / name)) for name in SCENARIOS} == original
