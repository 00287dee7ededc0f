"""Storage that is full, read-only, tiny or gone costs the job at most one line."""

import fcntl
import os
import signal

import pytest
from harness import SHIM, WHYHANG, analyze, execute, finish, start, wait_until
from unruly import UNRULY_JOB, headers_in, in_namespace, unchanged

SNAPSHOTS = ["never", "always"]


def mounted(options, folder="traces"):
    return in_namespace(f"mkdir -p {folder} && mount -t tmpfs -o {options} small {folder}")


@pytest.mark.parametrize("snapshots", SNAPSHOTS)
@pytest.mark.parametrize(("options", "cause"), [("size=4k", "No space left"), ("ro", "Read-only file system")])
def test_a_folder_that_takes_no_trace(options, cause, snapshots, tmp_path):
    run = unchanged(tmp_path, "runs", "ls -A traces local", prefix=mounted(options), WHYHANG_SNAPSHOTS=snapshots)
    assert (cause in run.line, "WHYHANG_DIR or -o" in run.line) == (True, True)


@pytest.mark.parametrize("size", ["1m", "64m"])
def test_a_tiny_dev_shm_is_left_to_the_job(size, tmp_path):
    prefix = mounted(f"size={size}", "/dev/shm")
    run = unchanged(tmp_path, "runs", "df /dev/shm", prefix=prefix, WHYHANG_SNAPSHOTS="always", TMPDIR="not-absolute")
    assert ("in /dev/shm (No space left" in run.line, "TMPDIR" in run.line) == (True, True)


def test_a_tiny_dev_shm_does_not_matter_on_local_storage(tmp_path):
    unchanged(tmp_path, "runs", prefix=mounted("size=4k", "/dev/shm")).assert_whole()


FILL = "cat /dev/zero >traces/filling"


@pytest.mark.parametrize("snapshots", SNAPSHOTS)
def test_a_disk_that_fills_up_later(snapshots, tmp_path):
    command = f"{FILL}; ls traces/*.whyhang local/*/*.whyhang >kept"
    run = unchanged(tmp_path, "runs", command, prefix=mounted("size=80m"), WHYHANG_SNAPSHOTS=snapshots)
    assert (run.lines, ".whyhang" in (run.folder / "kept").read_text()) == ([], True)
    assert len(list((run.folder / "local").iterdir())) == (snapshots == "always")  # it has what the folder lacks


@pytest.mark.parametrize("scenario", ["runs", "reports_faults_and_loses_its_trace"])
def test_a_full_disk_that_has_not_kept_its_promise_of_space(scenario, tmp_path):
    command = f"fallocate --punch-hole --offset 5M --length 2M traces/*.whyhang; {FILL}"
    assert "is full or has failed" in unchanged(tmp_path, scenario, command, prefix=mounted("size=80m")).line


@pytest.mark.parametrize(("folder", "snapshots"), [("traces", "never"), ("local/*", "always")])
def test_a_rank_whose_disk_has_failed_is_not_taken_for_dead(folder, snapshots, tmp_path):
    # Readers go by the header, which a truncation at 5 MiB leaves as a failed disk would.
    run = unchanged(tmp_path, "runs", f"truncate --no-create --size=5M {folder}/*.whyhang", WHYHANG_SNAPSHOTS=snapshots)
    os.truncate(run.traces[0], 9 << 20)
    outcome = analyze(run.folder / "traces")
    assert (outcome.alarms, "recording stopped early" in str(outcome.report)) == ([], True), outcome


@pytest.mark.parametrize("snapshots", SNAPSHOTS)
@pytest.mark.parametrize("command", ["rm -rf traces local", "rm -rf traces; touch traces", "mv traces elsewhere"])
def test_a_folder_that_goes_away(command, snapshots, tmp_path):
    assert unchanged(tmp_path, "runs", command, WHYHANG_SNAPSHOTS=snapshots, WHYHANG_VERDICT=1).lines == []


def test_snapshots_resume_in_a_folder_that_is_made_anew(tmp_path):
    unchanged(tmp_path, "runs", "rm -rf traces; mkdir traces", WHYHANG_SNAPSHOTS="always").assert_whole()


def test_snapshots_go_on_after_the_local_folder_was_cleaned(tmp_path):
    unchanged(tmp_path, "runs", "rm -rf local/*; sleep 0.6", WHYHANG_SNAPSHOTS="always").assert_whole()


def test_a_limit_on_the_size_of_files_stops_the_snapshots_and_not_the_job(tmp_path):
    run = unchanged(tmp_path, "runs", "prlimit --pid $PPID --fsize=9000", WHYHANG_SNAPSHOTS="always")
    assert (run.lines, len(list((run.folder / "local").glob("*/*.whyhang")))) == ([], 1)


def start_in_one_local_folder(tmp_path, name):
    command = f"touch {name}; until [ -e go ]; do sleep 0.1; done"
    settings = {"WHYHANG_DIR": "traces", "WHYHANG_SNAPSHOTS": "always", "TMPDIR": tmp_path}
    process = start(UNRULY_JOB, "runs", command, cwd=tmp_path, LD_PRELOAD=SHIM, **settings)
    wait_until((tmp_path / name).exists)
    return process


def test_the_processes_of_a_host_share_one_file(tmp_path):
    processes = [start_in_one_local_folder(tmp_path, name) for name in "abc"]
    (tmp_path / "go").touch()
    assert [finish(process).returncode for process in processes] == [0] * 3
    (file,) = (tmp_path / "traces").glob("*.whyhang")
    headers = headers_in(file)
    assert {header["pid"]: header["state"] for header in headers} == {process.pid: "exited" for process in processes}
    assert list(tmp_path.glob("whyhang-*")) == []


def test_a_process_that_is_stopped_during_its_turn_holds_no_other_up(tmp_path):
    stopped, other = (start_in_one_local_folder(tmp_path, name) for name in "ab")
    with next(tmp_path.glob("whyhang-*/state")).open() as state:
        fcntl.flock(state, fcntl.LOCK_EX)  # as the stopped one would have
        stopped.send_signal(signal.SIGSTOP)
        wait_until(lambda: len(list((tmp_path / "traces").glob("*.whyhang"))) == 2)
        (tmp_path / "go").touch()
        assert finish(other).returncode == 0
    stopped.send_signal(signal.SIGCONT)
    assert finish(stopped).returncode == 0
    assert analyze(tmp_path / "traces").verdict == "healthy"


@pytest.mark.parametrize(("folder", "snapshots"), [("traces", "never"), ("local/*", "always")])
@pytest.mark.parametrize(("size", "then"), [("0", "true"), ("0", "sleep 0.7"), ("5M", "true")])
def test_a_trace_that_is_truncated(size, then, folder, snapshots, tmp_path):
    command = f"truncate --no-create --size={size} {folder}/*.whyhang; {then}"
    assert "truncated" in unchanged(tmp_path, "runs", command, WHYHANG_SNAPSHOTS=snapshots).line


def test_the_same_under_a_fault_handler_of_the_jobs(tmp_path):
    assert "truncated" in unchanged(tmp_path, "reports_faults_and_loses_its_trace", "truncate -cs0 traces/*").line


def test_a_ring_that_is_scribbled_over(tmp_path):
    command = "yes | head -c 3840k | dd of=$(ls traces/*.whyhang || echo none) bs=4k seek=1025 conv=notrunc"
    assert unchanged(tmp_path, "runs", command).lines == []


@pytest.mark.parametrize("damage", ["rm -r traces", "truncate --size=0 traces/*", "rm -r traces; touch traces"])
def test_run_ends_as_the_job_does_whatever_happens_to_the_folder(damage, tmp_path):
    job = [UNRULY_JOB, "runs", f"sleep 0.3; {damage}; sleep 0.7"]
    result = execute(WHYHANG, "run", "--on-hang=kill", "--timeout=0.1", "-o", "traces", "--", *job, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "sum: 799980000\n"), result.stderr
