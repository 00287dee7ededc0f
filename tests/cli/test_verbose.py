"""`analyze --verbose` says which rules were tried, and changes nothing else."""

import re

import pytest
from harness import ROOT
from reports import AWKWARD_NAME, ddp_hang, mismatch, report

pytestmark = pytest.mark.quick

RULES = re.findall(r"X\((\w+Rule), (\w+)\)", (ROOT / "src/analyzer/model/rule_list.h").read_text())


def test_the_rules_for_a_root_are_tried_in_order_until_one_applies(tmp_path):
    dumps = mismatch(tmp_path, f"/job/{AWKWARD_NAME}")
    quiet, verbose = report("json", dumps), report("json", dumps, "--verbose")
    assert (verbose.returncode, verbose.stdout, quiet.stderr) == (quiet.returncode, quiet.stdout, "")

    for_roots = [name for kind, name in RULES if kind in ("RootRule", "StepRule")]
    job, about_causes, about_root, about_kernels = re.split(r"\n(?! )", verbose.stderr.rstrip())
    root, *declined, applied = about_root.splitlines()
    assert about_causes.endswith("model_mismatch: finds nothing")
    assert about_kernels.endswith("kernel_faults: finds nothing")
    assert job == "job; processes: 4; DDP models: 0; roots: 1"
    assert root == "root mismatch, proven; callers: ranks 0-3; absent: none; bystanders: none"
    names = [re.fullmatch(r"  (\w+): declines, since .+", line)[1] for line in declined]
    assert names == for_roots[: for_roots.index("collective_mismatch")]
    assert applied == "  collective_mismatch: gives collective-mismatch"


def test_a_root_that_gets_no_rule_says_why(tmp_path):
    lines = report("text", ddp_hang(tmp_path), "--verbose").stderr.splitlines()
    assert "  output_not_in_loss: gives output-not-in-loss" in lines
    assert "  parameter_ready_twice: finds nothing" in lines
    assert "  no rule is tried, since it follows from a finding above" in lines
