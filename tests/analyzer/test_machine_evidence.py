"""What kernels, schedulers, CUDA and NCCL log about machines, and whom that blames."""

import pytest
from dumps import dump_signal_line
from harness import WHYHANG, analyze, execute
from test_log_causes import gave_up, started, summary, timeouts, traceback
from test_logs import blamed, remarks

pytestmark = pytest.mark.quick

NOW = "Dec 25 02:44:39"
FELL_OFF = "NVRM: Xid (PCI:0000:3b:00): 79, pid=100, name=python, GPU has fallen off the bus."
NAMELESS = "NVRM: Xid (PCI:0000:3b:00): 48, pid='<unknown>', name=<unknown>, An uncorrectable double bit error"
LAUNCH_FAILURE = "RuntimeError: CUDA error: unspecified launch failure"
ECC = "CUDA error: uncorrectable ECC error encountered"


def failed(error=LAUNCH_FAILURE, status=1):
    """Rank 3, which is process 100 on node-b."""
    return [*(traceback(3, error) if error else []), *gave_up(1, "02:44:41", status=status), *summary(3, 1, status)]


def nccl(host, message, pid=7):
    return f"{host}:{pid}:{pid + 1} [0] {message}"


def all_wait(*lines):
    """Ranks 0 to 2 are on node-0 to node-2."""
    starts = []
    for rank in range(3):
        starts.append(nccl(f"node-{rank}", f"NCCL INFO Bootstrap: Using eth0:192.0.2.{rank}<0>"))
        init = f"comm 0x1 rank {rank} nranks 3 cudaDev 0 nvmlDev 0 busId 3b000 commId 0xab - Init COMPLETE"
        starts.append(nccl(f"node-{rank}", f"NCCL INFO ncclCommInitRank {init}"))
    return [*starts, *lines, *timeouts(0, 1, 2)]


def warning(host, text):
    return nccl(host, f"transport/net_ib.cc:223 NCCL WARN {text}")


def retries(host, peer):
    return warning(host, f"NET/IB: Got completion from peer 192.0.2.{peer}<4051> with status=12 opcode=0 hca mlx5_1")


PORT_ERROR = warning("node-1", "NET/IB : mlx5_3:1 Got async error event: port error")
DESCRIBED = ["Name:         node-b", "Node:         gpu-7/192.0.2.7", "      Reason:       OOMKilled"]

# The files, the blamed ranks, the hosts to exclude, and words of the first finding.
CASES = {
    "xid by pid": ({"job": failed(), "dmesg": [f"[81234.5] {FELL_OFF}"]}, [3], "node-b", "Xid 79"),
    "xid in a journal": (
        {"job": failed(), "j": [f"{NOW} node-b.example.org kernel: {NAMELESS}"]},
        [3],
        "node-b",
        "Xid 48",
    ),
    "xid by the file's name": ({"job": failed(), "node-b.txt": [f"[81234.5] {NAMELESS}"]}, [3], "node-b", "Xid 48"),
    "xid by bus id": ({"job": all_wait(), "all": [f"node-2: [Fri {NOW} 2026] {NAMELESS}"]}, [2], "node-2", "Xid 48"),
    "xid alone": ({"j": [f"2026-12-25T02:44:39+0000 node-b kernel: {FELL_OFF}"]}, [], "node-b", "off the bus"),
    "xid of last month": ({"job": failed(), "j": [f"Nov 20 01:00:00 node-b kernel: {FELL_OFF}"]}, [3], "", "launch"),
    "xid of another host": ({"job": failed(), "j": [f"{NOW} node-z kernel: {FELL_OFF}"]}, [3], "", "launch"),
    "xid of no time": ({"job": all_wait(), "node-2.txt": [f"[5.5] {NAMELESS}"]}, [], "", "never finished"),
    "xid beside a bug": (
        {"job": failed("ValueError: bad"), "node-b.txt": [f"[5.5] {NAMELESS}"]},
        [3],
        "",
        "ValueError",
    ),
    "xid of a kernel's bug": (
        {"job": failed(), "dmesg": ["[5.5] NVRM: Xid (PCI:0000:3b:00): 31, pid=100, name=python, MMU Fault"]},
        [3],
        "",
        "Xid 31",
    ),
    "xid beside a kernel's assertion": (
        {"job": failed("RuntimeError: CUDA error: device-side assert triggered"), "node-b.txt": [f"[5.5] {NAMELESS}"]},
        [3],
        "",
        "assert",
    ),
    "xid of another gpu": (
        {"job": all_wait(), "j": [f"{NOW} node-2 kernel: {NAMELESS.replace('3b', '5d')}"]},
        [],
        "",
        "never finished",
    ),
    "slurm's list of nodes": (
        {"job": ["srun: error: Node failure on n[09-10,12],m.example.org"]},
        [],
        "m,n09,n10,n12",
        "node failure",
    ),
    "another pod's node": (
        {"job": timeouts(0, 1), "events": ["5m  Warning  NodeNotReady  pod/dns-1  Node is not ready"]},
        [],
        "",
        "never finished",
    ),
    "ecc": ({"job": failed(f"torch.AcceleratorError: {ECC}")}, [3], "node-b", "ECC"),
    "ecc with no rank": ({"job": [f"  what():  {ECC}", *failed(None, -6)]}, [3], "node-b", "ECC"),
    "cuda error alone": ({"job": ["Traceback (most recent call last):", LAUNCH_FAILURE]}, [], "", "launch failure"),
    "ecc that nccl met": ({"job": all_wait(warning("node-1", f"Cuda failure 214 '{ECC[12:]}'"))}, [1], "node-1", "ECC"),
    "oom": (
        {
            "job": failed(None, -9),
            "dmesg": ["[5.5] Memory cgroup out of memory: Killed process 100 (python) total-vm:1kB"],
        },
        [3],
        "",
        "memory limit",
    ),
    "oom of another process": (
        {"job": failed(None, -9), "dmesg": ["[5.5] Out of memory: Killed process 9 (java) total-vm:1kB"]},
        [3],
        "",
        "died of",
    ),
    "slurm's oom": (
        {"job": [*failed(None, -9), "srun: error: node-b: task 1: Out Of Memory"]},
        [3],
        "",
        "memory limit",
    ),
    "slurm's node failure": (
        {
            "job": [
                "srun: error: Node failure on node-9",
                "slurmstepd: error: *** JOB 1 ON node-a CANCELLED AT 2026-12-25T02:00:00 DUE TO NODE FAILURE ***",
            ]
        },
        [],
        "node-9",
        "node failure",
    ),
    "a pod's oom": ({"job": failed(None, -9), "pod": DESCRIBED}, [3], "", "OOMKilled on node-b (node gpu-7)"),
    "a pod's node": (
        {"pod": [*DESCRIBED[:2], "  Warning  NodeNotReady  2m  node-controller  Node is not ready"]},
        [],
        "gpu-7",
        "NodeNotReady",
    ),
    "port": ({"job": all_wait(PORT_ERROR, retries("node-0", 1))}, [], "node-1", "mlx5_3"),
    "links to one host": ({"job": all_wait(retries("node-0", 2), retries("node-1", 2))}, [], "node-2", "from node-2"),
    "links to a rank that died": ({"job": [retries("node-0", 2), *failed("ValueError: bad")]}, [3], "", "ValueError"),
    "socket": (
        {"job": all_wait(warning("node-0", "socketProgress: Connection closed by remote peer node-2<4051>"))},
        [],
        "",
        "socket to node-2",
    ),
    "port beside an absent rank": (
        {"job": [PORT_ERROR, *timeouts(0, 1), dump_signal_line(2, 3, 3)]},
        [2],
        "",
        "never reached",
    ),
    "port of an earlier run": (
        {"job": [*started("01:00:00"), PORT_ERROR, *gave_up(0, "01:10:00"), *started("02:00:00"), *all_wait()]},
        [],
        "",
        "never finished",
    ),
}


def write(folder, files):
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines) + "\n")


@pytest.mark.parametrize("name", CASES)
def test_an_event_is_tied_to_its_rank_and_host(name, tmp_path):
    files, ranks, hosts, words = CASES[name]
    write(tmp_path, files)
    outcome = analyze(tmp_path)
    assert (outcome.status, blamed(outcome), outcome.report["evidence"]["skipped"]) == (1, ranks, []), outcome.report
    assert words in outcome.text
    assert execute(WHYHANG, "analyze", "--format=hosts", tmp_path).stdout.strip() == hosts


@pytest.mark.parametrize("name", CASES)
def test_blanks_at_the_ends_of_lines_change_nothing(name, tmp_path):
    write(tmp_path, CASES[name][0])
    clean = analyze(tmp_path).report
    write(tmp_path, {file: [line + " \r" for line in lines] for file, lines in CASES[name][0].items()})
    assert analyze(tmp_path).report == clean


def test_an_event_that_nothing_ties_to_the_job_is_a_remark(tmp_path):
    write(tmp_path, CASES["xid of no time"][0])
    assert "Xid 48" in remarks(analyze(tmp_path))


def test_a_port_that_came_back_is_no_fault_by_itself(tmp_path):
    write(tmp_path, {"job": [PORT_ERROR, PORT_ERROR.replace("port error", "port active")]})
    assert analyze(tmp_path).report["findings"] == []


def test_an_error_that_the_program_only_mentions_is_none(tmp_path):
    write(tmp_path, {"job": [f"retrying after {ECC}", "the pod was OOMKilled yesterday"]})
    assert analyze(tmp_path).report["findings"] == []
