"""The fuzz targets take their seeds, and every input that once broke one. scripts/fuzz does the fuzzing."""

import lzma
import os
from pathlib import Path

import pytest
import seeds
from harness import ROOT, execute, quick_and_long

FUZZER = os.environ.get("WHYHANG_TEST_FUZZER", ROOT / "build/test_programs/fuzzer")
FOUND = sorted(Path(__file__).with_name("found").glob("*.xz"))


def assert_survives(target, files):
    result = execute(FUZZER, f"--target={target}", *files)
    assert result.returncode == 0, result.stderr[-5000:]
    assert result.stderr.count("Running: ") == len(files) > 0


def test_every_target_has_seeds():
    assert sorted(execute(FUZZER).stdout.split()) == sorted(seeds.SEEDS)


@pytest.mark.parametrize("target", quick_and_long(seeds.SEEDS, quick=3))
def test_the_seeds_are_survived(target, tmp_path):
    seeds.write(tmp_path, ROOT / "build/tests/unit_tests", target)
    assert_survives(target, sorted(tmp_path.iterdir()))


@pytest.mark.parametrize("found", FOUND, ids=lambda path: path.stem)
def test_what_once_broke_a_target_is_survived(found, tmp_path):
    (tmp_path / "input").write_bytes(lzma.decompress(found.read_bytes()))
    assert_survives(found.name.split("-")[0], [tmp_path / "input"])
