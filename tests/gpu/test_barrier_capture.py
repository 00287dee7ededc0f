"""What only a GPU can show: which barriers hang it, and that kernels are seen however CUDA is linked."""

from pathlib import Path

import pytest
from compilers import built_once, nvcc, tool
from harness import check, prefix_for

pytestmark = pytest.mark.gpu
SOURCE = Path(__file__).with_name("programs") / "barriers.cu"
DIVERGES = "barrier-divergence"

# launch: verdict, findings
LAUNCHES = {
    "nobody_parts": ("healthy", []),
    "lanes_leave_before_a_shuffle": ("healthy", []),
    "warps_part": ("hazard", [(DIVERGES, "warning")]),
    "lanes_part": ("hang", [(DIVERGES, "error")]),
    "lanes_skip_a_shuffle": ("hang", [(DIVERGES, "error")]),
    "too_few_arrive": ("hang", [(DIVERGES, "error")]),
    "too_few_are_left": ("hang", [(DIVERGES, "error")]),
    "a_block_skips_the_grid": ("hang", [(DIVERGES, "error")]),
}


@pytest.mark.parametrize("flag", ["-cudart=static", "-cudart=shared", "-rdc=true"])
def test_a_launch_is_replayed_with_its_own_arguments(flag, tmp_path):
    prefix = prefix_for("gpu")
    program = nvcc(SOURCE, tmp_path / "program", flag, f"-Xlinker=-rpath={tool('nvcc').parents[1] / 'lib64'}")
    outcome = check(tmp_path, [*prefix, program, "threads_leave"], "--barriers")
    (finding,) = outcome.report["findings"]
    assert (outcome.status, finding["code"], finding["severity"]) == (0, "exit-before-barrier", "note")
    assert (finding["witness"]["arrived"], finding["witness"]["absent"]) == (96, 32)


@pytest.mark.parametrize("launch", LAUNCHES)
def test_the_gpu_hangs_where_the_table_says(launch, tmp_path, tmp_path_factory):
    command = [*prefix_for("gpu"), built_once(tmp_path_factory, nvcc, SOURCE), launch]
    outcome = check(tmp_path, command, "--barriers", "--timeout=10")
    said = [(finding["code"], finding["severity"]) for finding in outcome.report["findings"]]
    assert (outcome.verdict, said) == LAUNCHES[launch], outcome
