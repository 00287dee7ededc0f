"""Descriptors are the job's to close and reuse."""

import pytest
from harness import quick_and_long, wait_until
from unruly import BUILT, library_beside_a_reporter, unchanged

KERNELS = {"new": [], "old": [BUILT / "without_system_calls", "close_range", "--"]}


@pytest.mark.parametrize("kernel", quick_and_long(KERNELS))
def test_a_job_may_close_and_reuse_them_all(kernel, tmp_path):
    run = unchanged(tmp_path, "closes_and_reuses_all", prefix=KERNELS[kernel])
    assert run.output.endswith("unlocked: 0\n")
    run.assert_whole()


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_jobs_table_is_left_alone(kernel, tmp_path):
    run = unchanged(tmp_path, "owns_its_table", prefix=KERNELS[kernel], WHYHANG_SNAPSHOTS="always")
    assert run.output.endswith("read after the writer has closed: 0\nclosed by other threads: 0\n")
    run.assert_whole()


def test_it_records_where_no_thread_can_have_a_table_of_its_own(tmp_path):
    prefix = [BUILT / "without_system_calls", "close_range", "unshare", "--"]
    unchanged(tmp_path, "closes_and_reuses_all", "whatever the lock", prefix=prefix).assert_whole()
    unchanged(tmp_path / "bare", "has_no_standard_streams", prefix=prefix).assert_whole()


def test_a_rank_that_reads_its_own_trace_does_not_look_dead(tmp_path):
    assert unchanged(tmp_path, "reads_its_trace").output == "unlocked: 0\n"


def test_closed_standard_streams_stay_closed(tmp_path):
    unchanged(tmp_path, "has_no_standard_streams").assert_whole()


def test_a_job_with_no_descriptor_left_is_recorded(tmp_path):
    unchanged(tmp_path, "has_no_descriptor_left").assert_whole()


@pytest.mark.parametrize(("when", "folder"), [("and loses its trace", "traces"), ("early", "/dev/null/traces")])
def test_no_line_lands_in_a_file_that_took_the_number_of_stderr(when, folder, tmp_path):
    run = unchanged(tmp_path, "reuses_stderr", when, status=3, WHYHANG_DIR=folder)
    assert (run.output, (run.folder / "data").read_text()) == ("descriptor: 2\n", "")


def test_the_reporter_does_not_get_that_file_either(tmp_path):
    library = library_beside_a_reporter(tmp_path, f"readlink /proc/$$/fd/2 >{tmp_path}/stderr")
    unchanged(tmp_path, "reuses_stderr", status=3, library=library, WHYHANG_VERDICT=1)
    assert wait_until(lambda: (tmp_path / "stderr").exists() and (tmp_path / "stderr").read_text()) == "/dev/null\n"


def test_a_redirected_stderr_gets_the_line(tmp_path):
    run = unchanged(tmp_path, "redirects_stderr")
    assert (run.folder / "data").read_text().startswith("whyhang: not recording this process")


@pytest.mark.parametrize("stderr", ["pipe", "file at its limit"])
def test_a_line_that_cannot_be_written_raises_no_signal(stderr, tmp_path):
    run = unchanged(tmp_path, "has_a_stderr_that_signals", stderr, WHYHANG_DIR="/dev/null/traces")
    assert run.output.endswith("signals pending: 0\n")
