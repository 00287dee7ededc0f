"""Runs jobs over MPI, Paddle and oneCCL, using what scripts/setup-backends installs."""

import os
import subprocess

import pytest
from harness import ROOT, check
from ports import free_port
from scenarios import quoted_in

JOBS = ROOT / "tests" / "backends" / "jobs"
ON_LOOPBACK = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "UCX_TLS": "self,sm", "HYDRA_IFACE": "lo"}


def installed(name):
    """Its folder. Without it a test is skipped, but in CI it fails."""
    script = ROOT / "scripts" / "setup-backends"
    folder = subprocess.run([script, "--where", name], capture_output=True, text=True).stdout.strip()
    if not folder:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is missing; run scripts/setup-backends --all")
    return ROOT / folder


def python():
    return installed("python") / "bin" / "python"


def mpiexec(mpi, ranks=3):
    folder = installed(mpi)
    variables = [f"{name}={value}" for name, value in {**ON_LOOPBACK, "LD_LIBRARY_PATH": folder / "lib"}.items()]
    flags = ["--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,sm", "--mca", "pml", "ob1"]
    return ["env", *variables, folder / "bin" / "mpiexec", *(flags if mpi == "openmpi" else []), "-n", ranks]


def paddle_launch(folder, ranks=3):
    address = ["--host", "127.0.0.1", "--master", f"127.0.0.1:{free_port()}"]
    launcher = [python(), "-m", "paddle.distributed.launch", "--nproc_per_node", ranks, "--log_dir", folder / "logs"]
    return ["env", "PADDLE_DISTRI_BACKEND=gloo", *launcher, *address]


def assert_verdict(folder, command, case, *flags, timeout=2, **variables):
    """A case is None for a healthy job, or the code, the culprits, and words in the finding or its quoted source.

    Only rank-stuck and the stalls wait for the timeout. Any other finding must be a proof.
    """
    is_stall = case is not None and ("stuck" in case[0] or "stall" in case[0])
    outcome = check(folder, command, f"--timeout={timeout if is_stall else 60}", *flags, **variables)
    if case is None:
        outcome.assert_healthy()
        return outcome
    code, culprits, *words = case
    root = outcome.root
    text = " ".join([root["help"], *quoted_in(root)])
    assert (root["code"], root["culprit_ranks"], root["proven"]) == (code, culprits, not is_stall), root
    assert [word for word in words if word not in text] == [], text
    return outcome
