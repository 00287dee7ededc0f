"""OpenCL C kernels, with Oclgrind as an independent judge, and SYCL kernels that DPC++ compiled."""

import re
import subprocess

import pytest
from barrier_support import KERNELS, assert_points_at_marks, barriers, counts, only_finding, opencl
from compilers import built_once, dpcpp, tool
from harness import WHYHANG, execute

JUDGED = KERNELS / "judged.cl"
GROUPS = KERNELS / "groups.sycl"
NEVER_DIVERGE = {"rounded_up_loop", "whole_group_returns"}


def sycl(source, output, *flags):
    copy = output.with_name(f"{output.name}.cpp")
    copy.write_text(f'#include "{source}"\n')
    return dpcpp(copy, output, *flags)


@pytest.fixture(scope="session")
def judged(tmp_path_factory):
    return built_once(tmp_path_factory, opencl, JUDGED, "-O0", "-g", name="judged.spv")


@pytest.fixture(scope="session")
def judged_optimised(tmp_path_factory):
    return built_once(tmp_path_factory, opencl, JUDGED, "-O2", name="judged-optimised.spv")


def oclgrind_on(kernel, n, folder):
    """How many work-items of the first faulty group reach a barrier, "apart" if they are at two, or None."""
    script = folder / "launch.sim"
    script.write_text(f"{JUDGED}\n{kernel}\n128 1 1\n64 1 1\n<size=512 fill=0 int>\n<size=4 int> {n}\n")
    simulator = tool("oclgrind").with_name("oclgrind-kernel")
    flags = ["--num-threads", "1", "--build-options", "-cl-opt-disable"]
    result = subprocess.run([simulator, *flags, script], capture_output=True, text=True, timeout=60, check=True)
    if "divergence" not in result.stderr:
        assert result.stderr == ""
        return None
    some = re.search(r"Only (\d+) out of 64 work-items executed barrier", result.stderr)
    return int(some[1]) if some else "apart"


@pytest.mark.parametrize(
    "sizes", [(37, 128), pytest.param((1, 2, 16, 39, 40, 63, 64, 65, 100), marks=pytest.mark.long)]
)
@pytest.mark.parametrize("kernel", re.findall(r"^KERNEL\((\w+)\)", JUDGED.read_text(), re.MULTILINE))
def test_oclgrind_agrees(judged, judged_optimised, kernel, sizes, tmp_path):
    for n in sizes:
        verdict = oclgrind_on(kernel, n, tmp_path)
        assert verdict is None or kernel not in NEVER_DIVERGE
        for module in (judged, judged_optimised):
            findings = barriers(module, f"--kernel {kernel} --grid 2 --block 64 --arg 1={n}").report["findings"]
            ours = [
                finding["witness"]["arrived"] if finding["code"] == "exit-before-barrier" else "apart"
                for finding in findings
            ]
            assert ours == ([] if verdict is None else [verdict]), (module, n, findings)


def test_a_searched_witness_has_names_and_lines(judged):
    finding = only_finding(barriers(judged, "--kernel high_ids_return"))
    assert (finding["severity"], finding["witness"]["hangs"]) == ("error", True)
    assert finding["details"][0].startswith("with n = ")
    assert [place["source"] for place in finding["locations"]] == ["if (get_global_id(0) >= n) return;", "BARRIER;"]


@pytest.mark.parametrize("target", ["intel-xe2", "cpu", "nvidia", "amd"])
def test_an_early_exit_is_an_error_even_where_it_does_not_hang(judged, target):
    finding = only_finding(barriers(judged, f"--kernel high_ids_return --target {target}"))
    assert (finding["severity"], finding["witness"]["hangs"]) == ("error", False)


def test_truncated_spirv_is_rejected(judged_optimised, tmp_path):
    whole = judged_optimised.read_bytes()
    for size in [4, 20, len(whole) // 2, len(whole) - 4, len(whole) - 1]:
        (tmp_path / "cut.spv").write_bytes(whole[:size])
        result = execute(WHYHANG, "barriers", tmp_path / "cut.spv")
        assert result.returncode == 2, size
        assert re.fullmatch(r"whyhang: cannot read .*cut.spv: .*; build or copy it again\n", result.stderr)


@pytest.mark.long
@pytest.mark.parametrize("flags", [["-O2"], ["-O0"], ["-fsycl-device-code-split=per_kernel", "--offload-compress"]])
def test_sycl_program(tmp_path, flags):
    program = sycl(GROUPS, tmp_path / "groups", *flags)
    outcome = barriers(program)
    assert outcome.report["evidence"]["kernels"].items() >= {"analysed": 5, "noted": 3, "skipped": 0}.items()
    assert {finding["kernel"] for finding in outcome.alarms} == {
        "RowsPastTheBatch",
        "GuardedShuffle",
        "LimitsInAnArray",
    }
    for finding in outcome.alarms:
        assert_points_at_marks(finding, GROUPS, finding["kernel"])

    batch = "--kernel RowsPastTheBatch --grid 1,2 --block 128,8 --arg 1=10 --arg 2="
    finding = only_finding(barriers(program, batch + "13"))
    assert (counts(finding), finding["witness"]["block"]) == (("block", 640, 384), [0, 1, 0])
    assert "batch = 13" in finding["details"][0]
    assert barriers(program, batch + "16").report["findings"] == []

    shuffle = "--kernel GuardedShuffle --grid 1 --block 64 --arg 1=16 --subgroup-size "
    assert counts(only_finding(barriers(program, shuffle + "32"))) == ("subgroup", 16, 16)
    assert barriers(program, shuffle + "16").report["findings"] == []
