"""What `doctor` and `selftest` say of the libraries beside PyTorch."""

import json
import os
import re

import pytest
from backends import ON_LOOPBACK, installed, python
from compilers import tool
from harness import WHYHANG, execute

pytestmark = pytest.mark.long


def on_path(mpi):
    libraries = [installed(mpi) / "lib", tool("icpx").parents[1] / "lib", installed("oneccl") / "lib"]
    return {
        **ON_LOOPBACK,
        "PATH": f"{installed(mpi)}/bin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
    }


def test_selftest_needs_no_pytorch_for_them():
    result = execute(WHYHANG, "selftest", "--format=json", "--", python(), **on_path("mpich"))
    checks = json.loads(result.stdout)["checks"]
    assert {check["name"] for check in checks if check["status"] == "passed"} == {"mpi", "paddle", "oneccl"}, checks
    assert result.returncode == 0


def test_doctor_has_a_line_for_each(tmp_path):
    variables = on_path("openmpi") | {"LD_LIBRARY_PATH": installed("openmpi") / "lib"}
    result = execute(WHYHANG, "doctor", "-o", tmp_path, "--", python(), **variables)
    assert re.findall(r"^(MPI|Paddle|oneCCL) +(\S+)", result.stdout, re.MULTILINE) == [("MPI", "ok"), ("Paddle", "ok")]
