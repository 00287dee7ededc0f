"""Programs that Intel's DPC++ built, run on its CPU device. There a barrier that some skip gives wrong results."""

from pathlib import Path

import pytest
from backends import installed
from compilers import build, built_once, dpcpp, tool
from harness import SHIM, analyze, check, execute
from sycl_sample import SAMPLE, assert_is_the_samples_fault, line_with, losses

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture(scope="session")
def broken(tmp_path_factory):
    return built_once(tmp_path_factory, dpcpp, SAMPLE / "broken.cpp")


@pytest.fixture(scope="session")
def queues(tmp_path_factory):
    return built_once(tmp_path_factory, dpcpp, PROGRAMS / "queues.cpp")


def test_the_sample_passes_for_a_batch_that_fills_its_groups(broken, tmp_path):
    outcome = check(tmp_path, [broken, 16], "--barriers")
    outcome.assert_healthy()
    assert losses(outcome.log) == losses(execute(broken, 16).stdout) == [losses(outcome.log)[0]] * 16


def test_without_a_flag_the_library_leaves_sycl_alone(broken, tmp_path):
    result = execute(broken, 16, LD_PRELOAD=SHIM, WHYHANG_DIR=tmp_path)
    assert (result.returncode, result.stderr, len(losses(result.stdout))) == (0, "", 16)
    assert list(tmp_path.iterdir()) == []


def test_results_are_unchanged_through_many_queues_and_launches(queues, tmp_path):
    outcome = check(tmp_path, [queues, "many_queues", 128], "--barriers")
    outcome.assert_healthy()
    assert "result 351" in outcome.log


def test_a_kernel_in_flight_is_blamed_only_on_a_device_that_its_barrier_hangs(queues, tmp_path):
    outcome = check(tmp_path, [queues, "stuck", 96], "--barriers", "--timeout=2")
    stall, fault = outcome.alarms
    assert (outcome.verdict, stall["code"], stall["kernel"]) == ("hang", "device-stall", "Shift")
    assert {"bytes": 4, "bits": 96} in stall["launch"]["arguments"]
    assert (fault["code"], fault["witness"]["absent"]) == ("exit-before-barrier", 32)

    # The same trace, as if a GPU had left it.
    (trace,) = tmp_path.glob("*.whyhang")
    device = stall["details"][-1].rpartition(", on ")[2].encode()
    trace.write_bytes(trace.read_bytes().replace(device, b"Arc A770".ljust(len(device))))
    outcome = analyze(tmp_path, "--timeout=1")
    assert (outcome.verdict, outcome.root["code"]) == ("hang", "exit-before-barrier")
    assert "hangs at a barrier in the kernel Shift" in outcome.text
    assert line_with(PROGRAMS / "queues.cpp", "// branch") in outcome.lines("culprit")


@pytest.mark.long
def test_a_program_compiled_ahead_of_time_is_checked_if_it_has_spirv_too(tmp_path):
    both = dpcpp(SAMPLE / "broken.cpp", tmp_path / "both", "-fsycl-targets=spir64_x86_64,spir64")
    assert_is_the_samples_fault(check(tmp_path, [both, 13], "--barriers"))
    native = dpcpp(SAMPLE / "broken.cpp", tmp_path / "native", "-fsycl-targets=spir64_x86_64")
    outcome = check(tmp_path, [native, 13], "--barriers")
    assert (outcome.status, [finding["code"] for finding in outcome.report["findings"]]) == (3, ["kernel-not-analysed"])


def test_a_program_from_the_runtimes_cache_is_checked_too(broken, tmp_path):
    for _ in range(2):
        outcome = check(tmp_path, [broken, 13], "--barriers", SYCL_CACHE_PERSISTENT=1, SYCL_CACHE_DIR=tmp_path / "jit")
        assert_is_the_samples_fault(outcome)


@pytest.mark.long
def test_the_runtime_that_is_built_into_the_newest_libsycl_is_read(tmp_path):
    folder = installed("newest-sycl")
    bitcode = build(
        tool("clang"), PROGRAMS / "shift.cl", tmp_path / "shift.bc", "-c", "-emit-llvm", "--target=spir64", "-O1"
    )
    module = build(tool("llvm-spirv"), bitcode, tmp_path / "shift.spv")
    flags = ["-std=c++17", "-w", f"-I{folder}/include", folder / "lib" / "libsycl.so.9", f"-Wl,-rpath,{folder}/lib"]
    program = build("g++", PROGRAMS / "from_spirv.cpp", tmp_path / "program", *flags)
    variables = {"OCL_ICD_FILENAMES": folder / "lib" / "libintelocl.so", "LD_LIBRARY_PATH": folder / "lib"}
    outcome = check(tmp_path, [program, module, 128], "--barriers", **variables)
    outcome.assert_healthy()
    assert "result 1" in outcome.log
    root = check(tmp_path, [program, module, 96], "--barriers", **variables).root
    assert (root["code"], root["kernel"], root["witness"]["absent"]) == ("exit-before-barrier", "shift", 32)


def on_stand_in(folder, release, version):
    source, script = PROGRAMS / "unified_runtime.cpp", folder / "versions"
    script.write_text(f"LIBUR_LOADER_{version} {{ global: ur*; local: *; }};")
    flags = [f"-DRELEASE={release}", "-fPIC"]
    library = build("g++", source, folder / "libur_loader.so", *flags, "-shared", f"-Wl,--version-script={script}")
    return build("g++", source, folder / "program", *flags, "-DPROGRAM", library)


@pytest.mark.parametrize(("release", "version"), [(20251, "0.11"), (20252, "0.12"), (20253, "0.12"), (20260, "0.12")])
def test_each_known_release_of_the_unified_runtime_is_read(release, version, tmp_path):
    program = on_stand_in(tmp_path, release, version)
    check(tmp_path, [program, "brief"], "--kernels").assert_healthy()
    root = check(tmp_path, [program, "endless"], "--kernels", "--timeout=0.3").root
    assert (root["code"], root["kernel"]) == ("device-stall", "endless")
    assert (root["launch"]["grid"], root["launch"]["block"]) == ([1, 2, 1], [128, 8, 1])
    assert root["launch"]["arguments"] == [{"bytes": 4, "bits": 13}]


@pytest.mark.parametrize("version", ["0.12", "0.13"])
def test_an_unknown_release_gets_its_parameters_untouched(version, tmp_path):
    program = on_stand_in(tmp_path, 20990, version)
    assert execute(program, "brief", LD_PRELOAD=SHIM, WHYHANG_DIR=tmp_path).returncode == 0
    outcome = check(tmp_path, [program, "brief"], "--barriers")
    assert (outcome.status, outcome.verdict, outcome.log.count("is unknown")) == (3, "inconclusive", 1)
