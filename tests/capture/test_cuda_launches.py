"""Kernels that nvcc built, launched on the emulator. It runs none of them, and holds one in flight when told to."""

import os
import re
import shutil
import sys

import pytest
from compilers import built_once, nvcc, nvcc_for_emulator
from harness import LONGEST_RUN_S, ROOT, SHIM, WHYHANG, analyze, check, emulator, execute, job, outcome_of, start

PROGRAMS = ROOT / "tests" / "capture" / "programs"
KERNELS = PROGRAMS / "kernels.cuh"


def lines_marked(word):
    return {(KERNELS.name, n) for n, line in enumerate(KERNELS.read_text().splitlines(), 1) if line.endswith(word)}


def build_launcher(tmp_path_factory, name, *flags):
    emulator()
    nccl = execute(sys.executable, ROOT / "scripts" / "python_environment.py", "include-folders").stdout.strip()
    headers = [f"-I{folder}" for folder in nccl.split(";") if os.path.exists(f"{folder}/nccl.h")]
    flags = [*headers, "-lcuda", "-lnccl", *flags]
    return built_once(tmp_path_factory, nvcc_for_emulator, PROGRAMS / "launcher.cu", *flags, name=name)


@pytest.fixture(scope="session")
def launcher(tmp_path_factory):
    return build_launcher(tmp_path_factory, "launcher", "-arch=sm_80")


def run(folder, program, *arguments, timeout=60, **variables):
    return check(folder, [*emulator(), program, *arguments], "--barriers", f"--timeout={timeout}", **variables)


def codes(outcome):
    return [finding["code"] for finding in outcome.report["findings"]]


def assert_diverges(outcome, verdict, arrived):
    root = outcome.root
    assert (outcome.status, outcome.verdict, root["code"]) == (1, verdict, "barrier-divergence")
    assert sorted([root["witness"]["arrived"], root["witness"]["absent"]]) == sorted([arrived, 128 - arrived])


def test_one_finding_runs_from_the_waiting_ranks_to_the_branch(launcher, tmp_path):
    live = run(tmp_path, launcher, "ranks", "128", "100!", "128", timeout=1)
    for outcome in (live, analyze(tmp_path, "--timeout=1")):
        assert_diverges(outcome, "hang", 100)
        root = outcome.root
        assert (root["culprit_ranks"], root["waiting_ranks"], root["proven"]) == ([1], [0, 2], True)
        assert "smooth" in root["kernel"]
        assert root["launch"]["arguments"][1] == {"bytes": 4, "bits": 100}
        assert "ranks 0, 2 wait for rank 1 in all_reduce" in outcome.text
        assert f"all_reduce cannot start: stream {root['launch']['stream']:#x}" in outcome.text
        assert lines_marked("// branch") <= outcome.lines("culprit")
        assert lines_marked("// barrier") & outcome.lines("waiting")


def test_under_preloading_alone_the_hang_is_told_and_not_only_the_fault(launcher, tmp_path):
    variables = {"LD_PRELOAD": SHIM, "WHYHANG_DIR": tmp_path, "WHYHANG_BARRIERS": 1, "WHYHANG_TIMEOUT": 4}
    program = start("timeout", LONGEST_RUN_S, *emulator(), launcher, "alone", "100!", WHYHANG_VERDICT=1, **variables)
    try:
        assert "rank 0 hangs at a barrier in the kernel smooth" in program.stderr.readline()
    finally:
        program.terminate()
        program.wait()


def test_ranks_that_hang_alike_share_the_finding_and_another_stall_keeps_its_own(launcher, tmp_path):
    run(tmp_path, launcher, "ranks", "100!", "128!", "90!", "128", timeout=1)
    alarms = analyze(tmp_path, "--timeout=0.5").alarms
    assert [(finding["code"], finding["culprit_ranks"]) for finding in alarms] == [
        ("barrier-divergence", [0, 2]),
        ("device-stall", [1]),
    ]


def test_a_fault_in_a_kernel_that_ended_is_not_blamed_for_another_ranks_stall(launcher, tmp_path):
    outcome = run(tmp_path, launcher, "ranks", "100", "128!", timeout=1)
    assert [(finding["code"], finding["culprit_ranks"]) for finding in outcome.alarms] == [
        ("device-stall", [1]),
        ("barrier-divergence", [0]),
    ]
    assert "no barrier was found that hangs this launch" in outcome.alarms[0]["help"]


def test_a_kernel_that_is_queued_behind_a_collective_is_not_blamed(launcher, tmp_path):
    outcome = run(tmp_path, launcher, "ranks_reduce_first", "100", "-", timeout=1)
    assert outcome.alarms[0]["culprit_ranks"] == [1]
    assert [finding["summary"] for finding in outcome.alarms if "hangs at a barrier" in finding["summary"]] == []


def test_an_early_exit_is_not_blamed_on_nvidia(launcher, tmp_path):
    outcome = run(tmp_path, launcher, "leave_early", "100!", timeout=1)
    assert (outcome.root["code"], codes(outcome)) == ("device-stall", ["device-stall", "exit-before-barrier"])


def test_a_program_without_collectives_hangs_or_is_healthy(launcher, tmp_path):
    run(tmp_path, launcher, "alone", "128", "500").assert_healthy()
    assert_diverges(run(tmp_path, launcher, "alone", "128", "100!", timeout=1), "hang", 100)


def test_an_earlier_run_in_the_same_folder_is_left_out(launcher, tmp_path):
    assert_diverges(run(tmp_path, launcher, "alone", "100"), "hazard", 100)
    run(tmp_path, launcher, "alone", "128").assert_healthy()


def test_a_fault_that_does_not_hang_lets_the_job_finish(launcher, tmp_path):
    outcome = run(tmp_path, launcher, "slowly", "100", "128")
    assert_diverges(outcome, "hazard", 100)
    assert "finished 128" in outcome.log


def test_a_launch_in_a_graph_is_checked(launcher, tmp_path):
    assert_diverges(run(tmp_path, launcher, "graph", "100"), "hazard", 100)


def test_changing_addresses_and_rates_do_not_crowd_out_the_last_batch(launcher, tmp_path):
    outcome = run(tmp_path, launcher, "after_an_epoch", "77!", timeout=1)
    assert_diverges(outcome, "hang", 77)
    assert not any("not checked" in remark for remark in outcome.report["evidence"]["remarks"])


def test_too_many_sizes_are_admitted_and_a_hang_is_still_explained(launcher, tmp_path):
    outcome = run(tmp_path, launcher, "after_many_sizes", "100!", timeout=1)
    assert_diverges(outcome, "hang", 100)
    assert any("more than 255 values" in remark for remark in outcome.report["evidence"]["remarks"])


@pytest.mark.parametrize(("kind", "loadings"), [("ptx", ["data", "file"]), ("fatbin", ["library", "file"])])
def test_code_that_is_loaded_through_the_driver_is_checked(kind, loadings, launcher, tmp_path):
    image = nvcc(KERNELS, tmp_path / "image", "-x=cu", "-arch=sm_80", f"-{kind}")
    for loading in loadings:
        assert_diverges(run(tmp_path / loading, launcher, loading, image, "100"), "hazard", 100)
    # No wait is seen here, so the kernel's own marker must tell.
    assert_diverges(run(tmp_path / "held", launcher, "data", image, "100!", timeout=1), "hang", 100)


def test_machine_code_for_the_device_is_preferred_to_ptx_that_cannot_run_on_it(launcher, tmp_path):
    targets = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=compute_90"]
    image = nvcc(KERNELS, tmp_path / "image", "-x=cu", "-fatbin", *targets)
    outcome = run(tmp_path, launcher, "data", image, "100")
    assert_diverges(outcome, "hazard", 100)
    assert "read from the PTX" not in outcome.text
    assert "read from the PTX for compute_90" in execute(WHYHANG, "barriers", image).stdout


def test_a_module_that_replaces_another_is_not_taken_for_it(launcher, tmp_path):
    faulty = nvcc(KERNELS, tmp_path / "faulty.ptx", "-x=cu", "-arch=sm_80", "-ptx")
    (sound := tmp_path / "sound.ptx").write_text(re.sub(r"bar\.sync\s+0;", "", faulty.read_text()))
    run(tmp_path, launcher, "file", sound, "100").assert_healthy()
    assert_diverges(run(tmp_path, launcher, "replace", sound, faulty, "100"), "hazard", 100)


def test_machine_code_alone_is_checked(launcher, tmp_path):
    image = nvcc(KERNELS, tmp_path / "image", "-x=cu", "-arch=sm_80", "-cubin")
    assert_diverges(run(tmp_path, launcher, "data", image, "100"), "hazard", 100)


def test_machine_code_that_is_not_read_is_never_called_healthy(launcher, tmp_path):
    image = nvcc(KERNELS, tmp_path / "image", "-x=cu", "-arch=sm_75", "-cubin", lines=False)
    outcome = run(tmp_path, launcher, "data", image, "100")
    assert (outcome.status, outcome.verdict, codes(outcome)) == (3, "inconclusive", ["kernel-not-analysed"])


def test_without_cupti_the_check_is_inconclusive(launcher, tmp_path):
    outcome = run(tmp_path, launcher, "alone", "100", WHYHANG_EMULATOR_CUPTI="held")
    assert (outcome.status, outcome.log.count("a profiler or debugger holds CUPTI")) == (3, 1)


def test_traces_carry_the_code_and_say_so_when_it_is_lost(launcher, tmp_path):
    copy = shutil.copy(launcher, tmp_path / "copy")
    execute(WHYHANG, "run", "-o", tmp_path / "traces", "--", *emulator(), copy, "alone", "100", WHYHANG_BARRIERS=1)
    os.remove(copy)
    folder = (tmp_path / "traces").rename(tmp_path / "moved")
    assert_diverges(analyze(folder), "hazard", 100)

    (code,) = folder.glob("code/*.fatbin")
    code.write_bytes(code.read_bytes()[:100])
    assert_diverges(analyze(folder), "hazard", 100)  # from the machine code
    for cubin in folder.glob("code/*.cubin"):
        cubin.unlink()
    assert (analyze(folder).status, codes(analyze(folder))) == (3, ["kernel-not-analysed"])
    code.unlink()
    assert "keep the folder `code`" in analyze(folder).report["findings"][0]["help"]


def test_without_the_flag_nothing_is_checked(launcher, tmp_path):
    command = [*emulator(), launcher, "alone", "100"]
    check(tmp_path, command, "--kernels").assert_healthy()
    assert outcome_of(execute(WHYHANG, "check", "--format=json", "-o", tmp_path, "--", *command)).status == 3


@pytest.mark.long
def test_a_pytorch_job_shows_its_python_lines_too(tmp_path, tmp_path_factory):
    library = build_launcher(tmp_path_factory, "kernels.so", "-arch=sm_80", "-shared", "-Xcompiler=-fPIC")
    command = job(PROGRAMS / "training.py", library, ranks=3, backend="nccl")
    command.remove("--numerics")  # which refuses kernels whose results it does not know
    outcome = check(tmp_path, command, "--barriers")  # a proof does not wait for the timeout
    assert_diverges(outcome, "hang", 100)
    assert (outcome.root["culprit_ranks"], outcome.root["waiting_ranks"]) == ([1], [0, 2])
    assert "kernels.launch_smooth" in outcome.sources("origin")
    assert "dist.all_reduce(data)" in outcome.sources("waiting")
    assert "index < count" in outcome.sources("culprit")


@pytest.mark.long
def test_pytorchs_own_kernels_are_named_and_raise_no_alarm(tmp_path):
    outcome = check(tmp_path, job("device_faults.py", "stuck_kernel", backend="nccl"), "--barriers", "--timeout=3")
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("device-stall", [1])
    assert "spin_kernel" in outcome.root["kernel"]
    assert sum(outcome.report["evidence"]["kernels"].values()) > 0


@pytest.mark.long
def test_a_large_library_is_read_in_place_until_it_changes(tmp_path, tmp_path_factory):
    ballast = tmp_path / "ballast.cu"
    ballast.write_text(f"__device__ int table[] = {{{'1,' * 100_000}}};")
    image = nvcc(ballast, tmp_path / "ballast.fatbin", "-arch=compute_80", "-fatbin", "-Xfatbin=-compress=false")
    copies = (34 << 20) // image.stat().st_size
    ballast.write_text(
        rf"""asm(".pushsection .nv_fatbin, \"a\"; .rept {copies}; .incbin \"{image}\"; .endr; .popsection");"""
    )
    program = build_launcher(tmp_path_factory, "large", "-arch=sm_80", ballast)
    assert_diverges(run(tmp_path, program, "alone", "100"), "hazard", 100)
    assert list(tmp_path.glob("code/*.fatbin")) == []
    for cubin in tmp_path.glob("code/*.cubin"):
        cubin.unlink()
    assert_diverges(analyze(tmp_path), "hazard", 100)
    program.touch()
    assert (analyze(tmp_path).status, codes(analyze(tmp_path))) == (3, ["kernel-not-analysed"])
