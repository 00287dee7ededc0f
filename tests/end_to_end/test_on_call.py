"""Restarts, hooks, reports that stay current, and stragglers."""

import json
import re
import shlex
import shutil
import time

import pytest
from harness import (
    JOBS,
    WHYHANG,
    analyze,
    check,
    execute,
    finish,
    job,
    marked,
    processes_with,
    start,
    torchrun,
    wait_until,
)

SCRIPT = JOBS / "on_call.py"


def run(folder, *flags):
    return [WHYHANG, "run", "-o", folder / "traces", *flags, "--"]


def shell_words(command):
    return shlex.join(map(str, command))


def hook_into(folder):
    return f"--on-finding=cat >>{folder}/hooked"


def hooked(folder):
    return [json.loads(line) for line in (folder / "hooked").read_text().splitlines()]


def test_a_job_that_hangs_in_its_first_attempt_finishes_in_its_second(tmp_path):
    flags = ["--on-hang=kill", hook_into(tmp_path), "--format=json", "--report", tmp_path / "report"]
    command = torchrun("--max-restarts=2", SCRIPT, tmp_path, "deadlocks", "finishes")
    began = time.time()
    result = execute(*run(tmp_path, *flags), *command)
    assert (result.returncode, result.stdout.count("FINISHED")) == (0, 2), result.stderr
    assert result.stderr.count("[p2p-deadlock]") == 1
    (finding,) = hooked(tmp_path)
    assert (finding["code"], finding["severity"], finding["attempt"]) == ("p2p-deadlock", "error", 0)
    assert finding["time"] >= time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(began))
    for report in (json.loads((tmp_path / "report").read_text()), analyze(tmp_path / "traces").report):
        evidence = report["evidence"]
        assert (report["verdict"], evidence["ranks_recorded"], evidence["attempt"]) == ("hazard", 2, 1)
        assert [(each["code"], each["severity"]) for each in report["findings"]] == [("p2p-deadlock", "warning")]


@pytest.mark.long
def test_each_attempt_has_its_finding_and_knows_of_the_earlier_ones(tmp_path):
    command = torchrun("--max-restarts=3", SCRIPT, tmp_path, "raises", "sleeps", "sleeps", "finishes")
    result = execute(*run(tmp_path, "--on-hang=kill", "--timeout=8", hook_into(tmp_path)), *command)
    assert result.returncode == 0, result.stderr
    found = hooked(tmp_path)
    assert [(each["code"], each["attempt"]) for each in found] == [
        ("rank-failed", 0),
        ("rank-stuck", 1),
        ("rank-stuck", 2),
    ]
    assert re.search(r"the same line, on_call.py:\d+, failed before, in attempt 1", " ".join(found[2]["details"]))
    assert "the same host" in " ".join(found[1]["details"])


@pytest.mark.long
@pytest.mark.parametrize(
    ("script", "status", "words"),
    [
        ("{job} || {job}", 0, "the job finished in attempt 1"),
        ("{job}; {job} other_arguments", 1, "ending the job's ranks"),
        ("{job}; sleep 600", 1, "ending the command"),
        ("{job}; true", 1, "ending the job's ranks"),
    ],
)
def test_a_script_is_a_launcher_too(script, status, words, tmp_path):
    script = script.format(job=shell_words(job("on_call.py", tmp_path, "deadlocks", "finishes")))
    result = execute(*run(tmp_path, "--on-hang=kill"), "sh", "-c", script)
    assert (result.returncode, words in result.stderr) == (status, True), result.stderr
    assert processes_with(str(tmp_path / "traces")) == []


@pytest.mark.long
@pytest.mark.parametrize("hook", ["sleep 20", "kill 0", "timeout 20 yes", "no-such-command"])
def test_a_hook_can_neither_block_nor_end_the_job(hook, tmp_path):
    command = torchrun("--max-restarts=1", SCRIPT, tmp_path, "deadlocks", "finishes")
    result = execute(*run(tmp_path, "--on-hang=kill", "--on-finding", hook), *command)
    assert (result.returncode, result.stdout.count("FINISHED")) == (0, 2), result.stderr[-3000:]
    assert ("exited with status 127" in result.stderr) == (hook == "no-such-command")


@pytest.mark.long
def test_what_a_hook_leaves_running_outlives_the_kill(tmp_path):
    hook = f"--on-finding=(sleep 8; touch {tmp_path}/paged) >/dev/null 2>&1 &"
    assert execute(*run(tmp_path, "--on-hang=kill", hook), *job("on_call.py", tmp_path, "deadlocks")).returncode == 1
    assert wait_until((tmp_path / "paged").exists)


@pytest.mark.quick
def test_a_report_that_cannot_be_written_is_refused_before_the_job_starts(tmp_path):
    result = execute(*run(tmp_path, "--report", tmp_path / "no/folder"), "touch", tmp_path / "started")
    assert (result.returncode, "--report" in result.stderr, (tmp_path / "started").exists()) == (2, True, False)


def metrics_in(path):
    rows = re.findall(r'^whyhang_(\w+)\{traces="[^"]*",?(.*)\} (\S+)$', path.read_text(), re.MULTILINE)
    return {(name, labels) if labels else name: float(value) for name, labels, value in rows}


def watch_a_straggler(folder, scenario):
    log = folder / "log"
    command = [
        *run(folder, "--format=prometheus", "--report", folder / "job.prom"),
        *job("on_call.py", folder, scenario),
    ]
    log.touch()
    process = start("sh", "-c", 'exec "$@" 2>"$0"', log, *command)
    try:
        wait_until(lambda: "note[straggler]" in log.read_text() or process.poll() is not None)
        wait_until(lambda: "loses its time here" in log.read_text() or process.poll() is not None)
        wait_until(lambda: ("findings", 'code="straggler",severity="note"') in metrics_in(folder / "job.prom"))
        return log.read_text(), metrics_in(folder / "job.prom"), process
    except BaseException:
        process.terminate()
        raise


def assert_names_the_line_and_the_times(told):
    ((_, line),) = marked("on_call.py", "culprit")
    assert f"on_call.py:{line}" in told, told
    step, own, peers = map(
        float, re.search(r"step takes (\S+) s: rank 1.* for (\S+) s.* rank 0.* for (\S+) s", told).groups()
    )
    assert step >= own > 1.5 * peers


def test_a_straggler_is_told_while_the_job_runs_and_the_metrics_follow(tmp_path):
    told, metrics, process = watch_a_straggler(tmp_path, "trains_until_told")
    (tmp_path / "stop").touch()
    assert finish(process).returncode == 0
    assert_names_the_line_and_the_times(told)
    assert (metrics["running"], metrics["state", 'state="healthy"'], metrics["step"] >= 5) == (1, 1, True)
    assert "time_since_progress_seconds" in metrics
    assert metrics_in(tmp_path / "job.prom")["running"] == 0
    assert (tmp_path / "job.prom").stat().st_mode == (tmp_path / "stop").stat().st_mode
    if shutil.which("promtool"):
        verdict = execute("sh", "-c", 'promtool check metrics <"$0"', tmp_path / "job.prom")
        assert verdict.returncode == 0, verdict.stderr
    assert execute(WHYHANG, "analyze", "--format=hosts", tmp_path / "traces").stdout == ""

    events = json.loads(execute(WHYHANG, "analyze", "--format=perfetto", tmp_path / "traces").stdout)["traceEvents"]
    ranks = {event["pid"]: event["args"]["name"][:6] for event in events if event["name"] == "process_name"}
    shown = {(ranks[event["pid"]], event["name"]) for event in events if event["ph"] != "M"}
    assert {("rank 0", "waits for rank 1"), ("rank 1", "step 3"), ("rank 1", "note[straggler]")} <= shown
    assert ("rank 0", "all_reduce of bucket 0") in shown


@pytest.mark.long
@pytest.mark.parametrize("scenario", ["pipes_until_told", "turns_slow_late"])
def test_a_straggler_in_a_pipeline_or_late_in_a_job(scenario, tmp_path):
    told, _, process = watch_a_straggler(tmp_path, scenario)
    process.terminate()
    for rank in processes_with(str(tmp_path / "traces")):
        execute("kill", rank)
    finish(process)
    assert_names_the_line_and_the_times(told)
    assert told.count("loses its time here") == 1
    assert told.count("note[straggler]") <= 2
    assert ("(stage 1)" in told) == (scenario == "pipes_until_told")


def test_an_ecc_error_keeps_its_words_and_names_its_host(tmp_path):
    root = check(tmp_path / "traces", job("on_call.py", tmp_path, "loses_its_memory")).root
    assert (root["culprit_ranks"], root["hosts_failed"]) == ([1], True)
    assert "uncorrectable ECC error" in " ".join(root["details"])
    assert execute(WHYHANG, "analyze", "--format=hosts", tmp_path / "traces").stdout == root["hosts"][0] + "\n"
    assert not any(b"secret 4711" in trace.read_bytes() for trace in (tmp_path / "traces").glob("*.whyhang"))
