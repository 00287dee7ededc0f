"""Runs a native job with the library and without it, and compares the two."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import ROOT, SHIM, WHYHANG, analyze, execute, finish, start

BUILT = ROOT / "build" / "test_programs"
UNRULY_JOB = BUILT / "unruly_job"
STRANGER = 54321

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def own_lines(result):
    return [line for line in result.stderr.splitlines() if line.startswith("whyhang: ")]


def in_namespace(preparation, kinds="-rm"):
    """A prefix that runs a command after those mounts or settings, which nobody else sees."""
    if execute("unshare", kinds, "true").returncode != 0:
        pytest.skip("namespaces are not allowed here")
    return ["unshare", kinds, "sh", "-c", f'{preparation} && exec "$@"', "sh"]


TAKE_SERVER_DOWN = "mount -cint fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 down traces"


def beside_a_file_server(is_down):
    """A prefix. The server has the folder `traces`."""
    if not os.access("/dev/fuse", os.W_OK):
        pytest.skip("FUSE is not allowed here")
    return in_namespace(f"mkdir -p traces && exec 9<>/dev/fuse && {TAKE_SERVER_DOWN if is_down else ':'}")


def library_beside_a_reporter(folder, script):
    """A copy of the library, which starts that shell script in the place of `whyhang`."""
    for name in ["lib", "bin"]:
        (folder / name).mkdir()
    (folder / "bin" / "whyhang").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "bin" / "whyhang").chmod(0o755)
    return shutil.copy(SHIM, folder / "lib")


def headers_in(host_file):
    dumped = execute(WHYHANG, "dump", "--format=json", host_file).stdout
    return [json.loads(line)["header"] for line in dumped.splitlines()]


@dataclass
class Recorded:
    output: str
    lines: list
    folder: Path

    @property
    def traces(self):
        return sorted((self.folder / "traces").glob("*.whyhang"))

    @property
    def line(self):
        assert len(self.lines) == 1, self.lines
        return self.lines[0]

    def assert_whole(self):
        outcome = analyze(self.folder / "traces")
        assert (self.lines, outcome.verdict, outcome.report["evidence"]["running"]) == ([], "healthy", False), outcome


def unchanged(tmp_path, *arguments, status=0, prefix=(), library=SHIM, **variables):
    """Fails unless both runs end with that status and print the same. Each has a folder, with `traces` and `local`."""
    processes = []
    for name, preload in [("plain", ""), ("recorded", library)]:
        (tmp_path / name / "local").mkdir(parents=True)
        settings = {"WHYHANG_DIR": "traces", "TMPDIR": tmp_path / name / "local", **variables}
        command = [*prefix, "timeout", "-sKILL", 90, "env", f"LD_PRELOAD={preload}", UNRULY_JOB, *arguments]
        processes.append(start(*command, cwd=tmp_path / name, **settings))
    plain, recorded = map(finish, processes)
    assert plain.returncode == status, plain.stdout + plain.stderr
    assert (recorded.returncode, recorded.stdout) == (plain.returncode, plain.stdout), (recorded, plain)
    return Recorded(recorded.stdout, own_lines(recorded), tmp_path / "recorded")
