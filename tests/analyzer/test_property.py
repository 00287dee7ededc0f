import pytest
from harness import ROOT, execute


@pytest.mark.long
@pytest.mark.parametrize("first_seed", range(1, 10_000, 2000))
def test_ten_thousand_random_programs(first_seed):
    result = execute(ROOT / "build/tests/unit_tests", "--gtest_filter=Property*", PROGRAMS=2000, FIRST_SEED=first_seed)
    assert result.returncode == 0, result.stdout
