"""The job must not notice the library, least of all when recording fails."""

import re
import sys

import pytest
from harness import JOBS, SHIM, WHYHANG, analyze, execute
from unruly import in_namespace, own_lines


def host(scenario):
    return [sys.executable, JOBS / "host_process.py", scenario]


def preloaded(folder, *command, **variables):
    return execute(*command, LD_PRELOAD=SHIM, WHYHANG_DIR=folder, WHYHANG_VERDICT=1, **variables)


def test_preloading_alone_records(tmp_path):
    result = execute(*host("trains"), LD_PRELOAD=SHIM, WHYHANG_VERDICT=1, cwd=tmp_path)
    assert (result.returncode, result.stdout, own_lines(result)) == (0, "done\n", [])
    (trace,) = (tmp_path / "whyhang-traces").iterdir()
    assert trace.stat().st_mode & 0o777 == 0o600
    analyze(trace.parent).assert_healthy()


def test_a_process_that_never_communicates_gets_no_thread_and_no_file(tmp_path):
    result = preloaded(tmp_path / "traces", "grep", "Threads", "/proc/self/status")
    assert result.stdout.split() == ["Threads:", "1"]
    assert list(tmp_path.iterdir()) == []


def test_a_full_disk_costs_one_line(tmp_path):
    on_tiny_disk = in_namespace(f"mount -t tmpfs -o size=64k tiny {tmp_path}")
    result = execute(*on_tiny_disk, WHYHANG, "check", "-o", tmp_path, "--", *host("trains"))
    (line,) = own_lines(result)
    assert "No space left" in line
    assert result.returncode == 3
    assert result.stdout.startswith("done\ninconclusive: nothing was recorded")


@pytest.mark.parametrize("obstacle", ["folder is a file", "file size limit"])
def test_a_trace_that_cannot_be_made_costs_one_line(obstacle, tmp_path):
    (tmp_path / "file").touch()
    if obstacle == "folder is a file":
        result = preloaded(tmp_path / "file", *host("trains"))
    else:
        result = preloaded(tmp_path, "sh", "-c", 'ulimit -f 1000 && exec "$@"', "sh", *host("trains"))
    assert (result.returncode, result.stdout, len(own_lines(result))) == (0, "done\n", 1)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize("snapshots", ["never", "always"])
def test_the_trace_is_whole_after_sigkill_and_untouched_by_forked_children(snapshots, tmp_path):
    (tmp_path / "local").mkdir()
    result = preloaded(tmp_path / "traces", *host("forks"), WHYHANG_SNAPSHOTS=snapshots, TMPDIR=tmp_path / "local")
    assert result.returncode == -9
    outcome = analyze(tmp_path / "traces", "--buckets")
    assert (outcome.status, outcome.report["evidence"]["remarks"]) == (3, ["rank 0 was killed or crashed"])
    assert [model["replicas"][0]["step"] for model in outcome.report["models"]] == [2, 2, 2]


def test_the_last_snapshot_replaces_the_live_file(tmp_path):
    (tmp_path / "local").mkdir()
    preloaded(tmp_path / "traces", *host("trains"), WHYHANG_SNAPSHOTS="always", TMPDIR=tmp_path / "local")
    assert list((tmp_path / "local").glob("whyhang*")) == []
    analyze(tmp_path / "traces").assert_healthy()


@pytest.mark.parametrize("snapshots", ["never", "always"])
def test_no_thread_of_ours_reads_the_environment_that_the_job_may_be_changing(snapshots, tmp_path):
    result = preloaded(tmp_path, *host("changes_its_environment"), WHYHANG_SNAPSHOTS=snapshots)
    assert (result.returncode, result.stdout) == (0, "done\n")


def test_an_exception_from_a_signal_handler_reaches_the_job(tmp_path):
    result = preloaded(tmp_path, *host("is_interrupted_in_the_adapter"))
    assert (result.stdout, own_lines(result)) == ("the job got its exception\ndone\n", [])


@pytest.mark.parametrize("scenario", ["intercepts_torch_functions", "returns_a_view_that_is_no_longer_valid"])
def test_the_job_does_not_notice_that_its_outputs_are_read(scenario, tmp_path):
    recorded = preloaded(tmp_path, *host(scenario))
    assert (recorded.returncode, recorded.stdout, own_lines(recorded)) == (0, execute(*host(scenario)).stdout, [])


def test_torch_compile_sees_the_same_frames(tmp_path):
    recorded = preloaded(tmp_path, *host("compiles"))
    assert (recorded.returncode, recorded.stdout) == (0, execute(*host("compiles")).stdout)
    assert analyze(tmp_path, "--buckets").report["models"][0]["replicas"][0]["step"] == 2


def test_it_exports_only_hooks_and_needs_only_the_c_runtime():
    exports = [line.split()[-1] for line in execute("nm", "-D", "--defined-only", SHIM).stdout.splitlines()]
    assert len(exports) > 50
    of_libc = "_exit|_Exit|quick_exit|f?exec[a-z]+|dlsym|dlclose|kill|killpg|sigaction|wait|wait3|wait4|waitid|waitpid"
    hooks = rf"nccl|cuda|ur[A-Z]|_ZN4c10d|_ZN5torch8autograd|({of_libc}|initModule|whyhang_start_recording)$"
    hooks += "|InitializeInjection$|cuptiSubscribe|MPI_Init|onecclCommInitRank|_ZN4sycl3_V15queueC"
    hooks += "|_ZNK4c10d18FlightRecorderHook|PyInit_libpaddle$|_ZN3egr8Backward|_ZN(3phi|6paddle)11distributed"
    assert [name for name in exports if not re.match(hooks, name)] == []
    needed = re.findall(r"NEEDED.*\[(.*?)\.so", execute("readelf", "-d", SHIM).stdout)
    assert "libgcc_s" in needed
    assert [name for name in needed if not re.fullmatch(r"lib(c|m|dl|pthread|gcc_s)|ld-linux.*", name)] == []


def test_it_leaves_the_unwinding_of_exceptions_to_the_job():
    defined = execute("nm", "--defined-only", SHIM).stdout
    assert "unw_step" in defined
    assert not re.findall(r" _Unwind_\w+", defined)
