"""Runs real PyTorch on the emulator. The scripts in jobs/ hold most of the assertions."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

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
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={port}"]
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
