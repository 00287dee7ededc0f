"""Every way to make, use and end an NCCL communicator, over the stand-in and over NVIDIA's NCCL."""

import re

import pytest
from harness import ROOT, analyze, check, execute
from real_nccl import PROGRAMS, VERSIONS, over

SCENARIOS = [
    *["init_rank", "init_config", "init_nonblocking", "init_grouped", "init_scalable", "init_all", "fixed_id"],
    *["split", "split_nonblocking", "split_grouped", "split_grouped_nonblocking", "split_watching_the_handle"],
    *["split_polled_by_another_thread", "split_in_a_failed_group", "init_retried_by_one_rank"],
    *["shrink", "shrink_nonblocking", "shrink_aborting", "revoke", "grow", "grow_nonblocking"],
    *["reuse_after_destroy", "reuse_after_abort", "rejected_arguments", "rejected_destroy"],
    *["nested_groups", "simulated_group", "reentry", "zero_counts", "premultiplied_sum"],
]


def cases(on_every_commit):
    """Each scenario on the stand-in and on both of NVIDIA's versions, of which the older cannot grow."""
    for version in ["stand-in", *VERSIONS]:
        marks = [] if version in on_every_commit else [pytest.mark.long]
        for scenario in SCENARIOS:
            if version != "older" or not scenario.startswith("grow"):
                yield pytest.param(scenario, version, marks=marks)


def run(folder, *arguments, version="stand-in"):
    command = [*over(version), PROGRAMS / "nccl_scenarios", *arguments]
    outcome = check(folder, command, WHYHANG_EMULATOR_MISMATCHES_COMPLETE=1)
    if "the command exited with status 77" in outcome.report["evidence"]["remarks"]:
        pytest.skip("the installed nccl.h is older than 2.29")
    return outcome


@pytest.mark.parametrize(("scenario", "version"), list(cases(on_every_commit=["stand-in", "older"])))
def test_legal_use_is_healthy(scenario, version, tmp_path):
    outcome = run(tmp_path, scenario, version=version)
    outcome.assert_healthy()
    # The stand-in complains of every call on a communicator that is in progress or destroyed.
    complaints = 1 if (scenario, version) == ("rejected_destroy", "stand-in") else 0
    assert outcome.log.count("emulator: ") == complaints, outcome.log


@pytest.mark.parametrize(("scenario", "version"), list(cases(on_every_commit=["newer"])))
def test_the_members_are_matched(scenario, version, tmp_path):
    for outcome in (run(tmp_path, scenario, "reduction", version=version), analyze(tmp_path)):
        assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("collective-mismatch", [2])
        assert "MAX" in outcome.text


@pytest.mark.parametrize("version", VERSIONS)
def test_the_stand_in_answers_as_nvidias_nccl_does(version):
    real, stand_in = (execute(*over(which), PROGRAMS / "nccl_answers") for which in (version, "stand-in"))
    assert (real.returncode, stand_in.returncode) == (0, 0), real.stderr + stand_in.stderr
    assert "ncclGroupEnd(): 5" in real.stdout
    assert stand_in.stdout.splitlines() == real.stdout.splitlines()


@pytest.mark.long
def test_the_device_is_still_followed_after_many_communicators(tmp_path):
    outcome = run(tmp_path, "come_and_go", "reduction")
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("collective-mismatch", [2])
    assert " is off" not in str(outcome.report["evidence"]["remarks"])


def test_a_zero_count_on_one_rank_shifts_its_later_calls(tmp_path):
    outcome = run(tmp_path, "zero_count_on_one_rank")
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("collective-mismatch", [2])
    assert all(word in outcome.text for word in ["float32[1]", "float32[2]", "collective 0 "]), outcome.text


def test_every_function_of_the_header_is_wrapped_or_ignored():
    commands = (ROOT / "build/compile_commands.json").read_text()
    headers = [ROOT / folder / "nccl.h" for folder in [*re.findall(r"-isystem (\S+)", commands), "/usr/include"]]
    header = next(path for path in headers if path.exists()).read_text()
    code = re.sub(r"/\*.*?\*/|//[^\n]*", "", header, flags=re.DOTALL)
    declared = set(re.findall(r"[\w*]\s+\**(nccl[A-Z]\w*)\s*\(", code))
    listed = re.findall(r'"(nccl[A-Z]\w*)"', (ROOT / "src/interpose/nccl/hook_table.h").read_text())
    assert {"ncclAllReduce", "ncclGetErrorString", "ncclGroupEnd"} <= declared
    assert declared - set(listed) == set()
    assert len(listed) == len(set(listed))
