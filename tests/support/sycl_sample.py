"""What is expected of the sample of exit-before-barrier, which the tests of SYCL use too."""

import re

from harness import ROOT

SAMPLE = ROOT / "samples" / "exit_before_barrier"


def line_with(source, text):
    (number,) = [number for number, line in enumerate(source.read_text().splitlines(), 1) if text in line]
    return (source.name, number)


def losses(output):
    return re.findall(r"loss of row \d+: (.*)", output)


def assert_is_the_samples_fault(outcome):
    root = outcome.root
    assert (outcome.status, outcome.verdict) == (1, "hazard")
    assert (root["code"], root["severity"], root["kernel"]) == ("exit-before-barrier", "error", "CtcAlpha")
    assert (root["witness"]["block"], root["witness"]["arrived"], root["witness"]["absent"]) == ([0, 1, 0], 640, 384)
    assert line_with(SAMPLE / "broken.cpp", "if (row >= batch) return") in outcome.lines("culprit")
    assert line_with(SAMPLE / "broken.cpp", "group_barrier") in outcome.lines("waiting")
