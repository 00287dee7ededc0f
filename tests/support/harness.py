"""Runs the built whyhang on real jobs."""

import functools
import json
import os
import select
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from ports import free_port

ROOT = Path(__file__).resolve().parents[2]
JOBS = ROOT / "tests" / "jobs"
WHYHANG = ROOT / "build" / "bin" / "whyhang"
SHIM = ROOT / "build" / "lib" / "libwhyhang.so"
EMULATE = ROOT / "build" / "emulator" / "emulate"
GPU = pytest.param("gpu", marks=pytest.mark.gpu)  # NVIDIA's NCCL, where "nccl" is the emulator's
BACKENDS = ["gloo", "nccl", GPU]
MACHINES = [pytest.param("nccl", id="emulator"), GPU]
LONGEST_RUN_S = 180

ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "WHYHANG_VERDICT": "0",
    "WHYHANG_FRAMEWORK_PATHS": "/tests/emulator/python/:/tests/support/",
}


@functools.cache
def why_no_emulator():
    if not EMULATE.exists():
        return "the emulator is not built"
    check = execute(EMULATE, "--check", sys.executable)
    return check.stderr.strip() if check.returncode else None


def emulator(*flags):
    if reason := why_no_emulator():
        pytest.skip(reason)
    return [EMULATE, *flags]


@functools.cache
def gpu_count():
    if not any(Path(node).exists() for node in ("/dev/nvidiactl", "/dev/dxg")):
        return 0
    return int(execute(sys.executable, "-c", "import torch; print(torch.cuda.device_count())").stdout or 0)


def quick_and_long(cases, quick=1):
    """Parameters of which only the first few run on every commit."""
    cases = list(cases)
    later = (case if case is GPU else pytest.param(case, marks=pytest.mark.long) for case in cases[quick:])
    return [*cases[:quick], *later]


def prefix_for(backend):
    if backend == "gpu":
        if gpu_count() == 0:
            pytest.skip("there is no GPU")
        return ["env", "BACKEND=nccl", f"GPU_COUNT={gpu_count()}"]
    return ["env", "BACKEND=nccl", *emulator("--numerics")] if backend == "nccl" else []


def job(script, *arguments, ranks=2, backend="gloo"):
    return [*prefix_for(backend), sys.executable, ROOT / "tests/support/launch.py", ranks, JOBS / script, *arguments]


def torchrun(script, *arguments, ranks=2, backend="gloo"):
    address = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_port()}"]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *address]
    entry = [ROOT / "tests/support/rank_entry.py"] if backend == "gpu" else []
    return [*prefix_for(backend), *launcher, *entry, script, *arguments]


def start(*command, cwd=None, stdin=subprocess.DEVNULL, **variables):
    return subprocess.Popen(
        [str(part) for part in command],
        env={**os.environ, **ENVIRONMENT, **{name: str(value) for name, value in variables.items()}},
        cwd=cwd,
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    )


def finish(process):
    try:
        out, err = process.communicate(timeout=LONGEST_RUN_S)
    except subprocess.TimeoutExpired:
        process.terminate()
        pytest.fail(f"{process.args} did not end")
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def execute(*command, **options):
    return finish(start(*command, **options))


def wait_until(condition):
    deadline = time.monotonic() + LONGEST_RUN_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return result


@dataclass
class Outcome:
    status: int
    report: dict
    log: str

    @property
    def verdict(self):
        return self.report["verdict"]

    @property
    def alarms(self):
        return [finding for finding in self.report["findings"] if finding["severity"] != "note"]

    @property
    def root(self):
        assert len(self.alarms) == 1, f"{self.report}\n{self.log}"
        return self.alarms[0]

    @property
    def text(self):
        return " ".join([self.root["summary"], *self.root["details"]])

    def lines(self, role, but=None):
        places = [place for place in self.root["locations"] if but is None or not place["label"].startswith(but)]
        return {(Path(place["file"]).name, place["line"]) for place in places if place["role"] == role}

    def sources(self, role):
        return " ".join(place["source"] for place in self.root["locations"] if place["role"] == role)

    def assert_healthy(self):
        assert (self.status, self.verdict, self.alarms) == (0, "healthy", []), f"{self.report}\n{self.log}"
        assert self.report["evidence"]["remarks"] == []
        assert "whyhang: " not in self.log


def outcome_of(result):
    assert result.stdout.startswith("{"), result.stdout + result.stderr
    return Outcome(result.returncode, json.loads(result.stdout), result.stderr)


def check(folder, command, *flags, **variables):
    flags = ["--format=json", "--fail-on=warning", "-o", folder, *flags]
    return outcome_of(execute(WHYHANG, "check", *flags, "--", *command, **variables))


def analyze(folder, *flags):
    return outcome_of(execute(WHYHANG, "analyze", "--format=json", "--fail-on=warning", folder, *flags))


def watcher_command(script, ranks, backend, python=sys.executable):
    return [*prefix_for(backend), python, ROOT / "tests/support/watch_each.py", WHYHANG, ranks, script]


def watched_outcome(folder, scenario):
    return Outcome(**json.loads((folder / f"{scenario.replace('/', '-')}.json").read_text()))


def watch_each(folder, script, expected, ranks=3, backend="gloo", python=sys.executable, attach=False, **variables):
    """The outcomes of a script's scenarios, each of which ends, is proven wrong, or stalls with the expected code."""
    command = watcher_command(script, ranks, backend, python)
    cases = [f"{scenario}={code}" for scenario, code in expected.items()]
    variables |= {"ATTACH": 1} if attach else {"LD_PRELOAD": SHIM}
    result = execute(*command, *cases, WHYHANG_DIR=folder / "live", **variables)
    assert result.returncode == 0, result.stderr
    return {scenario: watched_outcome(folder, scenario) for scenario in expected}


class Watcher:
    """Like watch_each, but it takes one scenario at a time, so that separate tests can share an import of PyTorch."""

    def __init__(self, folder, script, backend, ranks=3):
        command = watcher_command(script, ranks, backend)
        self.folder = folder
        self.process = start(*command, stdin=subprocess.PIPE, LD_PRELOAD=SHIM, WHYHANG_DIR=folder / "live")

    def run(self, scenario, code):
        print(f"{scenario}={code}", file=self.process.stdin, flush=True)
        assert select.select([self.process.stdout], [], [], LONGEST_RUN_S)[0], f"{scenario} did not end"
        assert self.process.stdout.readline() == f"{scenario}\n", finish(self.process).stderr
        return watched_outcome(self.folder, scenario)

    def close(self):
        finish(self.process)


def marked(script, role):
    """The lines of a job whose trailing comment names the role."""
    lines = enumerate((JOBS / script).read_text().splitlines(), 1)
    return {(script, number) for number, line in lines if role in line.partition("  # ")[2].split(", ")}


def processes_with(text):
    found = []
    for entry in Path("/proc").glob("[0-9]*/environ"):
        try:
            if text.encode() in entry.read_bytes():
                found.append(int(entry.parent.name))
        except OSError:
            continue
    return found
