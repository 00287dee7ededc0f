"""watch_each.py WHYHANG RANKS SCRIPT SCENARIO=CODE...: jobs that may hang, for the price of one import of PyTorch.

Each is analyzed until it ends, has a proven error, or stalls with that code. Its traces, SCENARIO.json and
SCENARIO.txt are left beside WHYHANG_DIR. A SCRIPT with {} in it is another file for each scenario, and is given the
backend instead. If there is no case among the arguments, each line of stdin is one, and is echoed once it is done.
If ATTACH is set, the jobs are attached to instead.
"""

import gc
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch._dynamo  # noqa: F401  (every optimizer imports it)
from ports import free_port
from rank_entry import become_rank

whyhang, ranks, script = sys.argv[1], int(sys.argv[2]), sys.argv[3]
live = Path(os.environ["WHYHANG_DIR"])
gc.freeze()  # or each rank copies and collects all of PyTorch's objects as it exits


def run_rank(rank, scenario):
    log = os.open(live.with_name("log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.setsid()
    path = script.format(scenario)
    become_rank(rank, path, [scenario if path == script else f"--backend={os.environ.get('BACKEND', 'gloo')}"])


def has_ended(child):
    ended, status = os.waitpid(child, os.WNOHANG)
    if ended and os.WIFSIGNALED(status):
        with live.with_name("log").open("a") as log:
            print(f"pid {child} was ended by signal {os.WTERMSIG(status)}", file=log)
    return ended


def watch(children, code):
    deadline, previous = time.monotonic() + 40, None
    while True:
        children -= {child for child in children if has_ended(child)}
        live.with_name("report").unlink(missing_ok=True)
        flags = ["--format=json", "--fail-on=warning", "--timeout=2", "--report", live.with_name("report")]
        command = ["attach", "-o", live, str(os.getpid())] if "ATTACH" in os.environ else ["analyze", live]
        result = subprocess.run([whyhang, *command, *flags], capture_output=True, text=True)
        assert live.with_name("report").exists(), result
        report = json.loads(live.with_name("report").read_text())
        root = next((finding for finding in report["findings"] if finding["severity"] == "error"), None)
        gist = root and (root["proven"] or root["code"] == code) and (root["code"], root["culprit_ranks"], root["tie"])
        if not children or (gist and gist == previous and not root["tie"]) or time.monotonic() > deadline:
            return {"status": result.returncode, "report": report}, result.stderr
        if gist and gist != previous:
            deadline = time.monotonic() + 4  # a tie may yet be broken
        previous = gist
        time.sleep(0.2)


for case in sys.argv[4:] or sys.stdin:
    scenario, code = case.strip().split("=")
    live.mkdir(parents=True)
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_port()), WORLD_SIZE=str(ranks))
    children = set()
    for rank in range(ranks):
        children.add(os.fork() or run_rank(rank, scenario))
    outcome, text = watch(children, code)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for child in children:
            os.killpg(child, number)
    for child in children:
        os.waitpid(child, 0)
    name = scenario.replace("/", "-")
    live.with_name(f"{name}.json").write_text(json.dumps({**outcome, "log": live.with_name("log").read_text()}))
    live.with_name(f"{name}.txt").write_text(text)
    live.with_name("log").unlink()
    live.rename(live.with_name(name))
    print(scenario, flush=True)
