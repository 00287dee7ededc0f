"""`check` ends the job's processes, and no others, and `run` passes signals on."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest
from harness import JOBS, WHYHANG, check, execute, finish, marked, start


def test_spares_the_children_that_the_shell_left_it(tmp_path):
    result = execute("bash", "-c", 'exec "$0" check -o "$1" -- true > >(cat)', WHYHANG, tmp_path)
    assert "inconclusive" in result.stdout


# A shell would run its trap once for two signals in a row, and so would Python.
COUNTS_SIGNALS = """
import os, signal, sys
if sys.argv[1] == "setsid":
    os.setsid()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGUSR2])
print(os.getpid(), flush=True)
while signal.sigwait([signal.SIGUSR1, signal.SIGUSR2]) == signal.SIGUSR1:
    print("got it", flush=True)
"""


def as_slurm_does(process):
    """Every process of the step, one after another."""
    children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
    for each in [*map(int, children), process]:
        os.kill(each, signal.SIGUSR1)
        time.sleep(0.02)


SENDERS = {
    "to every process": as_slurm_does,
    "to the group": lambda process: os.killpg(process, signal.SIGUSR1),
    "to whyhang alone": lambda process: os.kill(process, signal.SIGUSR1),
}


@pytest.mark.parametrize("session", ["shared", "setsid"])
def test_a_signal_arrives_once_however_it_is_sent(session, tmp_path):
    process = start("setsid", WHYHANG, "run", "-o", tmp_path, "--", sys.executable, "-c", COUNTS_SIGNALS, session)
    process.stdout.readline()
    for send in SENDERS.values():
        time.sleep(0.6)
        send(process.pid)
    time.sleep(0.6)
    process.send_signal(signal.SIGUSR2)
    assert finish(process).stdout == "got it\n" * len(SENDERS)


def started_by_rank_0(scenario):
    return [sys.executable, JOBS / "starts_its_peers.py", scenario]


def test_ranks_may_end_a_moment_after_the_command(tmp_path):
    check(tmp_path, started_by_rank_0("healthy")).assert_healthy()


@pytest.mark.parametrize("scenario", ["leaves_early", "leaves_early_and_peers_catch_it"])
def test_check_sees_what_follows_the_end_of_the_command(scenario, tmp_path):
    outcome = check(tmp_path, started_by_rank_0(scenario))
    assert (outcome.status, outcome.root["culprit_ranks"]) == (1, [0])
    assert outcome.lines("waiting") == marked("starts_its_peers.py", "waiting")


def test_run_sees_what_follows_the_end_of_the_command(tmp_path):
    result = execute(WHYHANG, "run", "-o", tmp_path, "--", *started_by_rank_0("leaves_early"))
    assert result.returncode == 0
    assert "error[collective-missing]: rank 0 " in result.stderr


def test_a_rank_that_stays_on_is_not_awaited_for_ever(tmp_path):
    outcome = check(tmp_path, started_by_rank_0("peers_stay_on"))
    assert (outcome.verdict, outcome.alarms) == ("inconclusive", [])
    assert "while ranks were still running" in outcome.report["evidence"]["remarks"][-1]
