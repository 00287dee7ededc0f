"""Each version of Python compiles loops, handlers and comprehensions in its own way."""

import pytest
from branching_programs import judge

pytestmark = [pytest.mark.matrix, pytest.mark.long]


def test_the_branches_of_further_programs_are_named(tmp_path):
    named, wrong_alone = judge(tmp_path, 40)
    assert wrong_alone == []
    assert named >= 38
