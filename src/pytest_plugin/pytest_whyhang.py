"""With --whyhang, a test whose ranks hang fails with the verdict as its message, and the session goes on."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

INTERRUPT = signal.SIGRTMIN + 3
SECONDS_TO_NOTICE_THE_KILL = 3
EXIT_CODE_OF_A_FINDING = 1


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("whyhang")
    group.addoption("--whyhang", action="store_true", help="Fail a test whose ranks hang, and say why.")
    group.addoption(
        "--whyhang-timeout",
        type=float,
        default=300,
        metavar="S",
        help="Seconds after which a wait that is no proven deadlock fails the test (default: 300).",
    )
    group.addoption(
        "--whyhang-dir",
        default="whyhang-traces",
        metavar="DIR",
        help="Folder for the traces of failed tests (default: whyhang-traces).",
    )


def find_command() -> Path:
    found = shutil.which("whyhang", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))
    if found is None:
        raise pytest.UsageError("--whyhang needs the whyhang command; install it, or put its folder on PATH")
    return Path(found).resolve()


def preload() -> bool:
    """Returns whether the library had to be added."""
    library = str(find_command().parents[1] / "lib" / "libwhyhang.so")
    others = os.environ.get("LD_PRELOAD", "")
    if library in re.split("[: ]", others):
        return False
    if re.search("[: ]", library):
        raise pytest.UsageError(f"LD_PRELOAD cannot name {library}; move whyhang to a path with no space or colon")
    os.environ["LD_PRELOAD"] = f"{library}:{others}".rstrip(":")
    return True


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    """A forked rank has only the libraries that pytest has, so pytest starts anew before it imports any test."""
    is_own_program = re.search(r"(pytest/__main__\.py|/py\.?test)$", sys.argv[0])
    if early_config.known_args_namespace.whyhang and is_own_program and preload():
        sys.stdout.flush()
        os.environ["WHYHANG_VERDICT"] = "0"
        os.execv(sys.executable, Path("/proc/self/cmdline").read_bytes().split(b"\0")[:-1])
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "no_whyhang: the test's ranks hang on purpose, so --whyhang leaves them alone")
    if not config.getoption("whyhang"):
        return
    if not config.getoption("whyhang_timeout") > 0:
        raise pytest.UsageError("--whyhang-timeout needs a number of seconds above zero")
    preload()
    config.pluginmanager.register(Recording(config), "whyhang-recording")


class Watch:
    """Runs the judge beside one test, from the moment that there are traces."""

    def __init__(self, recording: Recording, item: pytest.Item) -> None:
        self.recording = recording
        self.name = re.sub(r"[^\w.-]+", "-", item.nodeid)[-150:].lstrip("-.")
        self.started = time.time()
        self.folder: Path | None = None
        self.verdict = ""
        self.fails = False
        self.is_over = threading.Event()
        self.thread = threading.Thread(target=self.run, name="whyhang", daemon=True)
        self.thread.start()

    def run(self) -> None:
        while not self.recording.has_traces():
            if self.is_over.wait(0.2) and not self.recording.has_traces():
                return
        self.folder = Path(tempfile.mkdtemp(prefix=self.name + "-", dir=self.recording.folder))
        arguments = [self.recording.live, self.folder, self.started, self.recording.timeout]
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            judge = subprocess.Popen(
                [self.recording.command, "judge-test", *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=self.recording.environment,
            )
            while judge.poll() is None and not self.is_over.wait(0.1):
                pass
            judge.communicate(b"\n")  # a forked rank may hold the pipe open
            output.seek(0)
            self.verdict = output.read()
        self.fails = judge.returncode == EXIT_CODE_OF_A_FINDING
        # The test may wait for a result that the killed ranks will never send.
        while self.fails and not self.is_over.wait(SECONDS_TO_NOTICE_THE_KILL):
            os.kill(os.getpid(), INTERRUPT)

    def finish(self) -> None:
        self.is_over.set()
        self.thread.join()


class Recording:
    """Of one pytest process. Each worker of xdist has its own."""

    def __init__(self, config: pytest.Config) -> None:
        self.command = find_command()
        self.timeout = config.getoption("whyhang_timeout")
        self.folder = config.invocation_params.dir / config.getoption("whyhang_dir")
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.live = Path(tempfile.mkdtemp(prefix="running-", dir=self.folder))
        except OSError as error:
            raise pytest.UsageError(f"cannot write to {self.folder}: {error.strerror}; give --whyhang-dir") from error
        os.environ.update(WHYHANG_DIR=str(self.live), WHYHANG_INVOCATION=self.live.name)
        self.environment = dict(os.environ)
        self.watch: Watch | None = None

    def has_traces(self) -> bool:
        return any(self.live.glob("*.whyhang"))

    def interrupt(self, *_: object) -> None:
        if self.watch is not None and self.watch.fails and not self.watch.is_over.is_set():
            pytest.fail(self.watch.verdict, pytrace=False)

    @pytest.hookimpl(hookwrapper=True)
    def watch_phase(self, item: pytest.Item) -> Generator[None, None, None]:
        self.watch = None if item.get_closest_marker("no_whyhang") else Watch(self, item)
        if threading.current_thread() is threading.main_thread():
            signal.signal(INTERRUPT, self.interrupt)
        yield
        if self.watch is not None:
            self.watch.finish()

    pytest_runtest_setup = pytest_runtest_call = pytest_runtest_teardown = watch_phase

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        watch, self.watch = self.watch, None
        if watch is None:
            return
        if watch.fails:
            if report.longrepr is not None and watch.verdict not in str(report.longrepr):
                report.sections.append(("what the test raised once its ranks were ended", str(report.longrepr)))
            report.outcome, report.longrepr = "failed", watch.verdict
            vars(report).pop("wasxfail", None)
        elif report.failed and watch.verdict:
            report.sections.append(("whyhang", watch.verdict))
        if watch.folder is not None and not (report.failed and watch.verdict):
            shutil.rmtree(watch.folder, ignore_errors=True)

    def pytest_unconfigure(self) -> None:
        is_needed = self.has_traces() and any(not path.name.startswith("running-") for path in self.folder.iterdir())
        if not is_needed:
            shutil.rmtree(self.live, ignore_errors=True)
        with contextlib.suppress(OSError):
            self.folder.rmdir()
