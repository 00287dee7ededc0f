"""`whyhang barriers`: the files and options that it takes, and what it prints."""

import os
import pty
import subprocess
import time

import pytest
from compilers import built_once, nvcc
from harness import ROOT, WHYHANG, execute, outcome_of

SAMPLES = ROOT / "samples" / "barrier_divergence"
LAUNCH = ["--grid", "1", "--block", "128", "--arg", "2=300"]


def barriers(*arguments):
    return outcome_of(execute(WHYHANG, "barriers", "--format=json", *arguments))


@pytest.fixture(scope="session")
def broken(tmp_path_factory):
    return built_once(tmp_path_factory, nvcc, SAMPLES / "broken.cu", "-ptx", name="sum_row_broken.ptx")


def test_files_add_up(broken, tmp_path_factory):
    fixed = built_once(tmp_path_factory, nvcc, SAMPLES / "fixed.cu", "-ptx", name="sum_row_fixed.ptx")
    both = barriers(fixed, broken, "--fail-on=warning")
    assert (both.status, both.verdict) == (1, "hazard")
    assert both.report["evidence"]["kernels"] == {
        "analysed": 2,
        "noted": 1,
        "skipped": 0,
        "unsettled": 0,
        "without_barriers": 0,
    }


def test_many_unsettled_kernels_are_counted_in_one_note(tmp_path):
    body = "{ bar.sync 1, 64; ret; }"
    kernels = "".join(f".entry pairs{index}() {body}\n" for index in range(5))
    (code := tmp_path / "pairs.ptx").write_text(f".version 8.0\n.target sm_80\n{kernels}")
    (note,) = barriers(code, "--block=128").report["findings"]
    assert note["summary"] == "5 kernels are neither confirmed nor cleared: pairs0, pairs1, pairs2 and more"
    assert len(barriers(code, "--block=128", "--each-kernel").report["findings"]) == 5


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param(["-c"], id="object-zstd"),
        pytest.param(["-fatbin", "--compress-mode=speed"], id="fatbin-lz4"),
        pytest.param(["-fatbin", "--no-compress"], id="fatbin-plain", marks=pytest.mark.long),
        pytest.param([], id="program", marks=pytest.mark.long),
        pytest.param(["-shared", "-Xcompiler=-fPIC"], id="shared-library", marks=pytest.mark.long),
        pytest.param(["-lib"], id="static-library", marks=pytest.mark.long),
        pytest.param(["-dc"], id="relocatable", marks=pytest.mark.long),
    ],
)
def test_ptx_is_found_in_binaries_and_their_truncation_is_reported(tmp_path, flags):
    binary = nvcc(SAMPLES / "broken.cu", tmp_path / "binary", *flags)
    finding = barriers(binary, "--kernel", "sum_row", *LAUNCH).root
    assert (finding["kernel"], finding["witness"]["arrived"]) == ("sum_row(float*, float const*, int)", 44)
    whole = binary.read_bytes()
    for size in (10, len(whole) // 2, len(whole) - 9):
        binary.write_bytes(whole[:size])
        result = execute(WHYHANG, "barriers", binary)
        assert result.returncode == 2
        assert "is cut short; build or copy it again" in result.stderr


@pytest.mark.long
def test_a_cubin_of_an_older_gpu_is_never_clean(tmp_path):
    outcome = barriers(nvcc(SAMPLES / "broken.cu", tmp_path / "code", "-cubin", "-gencode=arch=compute_75,code=sm_75"))
    (finding,) = outcome.report["findings"]
    assert (outcome.status, outcome.verdict, finding["code"]) == (3, "inconclusive", "kernel-not-analysed")
    assert finding["summary"] == "the barriers of sum_row were not checked"
    assert "no PTX" in finding["details"][0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--grid 0", "--grid 0 is not a size"),
        ("--block 1,2,3,4", "--block 1,2,3,4 is not a size"),
        ("--block 64,32", "takes 1 to 1024 threads"),
        ("--cluster 4,8", "give at most 16 blocks"),
        ("--cluster 2 --grid 3", "give a --grid that is a multiple of that"),
        ("--arg n=3", "--arg n=3 is not understood"),
        ("--arg 1=i8:300", "is not understood"),
        ("--arg 3=1", "has no argument 3: it takes 3"),
        ("--arg 2=5000000000", "takes 4 bytes as argument 2, too few for the value"),
        ("--arg 2=i32:1", "so it is no pointer"),
        ("--target tpu", "--target tpu is not known; choose nvidia"),
        ("--kernel softmax", "no kernel has `softmax` in its name; choose among sum_row"),
    ],
)
def test_bad_options_are_explained(broken, flags, message):
    result = execute(WHYHANG, "barriers", broken, *flags.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (SAMPLES / "broken.cu", "there is no device code in"),
        (WHYHANG, "there is no device code in"),
        (SAMPLES, "there is no device code in"),
        (SAMPLES / "absent.ptx", "No such file"),
    ],
)
def test_other_files_are_explained(path, message):
    result = execute(WHYHANG, "barriers", path)
    assert result.returncode == 2
    assert message in result.stderr


def test_a_terminal_shows_the_progress_of_slow_work_and_is_left_clean(broken):
    reader, writer = pty.openpty()
    process = subprocess.Popen(
        [WHYHANG, "barriers", "/dev/stdin", *LAUNCH], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=writer
    )
    os.close(writer)  # so that the read below fails, and does not wait, if nothing was shown
    # This is more than a pipe holds, so the write ends only once whyhang has begun to read.
    process.stdin.write(broken.read_bytes() + b" " * (2 << 20))
    time.sleep(0.3)
    process.communicate(timeout=60)
    shown = os.read(reader, 4096).decode()
    os.close(reader)
    assert "stdin: 100%, 1 kernel, 1 noted" in shown
    assert shown.endswith("\r\033[K")
