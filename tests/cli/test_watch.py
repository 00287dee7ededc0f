"""`whyhang watch`."""

import re

from harness import ROOT, SHIM, WHYHANG, emulator, execute, finish, start
from reports import Terminal, ddp_hang


def cells(line):
    return re.split(r"  +", line.strip())


def test_equal_ranks_are_folded_and_the_culprit_is_first(tmp_path):
    result = execute(WHYHANG, "watch", ddp_hang(tmp_path))
    heading, culprit, others, _, verdict, _ = result.stdout.splitlines()
    assert result.returncode == 1
    assert cells(heading) == ["RANKS", "STEP", "STATE", "WAITED", "FOR", "CALL", "LINE"]
    assert cells(culprit)[:2] + cells(culprit)[-2:] == ["1", "2", "barrier", "broken.py:53"]
    assert cells(others)[:2] + cells(others)[-3:] == ["0, 2", "2", "1", "all_reduce of bucket 0", "broken.py:51"]
    assert verdict.startswith("error[output-not-in-loss]: rank 1 ")


def test_it_follows_a_job_from_before_its_start_to_its_end(tmp_path):
    program = [*emulator(), ROOT / "build/test_programs/idle_device_broken"]
    watch = start(WHYHANG, "watch", tmp_path, "--timeout=1")
    terminal = Terminal("watch", tmp_path, "--timeout=1")
    job = None
    try:
        assert watch.stdout.readline() == f"no traces in {tmp_path} yet\n"
        job = start(
            *program[:-1], "timeout", "-s", "TERM", "60", "env", f"LD_PRELOAD={SHIM}", program[-1], WHYHANG_DIR=tmp_path
        )
        lines = []
        while not lines or not lines[-1].startswith("error[idle-device]"):
            lines.append(watch.stdout.readline())
            assert lines[-1], lines
        rows = {cells(line)[0]: cells(line) for line in lines}
        assert (rows["0-2"][2], rows["0-2"][4:6]) == ("GPU waiting", ["3", "all_reduce"])
        assert "idle-device" in execute(WHYHANG, "watch", "--once", "--timeout=1", tmp_path).stdout
        job.terminate()
        assert "killed or crashed" in finish(watch).stdout
    finally:
        for process in filter(None, (job, watch)):
            process.terminate()
            process.wait()
        screen = terminal.read_all()
    frames = re.split(r"\x1b\[(\d+)A\r\x1b\[J", screen)
    assert len(frames) > 2
    assert [int(lines_up) for lines_up in frames[1::2]] == [frame.count("\n") for frame in frames[:-1:2]]
    assert max(len(line) for line in re.sub(r"\x1b\[[\d;]*\w|\r", "", screen).splitlines()) < 80


def test_a_missing_folder_is_an_error_and_an_empty_one_is_no_evidence(tmp_path):
    result = execute(WHYHANG, "watch", tmp_path / "typo")
    assert (result.returncode, "typo is no folder" in result.stderr) == (2, True)
    assert execute(WHYHANG, "watch", "--once", tmp_path).returncode == 3
