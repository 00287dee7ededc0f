"""NCCL's profiler interface as a second source, with NVIDIA's own NCCL calling it."""

import shutil

import pytest
from cluster import require
from harness import WHYHANG, analyze, check, execute, quick_and_long
from real_nccl import PROGRAMS, VERSIONS, out_of_sight, over
from test_nccl_api import SCENARIOS

STATIC = pytest.param("static", marks=pytest.mark.long)
UNSEEN = [*quick_and_long(VERSIONS), STATIC]
ONLY_THE_PROFILER = "NCCL is seen through its profiler interface alone"


def assert_healthy_by_the_profiler(outcome):
    assert (outcome.status, outcome.verdict, outcome.alarms) == (0, "healthy", []), outcome
    (remark,) = outcome.report["evidence"]["remarks"]
    assert remark.startswith(ONLY_THE_PROFILER)
    assert "whyhang: " not in outcome.log


def ways_to_meet():
    quick = [
        "init_rank",
        "split_nonblocking",
        "nested_groups",
        "simulated_group",
        "split_in_a_failed_group",
        "init_all",
    ]
    for version in ["newer", "static"]:
        for scenario in SCENARIOS:
            # NCCL calls ncclBroadcast for pncclBcast, by the name that is hooked.
            if (scenario, version) != ("reentry", "newer"):
                yield pytest.param(
                    scenario, version, marks=[] if scenario in quick and version == "newer" else [pytest.mark.long]
                )


@pytest.mark.parametrize(("scenario", "version"), list(ways_to_meet()))
def test_a_mismatch_is_found_where_no_hook_sees_the_calls(scenario, version, tmp_path, tmp_path_factory):
    outcome = check(tmp_path, [*out_of_sight(version, "nccl_scenarios", tmp_path_factory), scenario, "count"])
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("collective-mismatch", [2])
    assert "all_reduce(float32[2]) where" in outcome.text


@pytest.mark.parametrize("version", UNSEEN)
@pytest.mark.parametrize(
    ("scenario", "code", "culprits"),
    [
        ("other_count_in_a_group", "collective-mismatch", [2]),
        ("sends_too_much", "collective-mismatch", [2, 3]),
        ("absent_from_a_nonblocking_collective", "rank-stuck", [2]),
        ("absent_after_a_broadcast", "rank-stuck", [2]),
        pytest.param("absent_from_a_broadcast", "rank-stuck", [2], marks=pytest.mark.long),
        pytest.param("absent_from_a_later_transfer", "rank-stuck", [2], marks=pytest.mark.long),
        pytest.param("absent_from_a_first_transfer", "stall-unexplained", [], marks=pytest.mark.long),
    ],
)
def test_faults_where_no_hook_sees_the_calls(scenario, code, culprits, version, tmp_path, tmp_path_factory):
    outcome = check(tmp_path, [*out_of_sight(version, "nccl_faults", tmp_path_factory), scenario], "--timeout=2.5")
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == (code, culprits), outcome


@pytest.mark.parametrize("version", UNSEEN)
@pytest.mark.parametrize("blocking", ["0", "1"], ids=["", "CUDA_LAUNCH_BLOCKING"])
@pytest.mark.parametrize("scenario", ["groups_written_differently", "all_abort_and_start_again"])
def test_lookalikes_where_no_hook_sees_the_calls(scenario, blocking, version, tmp_path, tmp_path_factory):
    command = [*out_of_sight(version, "nccl_faults", tmp_path_factory), scenario]
    assert_healthy_by_the_profiler(check(tmp_path, command, CUDA_LAUNCH_BLOCKING=blocking))


def test_a_marker_may_wait_for_a_callback_that_announces_a_task(tmp_path, tmp_path_factory):
    command = [*out_of_sight("newer", "nccl_faults", tmp_path_factory), "many_calls"]
    variables = {"CUDA_LAUNCH_BLOCKING": 1, "WHYHANG_EMULATOR_DRIVER_EVENTS": "record-waits"}
    assert check(tmp_path, command, "--timeout=10", **variables).status == 0


@pytest.mark.parametrize(
    ("variables", "remedy"),
    [
        ({"WHYHANG_NCCL_PROFILER": "0"}, "WHYHANG_NCCL_PROFILER is 0"),
        ({"NCCL_PROFILER_PLUGIN": "none"}, "unset it"),
        ({"NCCL_PROFILER_PLUGIN": PROGRAMS / "libusers_plugin_v4.so", "USERS_PLUGIN_MASK": 2}, "is of version 4"),
    ],
    ids=["turned off", "forbidden", "taken by an old plugin"],
)
def test_each_rank_says_why_it_is_not_seen(variables, remedy, tmp_path, tmp_path_factory):
    command = [*out_of_sight("newer", "nccl_scenarios", tmp_path_factory), "init_rank"]
    outcome = check(tmp_path, command, **variables)
    assert (outcome.verdict, outcome.log.count("and are not seen"), outcome.log.count(remedy)) == (
        "inconclusive",
        4,
        4,
    ), outcome


@pytest.mark.parametrize("version", quick_and_long(VERSIONS))
@pytest.mark.parametrize(
    ("scenario", "hosts", "links"),
    [
        ("dead_link", ["node-2", "node-3"], [(2, 3)]),
        ("dead_host", ["node-2"], [(1, 2), (2, 3)]),
        ("starved_by_a_kernel", [], []),
    ],
)
def test_a_stalled_transfer_names_its_hosts(scenario, hosts, links, version, tmp_path):
    require()
    outcome = check(tmp_path, [*over(version), PROGRAMS / "nccl_faults", scenario], "--nccl-profiler", "--timeout=2.5")
    assert (outcome.root["code"], outcome.root["culprit_ranks"], outcome.root["hosts"]) == (
        "transport-stall",
        [],
        hosts,
    )
    assert outcome.text.count("does not reach") == len(links)
    for sender, receiver in links:
        assert f"rank {sender} on node-{sender} sends does not reach rank {receiver} on node-{receiver}" in outcome.text
    assert ("holds nothing up" in outcome.text) == (not links)


def test_without_the_flag_nccl_is_given_no_plugin(tmp_path):
    command = ["stdbuf", "-oL", *over("newer"), PROGRAMS / "nccl_scenarios", "init_rank"]
    for flags in ([], ["--nccl-profiler"]):
        outcome = check(tmp_path, command, *flags, NCCL_DEBUG="INFO")
        outcome.assert_healthy()
        assert ("Loaded whyhang" in outcome.log) == bool(flags)


def lines_of_the_plugin(log):
    return sorted(line for line in log.splitlines() if line.startswith("plugin of rank"))


TASKS, STEPS, LAUNCHES, REFUSES = 0x6, 0x10, 0x800, 0
# how NCCL finds it: the file, and NCCL_PROFILER_PLUGIN
PLACES = {
    "by path": ("mine.so", "{folder}/mine.so"),
    "by name": ("libnccl-profiler-mine.so", "mine"),
    "by default": ("libnccl-profiler.so", ""),
    "in the network plugin": ("libnccl-net.so", ""),
}


@pytest.mark.parametrize(
    ("version", "mask", "place", "is_hooked"),
    [
        (3, TASKS, "by path", True),
        (4, STEPS, "by name", True),
        (5, TASKS, "by default", True),
        (5, STEPS | LAUNCHES, "by default", False),
        (7, TASKS, "by path", False),
        (7, TASKS, "in the network plugin", False),
        (7, REFUSES, "by path", False),
    ],
)
def test_the_users_plugin_gets_what_it_gets_by_itself(version, mask, place, is_hooked, tmp_path, tmp_path_factory):
    file, choice = PLACES[place]
    shutil.copy(PROGRAMS / f"libusers_plugin_v{version}.so", tmp_path / file)
    variables = {"USERS_PLUGIN_MASK": mask, "LD_LIBRARY_PATH": tmp_path}
    if choice:
        variables["NCCL_PROFILER_PLUGIN"] = choice.format(folder=tmp_path)
    if is_hooked:
        variables.update(WHYHANG_NCCL_PROFILER=1, USERS_PLUGIN_LATER_WANTS_LAUNCHES=1)
        command = [*over("newer"), PROGRAMS / "nccl_scenarios", "nested_groups", "reduction"]
    else:
        command = [*out_of_sight("newer", "nccl_scenarios", tmp_path_factory), "nested_groups", "count"]
    watched = execute(WHYHANG, "run", "-o", tmp_path / "traces", "--", *command, **variables)
    alone = lines_of_the_plugin(execute(*command, **variables).stderr)
    assert len(alone) == (0 if mask == REFUSES else 4)
    assert lines_of_the_plugin(watched.stderr) == alone
    root = analyze(tmp_path / "traces").root
    assert (root["code"], root["culprit_ranks"]) == ("collective-mismatch", [2])
