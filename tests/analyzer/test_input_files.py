"""Files as users bring them, and the limits on them."""

import gzip
import io
import os
import pickle
import random
import shutil
import subprocess
import tarfile
import zipfile

import pytest
from dumps import save, with_absent
from harness import ROOT, WHYHANG, analyze, execute, outcome_of

pytestmark = pytest.mark.quick


def refusal(path):
    result = execute(WHYHANG, "analyze", path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    return result.stderr


@pytest.mark.parametrize(
    "name",
    ["_dump_{}", "trace_rank_node07_{}", "trace_rank_10.0.0.7_{}", "rank{0}_node{0}1.pkl", "{}-20261225.bin",
     "node-1/rank_{}/trace.pkl", "job-81234/{}/trace", "trace_{} (1)"],
)  # fmt: skip
def test_the_rank_is_found_in_the_path(name, tmp_path):
    assert analyze(save(with_absent(2), tmp_path, name)).root["culprit_ranks"] == [2]


def test_a_dump_without_a_rank_in_its_name_says_so(tmp_path):
    assert "rename it" in refusal(save(with_absent(2)[:1], tmp_path, "trace") / "trace")


@pytest.mark.parametrize("packing", ["tar", "gztar", "bztar", "xztar", "zip"])
def test_archives_give_the_same_verdict_from_a_file_and_from_a_pipe(packing, tmp_path):
    folder = save(with_absent(2), tmp_path / "dumps")
    archive = shutil.make_archive(tmp_path / "all", packing, folder)
    assert analyze(archive).report["findings"] == analyze(folder).report["findings"]
    piped = execute("sh", "-c", 'cat "$1" | "$0" analyze --format=json -', WHYHANG, archive)
    assert outcome_of(piped).root["culprit_ranks"] == [2]


def test_compressed_dumps_in_an_archive_in_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "inner.zip", "w") as inner:
        for rank in with_absent(1):
            inner.writestr(f"trace_{rank.rank}.gz", gzip.compress(rank.pickled()))
    with tarfile.open(tmp_path / "outer", "w:gz") as outer:
        outer.add(tmp_path / "inner.zip")
    assert analyze(tmp_path / "outer").root["culprit_ranks"] == [1]


def test_traces_are_read_from_an_archive_and_leave_nothing_behind(tmp_path):
    result = execute(WHYHANG, "analyze", "--format=json", ROOT / "tests/trace/fixtures/v2-ddp.tar.xz", TMPDIR=tmp_path)
    assert outcome_of(result).root["parameters"]
    assert list(tmp_path.iterdir()) == []


def test_a_damaged_trace_is_skipped_beside_whole_ones(tmp_path):
    shutil.unpack_archive(ROOT / "tests/trace/fixtures/v2-ddp.tar.xz", tmp_path)
    (tmp_path / "cut.whyhang").write_bytes(b"WHYHANG\n")
    outcome = analyze(tmp_path)
    assert outcome.status == 1
    assert "is truncated" in outcome.report["evidence"]["skipped"][0]["reason"]


def test_unrelated_files_are_listed_and_change_nothing(tmp_path):
    clean = analyze(save(with_absent(2), tmp_path))
    shutil.copy(tmp_path / "trace_rank_1", tmp_path / "copy_of_rank_1")
    (tmp_path / "config_0.json").write_text('{"version": "2.1", "entries": [1]}')
    (tmp_path / "data_1.pkl").write_bytes(pickle.dumps(list(range(100_000))))
    (tmp_path / "core.2").write_bytes(random.Random(0).randbytes(10_000))
    with zipfile.ZipFile(tmp_path / "step_3.pt", "w") as checkpoint:
        checkpoint.writestr("archive/data.pkl", b"")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "circle").symlink_to(tmp_path)
    (tmp_path / "nowhere").symlink_to("gone")
    outcome = analyze(tmp_path)
    assert outcome.report["findings"] == clean.report["findings"]
    assert len(outcome.report["evidence"]["skipped"]) == 7
    assert "step_3.pt is a checkpoint" in execute(WHYHANG, "analyze", tmp_path).stdout


def test_what_precedes_the_damage_in_an_archive_counts(tmp_path):
    archive = tmp_path / "all.tar"
    with tarfile.open(archive, "w") as tar:
        tar.add(save(with_absent(0, steps=500), tmp_path / "dumps"), "dumps")
    archive.write_bytes(archive.read_bytes()[:-30_000])
    outcome = analyze(archive)
    assert outcome.root["culprit_ranks"] == [0]
    assert "cannot be unpacked to its end" in outcome.report["evidence"]["skipped"][0]["reason"]


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_pickle_that_would_call_code_is_refused(protocol, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "trace_0").write_bytes(pickle.dumps({"version": "2.10", "pg_config": MakesFolder()}, protocol))
    assert "would import or call code" in refusal(tmp_path)
    assert not (tmp_path / "made").exists()


def packed(data, times):
    for _ in range(times):
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr("inner", data)
        data = buffer.getvalue()
    return data


LIMITS = {
    "nests deeper than 64": lambda: b"\x80\x02" + b"](" * 100,
    "nests deeper than 64 levels": lambda: b'{"pg_config": ' + b"[" * 100_000,
    "packed more than 4 times": lambda: packed(b"text", 5),
    "more than 500 times its size": lambda: gzip.compress(b"\x80\x02pg_config") + gzip.compress(b"N" * 2**22) * 200,
    "is damaged near byte": lambda: b"\x80\x02Nr\xff\xff\xff\x7f.",
    "passes 1048576": lambda: pickle.dumps({"version": "2.1", "pg_config": {"0": {"ranks": "[99999999]"}}}),
    "version 1.5": lambda: pickle.dumps({"version": "1.5", "pg_config": {}}),
}


@pytest.mark.parametrize("message", LIMITS)
def test_past_a_limit_there_is_a_refusal(message, tmp_path):
    (tmp_path / "trace_0").write_bytes(LIMITS[message]())
    assert message in refusal(tmp_path)


def test_a_pickle_that_names_one_list_over_and_over_does_not_expand(tmp_path):
    ranks = with_absent(2)
    bomb = [0]
    for _ in range(40):
        bomb = [bomb, bomb]
    ranks[0].entries[0].update(frames=[bomb] * 10_000, input_sizes=bomb)
    assert analyze(save(ranks, tmp_path)).status == 1


def test_damage_anywhere_gives_a_verdict_or_a_message_and_never_a_crash(tmp_path):
    chance = random.Random(1)
    ranks = with_absent(2, steps=3)
    for trial in range(60):
        for rank in ranks:
            data = bytearray(rank.as_json() if trial % 4 == 0 else rank.pickled())
            data[chance.randrange(len(data))] = chance.randrange(256)
            (tmp_path / f"trace_{rank.rank}").write_bytes(data)
        assert subprocess.run([WHYHANG, "analyze", tmp_path], capture_output=True).returncode in (1, 2, 3)


@pytest.mark.parametrize("is_packed", [False, True])
def test_the_kernels_saved_beside_traces_are_not_listed_as_skipped(is_packed, tmp_path):
    shutil.unpack_archive(ROOT / "tests/trace/fixtures/v2-ddp.tar.xz", folder := tmp_path / "traces")
    (folder / "code").mkdir()
    for name in ("code/123.cubin", "code/notes.txt"):
        (folder / name).write_bytes(b"\x7fELF\x02\x01")
    outcome = analyze(shutil.make_archive(tmp_path / "all", "tar", folder) if is_packed else folder)
    assert [file["file"].rpartition("/")[2] for file in outcome.report["evidence"]["skipped"]] == ["notes.txt"]


def test_timeouts_that_name_no_call_show_who_waits_and_blame_nobody(tmp_path):
    """As PyTorch 2.16 prints them. Rank 2 is at place 1 of a subgroup."""
    start = "[E1225 12:19:42.231079052 WorkNCCL.cpp:379] [TC]"
    lines = [
        f"[rank2]:{start}[rank=1][name=1] Operation timed out after 3974 ms",
        f"{start}[rank=0][name=0] Operation timed out after 8966 ms",
    ]
    for line, rank in zip(lines, (2, 0)):
        (tmp_path / "log").write_text(line)
        root = analyze(tmp_path).root
        assert (root["code"], root["culprit_ranks"], root["waiting_ranks"]) == ("stall-unexplained", [], [rank])
    lines += ["[rank1]: Traceback (most recent call last):", "[rank1]: KeyError: 3"]
    (tmp_path / "log").write_text("\n".join(lines))
    root = analyze(tmp_path).root
    assert (root["culprit_ranks"], root["waiting_ranks"]) == ([1], [0, 2])
