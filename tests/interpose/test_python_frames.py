"""Calls through ctypes are recorded, at the file and line that Python itself names.

WHYHANG_TEST_PYTHONS lists further interpreters to try, between colons. They need no packages.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from harness import EMULATE, SHIM, analyze, emulator, execute

PYTHONS = [sys.executable, *filter(None, os.environ.get("WHYHANG_TEST_PYTHONS", "").split(":"))]
PROGRAM = Path(__file__).parent / "programs/ctypes_ranks.py"
NCCL = EMULATE.parent / "lib/libnccl.so.2"


def assert_places_agree(folder, *command):
    result = execute(*command, LD_PRELOAD=SHIM, WHYHANG_DIR=folder)
    assert (result.returncode, result.stderr) == (0, "")
    outcome = analyze(folder)
    assert (outcome.root["code"], outcome.report["evidence"]["remarks"]) == ("collective-mismatch", [])
    recorded = {
        str(rank): [str(Path(place["file"]).resolve()), place["line"]]
        for place in outcome.root["locations"]
        for rank in place["ranks"]
        if place["role"] != "caller"
    }
    assert recorded == json.loads(result.stdout)
    assert len({line for _, line in recorded.values()}) == 5


# Python stores these names in one, one, two and four bytes a character.
@pytest.mark.parametrize("name", ["train.py", "entraîné.py", "训练.py", "🚂.py"])
@pytest.mark.parametrize("python", PYTHONS)
def test_call_sites_are_pythons_own(python, name, tmp_path):
    script = shutil.copy(PROGRAM, tmp_path / name)
    assert_places_agree(tmp_path / "traces", *emulator(), python, script, NCCL)


def test_a_second_copy_of_nccl_is_recorded_too(tmp_path):
    command = [*emulator(), sys.executable, PROGRAM, NCCL, shutil.copy(NCCL, tmp_path)]
    assert_places_agree(tmp_path / "traces", *command)
