"""What only a real driver can show: that kernels, their PTX and their arguments are seen however CUDA is linked."""

from pathlib import Path

import pytest
from compilers import nvcc
from harness import check, prefix_for


@pytest.mark.gpu
@pytest.mark.parametrize("flags", [["-cudart=static"], ["-cudart=shared"], ["-rdc=true"]], ids=str)
def test_a_launch_is_replayed_with_its_own_arguments(flags, tmp_path):
    prefix = prefix_for("gpu")
    program = nvcc(Path(__file__).with_name("programs") / "early_exit.cu", tmp_path / "program", *flags)
    outcome = check(tmp_path, [*prefix, program], "--barriers")
    (finding,) = outcome.report["findings"]
    assert (outcome.status, finding["code"], finding["severity"]) == (0, "exit-before-barrier", "note")
    assert (finding["witness"]["arrived"], finding["witness"]["absent"]) == (96, 32)
