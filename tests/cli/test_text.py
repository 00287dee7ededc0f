"""The layout and the advice of `--format text`."""

import json

import pytest
from dumps import recorders, save
from harness import ROOT, analyze, execute
from reports import assert_reads_well, mismatch, report

pytestmark = pytest.mark.quick


def test_a_wide_pipeline_folds_its_transfers_and_names_the_call_that_is_missed(tmp_path):
    culprit = execute(ROOT / "build/bench/make_traces", tmp_path, 256, "stuck").stdout.strip()
    text = report("text", tmp_path).stdout
    assert_reads_well(text)
    assert f"rank {culprit} has made no call" in text.splitlines()[0]
    assert "waited 600 s in all_gather" in text.splitlines()[1]
    (transfers,) = [place for place in analyze(tmp_path).root["locations"] if "recv" in place["label"]]
    assert (transfers["label"], len(transfers["ranks"])) == ("recv from various ranks", 15 * 8)


def test_a_long_path_is_given_once_below_the_help(tmp_path):
    script = "/" + "deep/" * 20 + "train.py"
    text = report("text", mismatch(tmp_path, script)).stdout
    assert_reads_well(text)
    assert ("  train.py:23  broadcast\n" in text, f"\n  file: {script}\n" in text) == (True, True), text


def test_locations_that_would_push_the_help_down_come_after_it(tmp_path):
    ranks = recorders(9)
    for rank in ranks:
        rank.call("broadcast" if rank.rank == 8 else "all_reduce", done=False, line=100 + rank.rank)
    text = report("text", save(ranks, tmp_path)).stdout
    assert_reads_well(text)
    assert (
        text.index("train.py:108") < text.index("help: ") < text.index("also: rank 7 at /job/train.py:107: waiting in")
    )
    assert len(json.loads(report("json", tmp_path).stdout)["findings"][0]["locations"]) == 9


def test_a_call_that_lacks_the_other_half_of_a_transfer_names_that_half(tmp_path):
    ranks = recorders(2)
    ranks[0].call("recv 0<-1", done=False)
    assert analyze(save(ranks, tmp_path)).root["summary"].startswith("rank 1 never reached the send for a recv that")


def test_ranks_that_all_receive_are_told_to_send_first(tmp_path):
    ranks = recorders(2)
    for rank in ranks:
        rank.call(f"recv {rank.rank}<-{1 - rank.rank}", done=False)
    assert analyze(save(ranks, tmp_path)).root["help"].startswith("let one of these ranks send first")
