"""Runs real PyTorch on the emulator. The scripts in jobs/ hold most of the assertions."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ports import free_port

JOBS = Path(__file__).with_name("jobs")
BUILT = Path(__file__).resolve().parents[2] / "build" / "emulator"
EMULATE = BUILT / "emulate"


@pytest.fixture(scope="module", autouse=True)
def emulator_can_run():
    if not EMULATE.exists():
        pytest.skip("the emulator is not built")
    check = emulate("--check", sys.executable)
    if check.returncode != 0:
        pytest.skip(check.stdout.strip())


def emulate(*arguments, **variables):
    command = [str(argument) for argument in (EMULATE, *arguments)]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", **variables}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as job:
        try:
            output, _ = job.communicate(timeout=180)
        except subprocess.TimeoutExpired:
            job.terminate()  # torchrun passes this on to its ranks, which it could not do with a kill.
            pytest.fail(f"the job hung:\n{job.communicate()[0]}")
    return subprocess.CompletedProcess(command, job.returncode, output)


def torchrun(ranks, script, *arguments, **variables):
    launcher = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    job = [f"--nproc-per-node={ranks}", JOBS / script, *arguments]
    return emulate("--numerics", sys.executable, *launcher, *job, **variables)


@pytest.mark.parametrize("initialisation", ["lazy", "eager"])
def test_collectives_give_the_right_values(initialisation):
    job = torchrun(3, "collectives.py", initialisation)
    assert job.returncode == 0, job.stdout
    assert "not emulated" not in job.stdout


@pytest.fixture(scope="module")
def training():
    return torchrun(2, "training.py", LD_PRELOAD=str(BUILT / "libemulator_spy.so"))


def test_ddp_and_fsdp_match_a_cpu_reference(training):
    assert training.returncode == 0, training.stdout
    assert "not emulated" not in training.stdout


def test_nccl_has_local_scope(training):
    assert "scope=local" in training.stdout
    assert "scope=global" not in training.stdout


def test_buckets_are_launched_from_the_autograd_threads(training):
    assert "thread=pt_autograd_0" in training.stdout
    assert "thread=pt_autograd_1" in training.stdout


@pytest.mark.long
def test_the_watchdog_fires_on_a_mismatch(tmp_path):
    job = torchrun(
        2, "mismatch.py", TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC="100", TORCH_FR_DUMP_TEMP_FILE=str(tmp_path / "dump")
    )
    assert job.returncode != 0
    assert "ran ahead" in job.stdout
    assert "timed out" in job.stdout or "collective operation timeout" in job.stdout


def test_numerics_on_one_device():
    job = emulate(sys.executable, JOBS / "one_device.py")
    assert job.returncode == 0, job.stdout


def test_graphs_on_non_blocking_communicators_with_guarded_memory():
    switches = {"WHYHANG_EMULATOR_GUARD_DEVICE_MEMORY": "1", "WHYHANG_EMULATOR_CONNECTING_BLOCKS": "1"}
    job = torchrun(2, "graphs.py", TORCH_NCCL_USE_COMM_NONBLOCKING="1", **switches)
    assert job.returncode == 0, job.stdout
    assert "emulator:" not in job.stdout


@pytest.fixture
def tracer():
    library = BUILT / "libemulator_tracer.so"
    if not library.exists():
        pytest.skip("the emulator has no CUPTI")
    return str(library)


def test_a_kernel_never_ends_under_numerics_and_cupti_names_it(tracer):
    job = emulate("--numerics", sys.executable, JOBS / "endless_kernel.py", LD_PRELOAD=tracer)
    assert job.returncode == 0, job.stdout
    assert re.search(r"tracer: module ELF\ntracer: cuLaunchKernel \w*spin_kernel\w* 0\+8\n", job.stdout), job.stdout


def test_a_kernel_never_ends_after_the_profiler_has_run():
    job = emulate(sys.executable, JOBS / "endless_kernel.py", WHYHANG_EMULATOR_GUARD_DEVICE_MEMORY="1")
    assert job.returncode == 0, job.stdout
    assert "not emulated" not in job.stdout


@pytest.mark.parametrize(
    ("options", "suffix", "modules"),
    [(["-arch=sm_80"], "", 1), (["-arch=compute_80", "--default-stream=per-thread"], "_ptsz", 0)],
    ids=["cubin", "ptx"],
)
def test_a_program_built_by_nvcc_runs(tmp_path, tracer, options, suffix, modules):
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not on PATH")
    version = subprocess.run(["nvcc", "--version"], capture_output=True, text=True, check=True).stdout
    major = re.search(r"release (\d+)", version)[1]
    if not (BUILT / "lib" / f"libcudart.so.{major}").exists():
        pytest.skip(f"nvcc is of CUDA {major}, and the emulator is not")
    program = tmp_path / "launches"
    subprocess.run(["nvcc", "-cudart=shared", *options, JOBS / "launches.cu", "-o", program], check=True)
    job = emulate(program, LD_PRELOAD=tracer)
    assert job.returncode == 0, job.stdout
    calls = ("cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel")
    launches = [f"tracer: {call}{suffix} mixed 0+1 8+8 16+16 32+4" for call in calls]
    assert job.stdout.splitlines() == ["tracer: module ELF"] * modules + launches


def test_the_launcher_keeps_what_the_environment_had(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('customised')")
    spy = str(BUILT / "libemulator_spy.so")
    script = "import os; print(os.environ['LD_PRELOAD'])"
    job = emulate(sys.executable, "-c", script, LD_PRELOAD=spy, PYTHONPATH=str(tmp_path))
    assert job.stdout.startswith(f"customised\n{spy}:")


@pytest.mark.parametrize(("cuda", "reason"), [(None, "built without CUDA"), ("11.8", "uses CUDA 11.8")])
def test_check_says_why_a_pytorch_cannot_run(tmp_path, cuda, reason):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch" / "__init__.py").write_text("raise AssertionError('imported')")
    (tmp_path / "torch" / "version.py").write_text(f"__version__ = '2.0'\ncuda = {cuda!r}")
    check = emulate("--check", sys.executable, PYTHONPATH=str(tmp_path))
    assert check.returncode == 1
    assert reason in check.stdout
    assert len(check.stdout.splitlines()) == 1
