"""The real oneCCL on the CPU, with and without a SYCL queue."""

import pytest
from backends import JOBS, assert_verdict, installed
from compilers import built_once, dpcpp, tool
from harness import analyze, check

pytestmark = pytest.mark.long

CASES = {
    "is_healthy": None,
    "is_healthy_with_kernels": None,
    "broadcasts_alone": ("collective-mismatch", [2], "broadcast(float32[4], root rank 0)", "onecclBroadcast(data"),
    "stays_away": ("rank-stuck", [2], "in all_reduce", "onecclAllReduce(data"),
    "all_receive": ("p2p-deadlock", [0, 1, 2], "onecclGroupStart"),
}


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    folder = installed("oneccl")
    # Its header declares each function weak, so the linker would drop the library.
    flags = ["-idirafter", folder / "include", "-Wl,--no-as-needed", folder / "lib" / "libccl.so.2"]
    variables = {
        "WORLD_SIZE": 3,
        "CCL_LOCAL_SIZE": 3,
        "CCL_PROCESS_LAUNCHER": "none",
        "CCL_ATL_TRANSPORT": "ofi",
        "CCL_KVS_IFACE": "lo",
        "CCL_WORKER_AFFINITY": "0,0,0",
        "FI_PROVIDER": "tcp",
        "FI_TCP_IFACE": "lo",
        "FI_PROVIDER_PATH": folder / "lib",
        "LD_LIBRARY_PATH": f"{tool('icpx').parents[1]}/lib:{folder}/lib",
    }
    built = built_once(tmp_path_factory, dpcpp, JOBS / "oneccl_faults.cpp", *flags)
    return ["env", *(f"{name}={value}" for name, value in variables.items()), built]


@pytest.mark.parametrize("scenario", CASES)
def test_a_program_gets_its_verdict(program, scenario, tmp_path):
    flags = ["--barriers"] * ("kernel" in scenario)
    assert_verdict(tmp_path, [*program, scenario, tmp_path], CASES[scenario], *flags, timeout=8)


def test_a_collective_behind_a_stuck_kernel_is_one_finding_that_names_the_kernel(program, tmp_path):
    outcome = check(tmp_path, [*program, "sticks_in_a_kernel", tmp_path], "--barriers", "--timeout=8")
    stall, fault = outcome.alarms
    assert (stall["code"], stall["kernel"]) == ("device-stall", "Shift")
    assert (stall["culprit_ranks"], stall["waiting_ranks"], fault["code"]) == ([2], [0, 1], "exit-before-barrier")

    # No barrier hangs a CPU. These are the same traces, as if a GPU had left them.
    device = stall["details"][-1].rpartition(", on ")[2].encode()
    for trace in tmp_path.glob("*.whyhang"):
        trace.write_bytes(trace.read_bytes().replace(device, b"Arc A770".ljust(len(device))))
    outcome = analyze(tmp_path, "--timeout=4")
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("exit-before-barrier", [2])
    assert "ranks 0, 1 wait for rank 2 in all_reduce" in outcome.text
    assert "hangs at a barrier in the kernel Shift" in outcome.text
