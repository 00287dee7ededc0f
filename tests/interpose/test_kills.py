"""A trace survives SIGKILL at any moment."""

import pytest
from harness import SHIM, execute
from unruly import BUILT


@pytest.mark.parametrize(("seed", "kills"), [(1, 200), pytest.param(2, 2000, marks=pytest.mark.long)])
def test_every_trace_opens_and_holds_every_committed_record(seed, kills, tmp_path):
    result = execute(BUILT / "killed_writers", tmp_path / "traces", seed, kills, LD_PRELOAD=SHIM)
    assert (result.returncode, result.stderr) == (0, "")
    outcomes = [line.partition(" ") for line in result.stdout.splitlines()]
    assert [fault for _, _, fault in outcomes] == [""] * kills
    assert {"creating", "filling", "wrapped"} <= {moment for moment, _, _ in outcomes}
