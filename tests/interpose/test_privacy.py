"""What is written is private to its user, and never reached through another user's link."""

import os
import stat

import pytest
from harness import SHIM, WHYHANG, execute, finish, start, wait_until
from unruly import STRANGER, UNRULY_JOB, library_beside_a_reporter, needs_root, own_lines

WITHOUT_UMASK = ["sh", "-c", 'umask 0 && exec "$@"', "sh"]


@pytest.fixture
def public(tmp_path):
    """A folder that anyone can write to. It is not sticky, so the kernel protects no link in it."""
    (tmp_path / "public").mkdir()
    (tmp_path / "public").chmod(0o777)
    return tmp_path / "public"


@pytest.fixture
def victim(tmp_path):
    (tmp_path / "victim").mkdir()
    (tmp_path / "victim" / "file").write_text("precious")
    yield tmp_path / "victim"
    assert {path.name: path.read_text() for path in (tmp_path / "victim").iterdir()} == {"file": "precious"}


def plant(link, target):
    link.symlink_to(target)
    os.lchown(link, STRANGER, STRANGER)


def record(folder, command="true", library=SHIM, **variables):
    job = ["env", f"LD_PRELOAD={library}", UNRULY_JOB, "runs", command]
    result = execute(*WITHOUT_UMASK, *job, WHYHANG_DIR=folder, **variables)
    assert (result.returncode, result.stdout) == (0, "sum: 799980000\n")
    return own_lines(result)


def start_rank(rank, folder, command):
    """One of two invocations that share the folder."""
    job = [WHYHANG, "run", "-o", folder, "--", UNRULY_JOB, "runs", command]
    return start(*WITHOUT_UMASK, *job, RANK=rank, WORLD_SIZE=2)


def modes_in(folder):
    return {path.name: stat.S_IMODE(path.lstat().st_mode) for path in folder.iterdir()}


def until(path):
    return f"timeout 50 sh -c 'until [ -e {path} ]; do sleep 0.1; done'"


def test_the_folder_and_the_traces_are_private(tmp_path):
    folder = tmp_path / "parent" / "traces"
    (tmp_path / "local").mkdir()
    record(folder)
    record(
        folder,
        "stat -c %a $TMPDIR/* $TMPDIR/*/* >$TMPDIR/../live",
        WHYHANG_SNAPSHOTS="always",
        TMPDIR=tmp_path / "local",
    )
    assert (modes_in(tmp_path)["parent"], modes_in(folder.parent)) == (0o775, {"traces": 0o700})
    assert (list(modes_in(folder).values()), (tmp_path / "live").read_text()) == ([0o600] * 3, "700\n600\n600\n")


def test_so_is_a_trace_that_is_rescued(tmp_path):
    job = [WHYHANG, "run", "-o", tmp_path / "traces", "--", UNRULY_JOB, "runs", "kill -9 $PPID"]
    execute(*WITHOUT_UMASK, *job, WHYHANG_SNAPSHOTS="always", TMPDIR=tmp_path)
    assert (modes_in(tmp_path), list(modes_in(tmp_path / "traces").values())) == ({"traces": 0o700}, [0o600] * 2)


def test_so_are_the_lease_and_the_claims(tmp_path):
    folder = tmp_path / "traces"
    ranks = [start_rank(rank, folder, until(tmp_path / "go")) for rank in range(2)]
    wait_until((folder / ".watcher").exists)
    lease = (folder / ".watcher").stat().st_mode
    (tmp_path / "go").touch()
    assert [finish(rank).returncode for rank in ranks] == [0, 0]
    assert any(name.endswith(".told") for name in modes_in(folder))
    assert {stat.S_IMODE(lease), *modes_in(folder).values()} == {0o600}


def test_so_is_the_reporters_lock(tmp_path):
    folder = tmp_path / "traces"
    job = [UNRULY_JOB, "waits_for_any_child"]
    process = start(*WITHOUT_UMASK, *job, LD_PRELOAD=SHIM, WHYHANG_DIR=folder, WHYHANG_VERDICT=1)
    (lock,) = wait_until(lambda: list(folder.glob(".*.lock")))
    assert stat.S_IMODE(lock.stat().st_mode) == 0o600
    assert finish(process).returncode == 0


@needs_root
@pytest.mark.parametrize("path", ["link", "link/below/traces", "own_link", "theirs/link"])
def test_no_folder_is_reached_through_a_strangers_link(path, public, victim):
    (public / "theirs").mkdir(0o755)
    os.chown(public / "theirs", STRANGER, STRANGER)
    plant(public / "link", victim)
    plant(public / "theirs" / "link", victim)
    (public / "own_link").symlink_to("link")
    (line,) = record(public / path)
    assert "another user's link" in line


@needs_root
def test_nor_is_the_local_folder(tmp_path, public, victim):
    plant(public / "link", victim)
    (line,) = record(tmp_path / "traces", WHYHANG_SNAPSHOTS="always", TMPDIR=public / "link")
    assert ("another user's link" in line, "TMPDIR" in line) == (True, True)


def test_the_users_own_links_are_followed(tmp_path, public):
    (tmp_path / "real").mkdir()
    (public / "first").symlink_to(public / "second")
    (public / "second").symlink_to("../real")
    (public / "loop").symlink_to("loop")
    assert (record(public / "first" / "traces"), len(modes_in(tmp_path / "real" / "traces"))) == ([], 1)
    assert "Too many levels" in record(public / "loop")[0]


@needs_root
@pytest.mark.parametrize(
    "planting",
    [
        "mv $WHYHANG_DIR $WHYHANG_DIR.old; ln -s $VICTIM $WHYHANG_DIR; chown -h $STRANGER $WHYHANG_DIR",
        "ln -sf $VICTIM/new $trace.part; ln -sf $VICTIM/file $trace; chown -h $STRANGER $trace $trace.part",
        "ln -f $VICTIM/file $trace.part; ln -f $VICTIM/file $trace",
        "rm $trace; mkfifo $trace $trace.part",
    ],
    ids=["folder", "links", "hard links", "pipes"],
)
def test_snapshots_go_through_nothing_that_is_planted_later(planting, tmp_path, public, victim):
    command = f"sleep 0.8; trace=$(echo $WHYHANG_DIR/*.whyhang); {planting}; sleep 0.8"
    variables = {"WHYHANG_SNAPSHOTS": "always", "TMPDIR": tmp_path, "VICTIM": victim, "STRANGER": STRANGER}
    assert record(public / "traces", command, **variables) == []


@needs_root
@pytest.mark.parametrize("lease", ["link", "pipe"])
def test_nor_do_the_lease_and_the_claims(lease, tmp_path, public, victim):
    os.mkfifo(public / ".watcher") if lease == "pipe" else plant(public / ".watcher", victim / "file")
    planting = f"ln -s {victim}/file {public}/.watcher.$WHYHANG_INVOCATION; {until(tmp_path / 'go')}"
    ranks = [start_rank(rank, public, planting) for rank in range(2)]
    wait_until(lambda: stat.S_ISREG((public / ".watcher").lstat().st_mode))
    for trace in public.glob("*.whyhang"):
        plant(public / f".{trace.stem}.told", victim / "new")
    (tmp_path / "go").touch()
    assert "whyhang: healthy" in "".join(finish(rank).stderr for rank in ranks)


@needs_root
def test_nor_does_the_reporters_lock(public, victim):
    record(public)
    plant(public / ".job.lock", victim / "new")
    pid = next(public.glob("*.whyhang")).stem.split("-")[-2]
    assert execute(WHYHANG, "verdict", public, pid, "job", "ended").returncode == 0


@needs_root
@pytest.mark.parametrize("report", ["file", "folder/new"])
def test_nor_does_a_report(report, public, victim):
    plant(public / "file", victim / "file")
    plant(public / "folder", victim)
    result = execute(WHYHANG, "check", "--report", public / report, "--", "true", cwd=public)
    assert (result.returncode, "another user's link" in result.stderr) == (2, True)


def test_a_report_may_go_through_the_users_own_link(tmp_path):
    (tmp_path / "link").symlink_to("/dev/stdout")
    assert "inconclusive" in execute(WHYHANG, "check", "--report", "link", "--", "true", cwd=tmp_path).stdout


@needs_root
@pytest.mark.parametrize(("owner", "runs"), [(0, True), (STRANGER, False)])
def test_a_strangers_program_beside_the_library_is_not_run(owner, runs, public):
    library = library_beside_a_reporter(public, "echo 'whyhang: it ran' >&2")
    os.chown(public / "bin", owner, owner)
    assert record(public / "traces", library=library, WHYHANG_VERDICT=1) == ["whyhang: it ran"] * runs
