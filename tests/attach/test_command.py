"""How attach finds jobs, what it does where it may not read, and that it does them no harm."""

import contextlib
import os
import re
import signal
import sys
from pathlib import Path

import pytest
from cluster import hosts, require
from harness import JOBS, WHYHANG, analyze, execute, finish, job, outcome_of, start, torchrun, wait_until
from ports import free_port

SCRIPT = JOBS / "unprepared.py"


def attach(*arguments, prefix=()):
    return outcome_of(execute(*prefix, WHYHANG, "attach", "--format=json", "--timeout=2", *arguments))


def attach_until(is_wanted, *arguments, **options):
    return wait_until(lambda: outcome if is_wanted(outcome := attach(*arguments, **options)) else None)


def is_blamed(outcome):
    return outcome.alarms and outcome.root["code"] == "rank-stuck"


def family_of(process):
    listings = Path(f"/proc/{process}/task").glob("*/children")
    return [
        process,
        *(each for file in listings for child in file.read_text().split() for each in family_of(int(child))),
    ]


@contextlib.contextmanager
def running(command, **variables):
    process = start(*command, **variables)
    try:
        yield process
    finally:
        for each in family_of(process.pid) if process.poll() is None else ():
            os.kill(each, signal.SIGKILL)
        process.communicate()


@pytest.mark.quick
def test_a_process_that_is_no_job_is_told_from_none_at_all():
    with running(["sleep", "60"]) as sleeper:
        outcome = attach(sleeper.pid)
    assert (outcome.status, outcome.verdict) == (3, "inconclusive")
    assert "give the pid of the launcher" in outcome.report["evidence"]["remarks"][0]
    result = execute(WHYHANG, "attach", sleeper.pid)
    assert (result.returncode, f"there is no process {sleeper.pid}" in result.stderr) == (2, True)


def test_a_rank_that_cannot_be_read_is_neither_taken_for_gone_nor_for_no_rank(tmp_path):
    ready = tmp_path / "ready"
    with running(job(SCRIPT, "cannot_be_read"), READY=ready) as hung:
        unreadable = wait_until(lambda: ready.exists() and ready.read_text())
        outcomes = [attach(hung.pid), attach(unreadable)]
    for outcome in outcomes:
        assert "rank-died" not in [finding["code"] for finding in outcome.alarms]
        assert f"pid {unreadable} has too many objects" in str(outcome.report["evidence"]["remarks"])


@pytest.mark.long
def test_a_job_that_is_attached_to_a_hundred_times_trains_the_same_weights(tmp_path):
    def digests(process):
        result = finish(process)
        assert result.returncode == 0, result.stderr
        return sorted(re.findall(r"digest .*", result.stdout))

    command, hurry = job(SCRIPT, "trains_until_told"), tmp_path / "hurry"
    with running(command, HURRY=hurry) as watched:
        attach_until(lambda outcome: outcome.verdict == "healthy", watched.pid)
        for look in range(100):
            outcome = attach(watched.pid, *["--native-stacks"] * (look % 2))
            assert (outcome.status, outcome.alarms) == (0, []), outcome.report
            assert "making progress" in outcome.report["evidence"]["remarks"][0]
        hurry.touch()
        weights = digests(watched)
    assert len(weights) == 2
    assert weights == digests(start(*command, HURRY=hurry))


@pytest.mark.long
def test_a_spinning_thread_is_stopped_only_on_request():
    with running(job(SCRIPT, "spins")) as hung:
        assert attach_until(is_blamed, hung.pid).root["stacks"][0]["native"] == []
        assert "sre" in " ".join(attach(hung.pid, "--native-stacks").root["stacks"][0]["native"])
        assert "spinning" in attach(hung.pid).text


@pytest.mark.long
@pytest.mark.parametrize(("version", "remark"), [("3.1.0", "PyTorch 3.1.0 are unknown"), ("2.2.0", "built otherwise")])
def test_a_layout_that_is_unknown_or_does_not_fit_leaves_the_stacks(version, remark, tmp_path):
    lines = ["import runpy, sys, torch", f"torch.version.__version__, sys.path[0] = '{version}', '{JOBS}'"]
    (tmp_path / "other.py").write_text("\n".join([*lines, f"runpy.run_path('{SCRIPT}')"]))
    with running(job(tmp_path / "other.py", "sticks", ranks=3)) as hung:
        outcome = attach_until(is_blamed, hung.pid)
    assert (outcome.root["culprit_ranks"], outcome.root["waiting_ranks"]) == ([2], [0, 1])
    assert remark in outcome.report["evidence"]["remarks"][0]


@pytest.mark.long
def test_without_permission_it_names_the_remedy_and_uses_what_procfs_gives():
    require("setpriv")
    with running(torchrun(SCRIPT, "stops")) as hung:
        attach_until(lambda outcome: outcome.alarms, hung.pid)
        as_another = attach(
            hung.pid,
            prefix=[
                "setpriv",
                "--euid=65534",
                "--ruid=65534",
                "--inh-caps=+dac_override",
                "--ambient-caps=+dac_override",
            ],
        )
        in_a_container = attach(hung.pid, prefix=["setpriv", "--bounding-set=-sys_ptrace"])
    assert (as_another.status, in_a_container.status) == (3, 3)
    assert "it belongs to root" in str(as_another.report)
    assert "SYS_PTRACE" in str(in_a_container.report)
    assert re.search(r"stopped: (rank 1 \()?pid", str(in_a_container.report))


@pytest.mark.long
def test_hosts_are_read_apart_and_analyzed_together(tmp_path):
    with hosts(tmp_path, "node-a", "node-b") as nodes:
        port = free_port()
        for number, node in enumerate(nodes):
            options = [
                "--nnodes=2",
                f"--node-rank={number}",
                "--nproc-per-node=2",
                "--master-addr=10.0.0.1",
                f"--master-port={port}",
            ]
            launcher = [sys.executable, "-m", "torch.distributed.run", *options]
            node.start(*launcher, SCRIPT, "leaves_out_a_head", log=tmp_path / "log", GLOO_SOCKET_IFNAME="link0")

        def read_all():
            for node in nodes:
                execute(*node.inside(WHYHANG, "attach", "--timeout=2", "-o", node.folder))
            outcome = list((tmp_path / "shared").iterdir()) and analyze(tmp_path / "shared")
            return outcome and outcome.alarms and outcome.root["proven"] and outcome

        through_a_folder = wait_until(read_all)
        (tmp_path / "lines").write_text(
            "".join(node.run(WHYHANG, "attach", "--timeout=2", "-o", "-") for node in nodes)
        )
        from_the_host = attach(*(node.started[0].pid for node in nodes))

        nodes[0].start(*job(SCRIPT, "sticks"), log=tmp_path / "log")
        asked = wait_until(
            lambda: (result := execute(*nodes[0].inside(WHYHANG, "attach", "--timeout=1"))).returncode == 2 and result
        )
    for outcome in (through_a_folder, analyze(tmp_path / "lines"), from_the_host):
        assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("unused-parameter", [3])
        assert "dist.barrier()" in outcome.sources("culprit")
    assert "2 of 4 ranks of" in asked.stderr
    assert "2 jobs are running here" in asked.stderr
