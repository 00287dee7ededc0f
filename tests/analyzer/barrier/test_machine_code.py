"""Machine code, with the reader of PTX as the oracle; and nvdisasm, the cache and folders of code."""

import re
import shutil
import struct
import sys

import pytest
from barrier_support import KERNELS, barriers, counts, only_finding
from compilers import built_once, nvcc
from harness import ROOT, WHYHANG, execute, outcome_of

OTHERS = [pytest.param(architecture, marks=pytest.mark.long) for architecture in (80, 86, 100, 120)]
SAMPLE = ROOT / "samples" / "barrier_divergence" / "broken.cu"
LAUNCH = "--grid 1 --block 128 --arg 2=300"


def both_forms(factory, source, architecture, lines=False):
    def compile_it(*arguments):
        return nvcc(*arguments, lines=lines)

    name = f"{source.stem}{architecture}.fatbin"
    return built_once(factory, compile_it, source, "-fatbin", f"-arch=sm_{architecture}", name=name)


def by_kernel(code, flags, describe):
    outcome = barriers(code, f"--each-kernel {flags}")
    assert outcome.report["evidence"]["kernels"]["skipped"] == 0
    return {finding["kernel"]: describe(finding) for finding in outcome.report["findings"]}


@pytest.mark.parametrize("architecture", [90, *OTHERS])
@pytest.mark.parametrize(
    "numbers",
    [
        (-123456789, 1237, -987654321987654321, 40000000007, 17.25),
        pytest.param((2**31 - 1, -3, 2**63 - 1, 1, -0.5), marks=pytest.mark.long),
        pytest.param((0, 70006, 5, -(2**32), 3000.0), marks=pytest.mark.long),
    ],
)
def test_arithmetic_gives_what_it_does_in_ptx(tmp_path_factory, architecture, numbers):
    code = both_forms(tmp_path_factory, KERNELS / "sums.cu", architecture)
    launch = "--grid 1 --block 1024 " + " ".join(f"--arg {index}={value}" for index, value in enumerate(numbers, 1))
    from_ptx = by_kernel(code, launch, counts)
    assert len(from_ptx) == 18 and len(set(from_ptx.values())) > 6
    assert by_kernel(code, f"{launch} --machine-code", counts) == from_ptx


@pytest.mark.parametrize("architecture", [90, *OTHERS])
@pytest.mark.parametrize(("name", "faults"), [("faulty", 14), pytest.param("correct", 0, marks=pytest.mark.long)])
def test_the_search_gives_the_verdicts_of_ptx(tmp_path_factory, architecture, name, faults):
    def verdict(finding):
        return finding["code"], finding["severity"], finding.get("witness", {}).get("scope")

    code = both_forms(tmp_path_factory, KERNELS / f"{name}.cu", architecture)
    from_ptx = by_kernel(code, "", verdict)
    assert len(from_ptx) - ("same_trips_from_each_start" in from_ptx) == faults  # no launch may reach its unrolled loop
    assert by_kernel(code, "--machine-code", verdict) == from_ptx


@pytest.fixture(scope="session")
def cubin(tmp_path_factory):
    return built_once(tmp_path_factory, nvcc, SAMPLE, "-cubin", "-arch=sm_90", name="sum_row.cubin")


def with_nvdisasm(folder, script, *arguments):
    """Runs a copy of whyhang that can find no nvdisasm but this script, if there is one."""
    (folder / "bin").mkdir(exist_ok=True)
    if not (copy := folder / "bin" / "whyhang").exists():
        shutil.copy(WHYHANG, copy)
    if script:
        (folder / "bin" / "nvdisasm").write_text(f"#!/bin/sh\n{script}\n")
        (folder / "bin" / "nvdisasm").chmod(0o755)
    variables = {"PATH": folder / "bin", "CUDA_HOME": folder, "XDG_CACHE_HOME": folder}
    return outcome_of(execute(copy, "barriers", "--format=json", *arguments, **variables))


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (None, "no nvdisasm"),
        ("echo 'fatal: SM90a is not known' >&2; exit 1", "cannot read its machine code for sm_90: fatal: SM90a is not"),
        ("echo something else", "it printed nothing"),
    ],
)
def test_without_a_working_nvdisasm_the_note_says_how_to_get_one(cubin, tmp_path, script, reason):
    outcome = with_nvdisasm(tmp_path, script, cubin)
    finding = only_finding(outcome)
    assert (outcome.status, finding["code"]) == (3, "kernel-not-analysed")
    assert reason in finding["details"][0] and "whyhang[sass]" in finding["help"]


@pytest.mark.long
def test_an_mbarrier_before_hopper_needs_ptx(tmp_path):
    (source := tmp_path / "old.cu").write_text(
        '__global__ void k() { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(0)); }'
    )
    finding = only_finding(barriers(nvcc(source, tmp_path / "old.cubin", "-cubin", "-arch=sm_80")))
    assert finding["code"] == "kernel-not-analysed" and "before sm_90" in finding["details"][0]


def test_results_are_kept_by_content_and_launch(cubin, tmp_path):
    first = barriers(shutil.copy(cubin, tmp_path / "first.cubin"), LAUNCH).root
    assert (first["witness"]["arrived"], first["locations"][0]["source"][:3]) == (44, "for")
    (entry,) = tmp_path.glob("whyhang/barriers/*")
    entry.write_text(entry.read_text().replace("in sum_row", "from the cache"))
    renamed = shutil.copy(cubin, tmp_path / "renamed.cubin")
    assert barriers(renamed, LAUNCH).root == first | {
        "summary": first["summary"].replace("in sum_row", "from the cache")
    }
    assert barriers(renamed, f"{LAUNCH} --arg 2=256").report["findings"] == []
    entry.write_text("[[")
    assert barriers(renamed, LAUNCH).root == first


def test_a_kernel_past_the_limit_is_refused_before_it_is_disassembled(cubin, tmp_path):
    data = bytearray(cubin.read_bytes())
    (table,), (count,) = struct.unpack_from("<Q", data, 40), struct.unpack_from("<H", data, 60)
    (code,) = [at for at in range(table, table + 64 * count, 64) if data[at + 8] & 4]  # it is executable
    struct.pack_into("<QQ", data, code + 24, len(data), 16 * 500_001)
    (tmp_path / "large.cubin").write_bytes(data + bytes(16 * 500_001))
    outcome = with_nvdisasm(tmp_path, f": > {tmp_path}/ran", tmp_path / "large.cubin")
    assert only_finding(outcome)["details"] == ["it has over 500000 machine instructions"]
    assert not (tmp_path / "ran").exists()


def test_a_folder_is_read_as_compilers_leave_their_caches(cubin, tmp_path_factory, tmp_path):
    ptx = built_once(tmp_path_factory, nvcc, SAMPLE, "-ptx", name="sum_row_broken.ptx")
    for entry in ("first", "second"):
        (folder := tmp_path / "cache" / entry).mkdir(parents=True)
        shutil.copy(ptx, folder / "sum_row.ptx")
        shutil.copy(cubin, folder / "sum_row.cubin")
        (folder / "sum_row.json").write_text("{}")
    (tmp_path / "cache" / "cute_dsl_1.mlir").write_bytes(b"ML\xefR before" + cubin.read_bytes() + b"after")
    outcome = barriers(tmp_path / "cache", LAUNCH)
    assert outcome.report["evidence"]["kernels"]["analysed"] == 3
    assert "3 instances of this kernel have such a finding" in " ".join(only_finding(outcome)["details"])


@pytest.mark.long
@pytest.mark.parametrize("flags", ["", "--machine-code"])
def test_the_cache_of_triton(tmp_path, flags):
    compiling = execute(sys.executable, ROOT / "bench" / "barrier_triton.py", tmp_path / "triton")
    assert compiling.returncode == 0, compiling.stderr
    report = barriers(tmp_path / "triton", flags).report
    assert report["evidence"]["kernels"]["analysed"] == 14
    assert not any("witness" in finding for finding in report["findings"])
    for entry in (tmp_path / "triton").glob("*/matmul.ptx"):
        threads = re.search(r"\.reqntid (\d+)", entry.read_text())[1]
        assert barriers(entry.parent, f"--grid 1 --block {threads} --arg 2=1024 {flags}").report["findings"] == []
