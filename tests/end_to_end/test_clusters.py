"""Real launchers, on hosts that are namespaces of this machine."""

import json
import os
import re
import sys
import time

import pytest
from cluster import hosts, require
from harness import JOBS, ROOT, SHIM, WHYHANG, analyze, execute, finish, marked, outcome_of, wait_until

SCRIPT = [JOBS / "cluster_faults.py"]
ON_THE_LINK = {"GLOO_SOCKET_IFNAME": "link0", "WHYHANG_SNAPSHOTS": "always"}
ON_ONE_HOST = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500}


@pytest.fixture
def log(tmp_path):
    return tmp_path / "job.log"


@pytest.fixture
def nodes(tmp_path):
    with hosts(tmp_path, "node-a", "node-b") as made:
        yield made


def whyhang_run(folder, *flags):
    return [WHYHANG, "run", "-o", folder, *(flags or ["--timeout=3"]), "--"]


def start_torchrun(nodes, log, *arguments, flags=(), rendezvous=("--master-addr=10.0.0.1",), ranks=1, **variables):
    return [
        node.start(
            *whyhang_run(node.folder, *flags), sys.executable, "-m", "torch.distributed.run", "--nnodes=2",
            f"--node-rank={number}", f"--nproc-per-node={ranks}", f"--local-addr=10.0.0.{number + 1}", *rendezvous,
            *SCRIPT, *arguments, log=log, **{**ON_THE_LINK, **variables},
        )
        for number, node in enumerate(nodes)
    ]  # fmt: skip


def verdicts(log):
    return re.findall(
        r"whyhang: (?:still waiting, slow or stuck: )?(error\[\S+\]|healthy|failed|inconclusive)", log.read_text()
    )


def said(log, text):
    return wait_until(lambda: text in log.read_text())


@pytest.mark.long
@pytest.mark.parametrize("fate", ["killed", "cut off"])
def test_a_host_that_vanishes_is_reported_as_such(fate, nodes, log, tmp_path):
    start_torchrun(nodes, log, "endless")
    wait_until(lambda: log.read_text().count("is training") == 2)
    nodes[1].cut_off()
    if fate == "killed":
        nodes[1].power_off()
    said(log, "node-b has vanished, with rank 1")
    nodes[0].power_off()
    root = analyze(tmp_path / "shared", "--timeout=2").root
    assert (root["culprit_ranks"], root["waiting_ranks"], root["hosts"]) == ([1], [0], ["node-b"])


def start_two_on_each(nodes, log, scenario, **variables):
    """Nothing watches them, and no launcher reaps them."""
    for rank in range(4):
        nodes[rank // 2].start(
            "env", f"LD_PRELOAD={SHIM}", sys.executable, *SCRIPT, scenario, log=log, RANK=rank, WORLD_SIZE=4,
            MASTER_ADDR="10.0.0.1", MASTER_PORT=29500, **{"WHYHANG_DIR": nodes[0].folder, **ON_THE_LINK, **variables},
        )  # fmt: skip
    wait_until(lambda: log.read_text().count("is training") == 4)
    return re.search(r"rank 3 is training, as process (\d+)", log.read_text())[1]


def first_blame(folder):
    return next(((found["code"], found["culprit_ranks"]) for found in analyze(folder, "--timeout=2").alarms), None)


@pytest.mark.long
def test_each_line_that_waits_for_a_vanished_host_is_shown(nodes, log, tmp_path):
    start_two_on_each(nodes, log, "pairs_across_hosts")
    time.sleep(3)  # so that they have made their groups
    nodes[1].cut_off()
    nodes[1].power_off()
    wait_until(lambda: first_blame(tmp_path / "shared") == ("rank-died", [2, 3]))
    outcome = analyze(tmp_path / "shared", "--timeout=2")
    assert (len(outcome.alarms), outcome.root["waiting_ranks"]) == (1, [0, 1])
    assert outcome.lines("waiting") == marked("cluster_faults.py", "waiting")


@pytest.mark.long
@pytest.mark.parametrize(("signal", "code"), [("STOP", "rank-stopped"), ("KILL", "rank-died")])
def test_a_neighbour_tells_the_fate_of_a_rank(signal, code, nodes, log, tmp_path):
    pid = start_two_on_each(nodes, log, "endless")
    nodes[1].run("sh", "-c", f"sleep 3; kill -{signal} {pid}")
    assert wait_until(lambda: first_blame(tmp_path / "shared")) == (code, [3])


@pytest.mark.long
@pytest.mark.parametrize(("scenario", "code"), [("stuck", "rank-stuck"), ("busy_elsewhere", "stall-unexplained")])
def test_one_file_for_each_host_keeps_the_verdict_after_a_power_cut(scenario, code, nodes, log, tmp_path):
    start_two_on_each(nodes, log, scenario)
    wait_until(lambda: first_blame(tmp_path / "shared") == (code, [3]))
    for node in nodes:
        node.power_off()
    assert first_blame(tmp_path / "shared") == (code, [3])
    assert sorted(path.name[:6] for path in (tmp_path / "shared").glob("*.whyhang")) == ["node-a", "node-b"]


@pytest.mark.long
def test_a_host_whose_only_rank_is_busy_answers_those_that_wait(nodes, log, tmp_path):
    start_ranks(nodes, log, ["env", f"LD_PRELOAD={SHIM}", f"WHYHANG_DIR={nodes[0].folder}"], *SCRIPT, "busy_elsewhere")
    assert wait_until(lambda: first_blame(tmp_path / "shared")) == ("stall-unexplained", [1])


def mount_glusterfs(nodes, tmp_path):
    """The server is on the first node, and each has a client of its own."""
    server = nodes[0]
    for node in nodes:
        for folder in ("/var/lib/glusterd", "/var/log/glusterfs", "/run"):
            node.run("mount", "-t", "tmpfs", "private", folder)
    server.start("glusterd", "--no-daemon", log=tmp_path / "glusterd.log")
    wait_until(lambda: execute(*server.inside("gluster", "pool", "list")).returncode == 0)
    server.run("gluster", "volume", "create", "traces", f"10.0.0.1:{tmp_path}/brick", "force")
    server.run("gluster", "volume", "start", "traces")
    for node in nodes:
        node.run("glusterfs", "--volfile-server=10.0.0.1", "--volfile-id=traces", node.folder)


@pytest.mark.long
@pytest.mark.parametrize(
    ("scenario", "verdict"), [("healthy", "healthy"), ("stuck", "error[rank-stuck]"), ("other_group", "error[coll")]
)
def test_on_a_real_network_file_system(scenario, verdict, nodes, log, tmp_path):
    require("glusterd", "glusterfs")
    mount_glusterfs(nodes, tmp_path)
    for node in start_torchrun(
        nodes, log, scenario, flags=["--timeout=20", "--on-hang=kill"], ranks=2, WHYHANG_SNAPSHOTS="auto"
    ):
        finish(node)
    assert [said[: len(verdict)] for said in verdicts(log)] == [verdict], log.read_text()
    assert len(nodes[1].run("ls", nodes[1].folder).split()) == 2
    outcome = outcome_of(execute(*nodes[0].inside(WHYHANG, "analyze", "--format=json", "--timeout=5", nodes[0].folder)))
    assert [found["culprit_ranks"] for found in outcome.alarms] == ([] if scenario == "healthy" else [[3]])


@pytest.mark.long
def test_two_nodes_print_one_verdict_and_runs_in_one_folder_are_kept_apart(nodes, log, tmp_path):
    patient = ["--timeout=100", "--on-hang=kill"]
    assert [finish(node).returncode for node in start_torchrun(nodes, log, "healthy", flags=patient)] == [0, 0]
    assert verdicts(log) == ["healthy"]
    for node in start_torchrun(nodes, log, "other_group", flags=patient, ranks=2):
        assert finish(node).returncode != 0
    assert len(verdicts(log)) == 2, log.read_text()
    outcome = analyze(tmp_path / "shared")
    assert (outcome.report["findings"][0]["culprit_ranks"], outcome.report["evidence"]["ranks_recorded"]) == ([3], 4)


@pytest.mark.long
def test_an_elastic_restart_is_a_job_of_its_own(nodes, log, tmp_path):
    elastic = ["--rdzv-backend=c10d", "--rdzv-endpoint=node-a:29400", "--rdzv-id=job", "--max-restarts=3"]
    start_torchrun(
        nodes, log, "stuck_after_restart", tmp_path / "restarted", rendezvous=elastic,
        TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1,
    )  # fmt: skip
    wait_until(lambda: log.read_text().count("is training") == 4)
    findings = lambda: analyze(tmp_path / "shared", "--timeout=2").alarms  # noqa: E731
    wait_until(lambda: any(finding["code"] == "rank-stuck" for finding in findings()))
    assert [finding["culprit_ranks"] for finding in findings()] == [[1], [1]]


def start_ranks(nodes, log, prefix, *arguments, suffixes=("", "")):
    return [
        node.start(
            *prefix, "sh", "-c", '"$@"' + suffixes[rank], "sh", sys.executable, *arguments, log=log, **ON_THE_LINK,
            RANK=rank, WORLD_SIZE=2, MASTER_ADDR="10.0.0.1", MASTER_PORT=29500,
        )
        for rank, node in enumerate(nodes)
    ]  # fmt: skip


@pytest.mark.long
@pytest.mark.parametrize(
    ("scenario", "suffix", "status", "words"),
    [
        ("healthy", "", 0, "healthy"),
        ("healthy", "; sleep 20; exit 4", 1, "exited with status 4"),
        ("stuck", "", 1, "error[rank-stuck]"),
    ],
)
def test_check_on_two_nodes_gives_one_report_and_one_status(scenario, suffix, status, words, nodes, log):
    prefix = [WHYHANG, "check", "-o", nodes[0].folder, "--timeout=12", "--"]
    started = start_ranks(nodes, log, prefix, *SCRIPT, scenario, suffixes=("", suffix))
    assert [finish(node).returncode for node in started] == [status, status], log.read_text()
    assert (log.read_text().count("evidence: 2 of 2 ranks"), words in log.read_text()) == (1, True), log.read_text()


@pytest.mark.long
def test_the_launchers_of_two_nodes_restart_a_job_that_hangs(nodes, log, tmp_path):
    flags = ["--timeout=100", "--on-hang=kill", "--on-finding=echo HOOKED"]
    started = [
        node.start(
            *whyhang_run(node.folder, *flags), sys.executable, "-m", "torch.distributed.run", "--nnodes=2",
            f"--node-rank={number}", "--master-addr=10.0.0.1", f"--local-addr=10.0.0.{number + 1}", "--max-restarts=1",
            JOBS / "on_call.py", tmp_path, "deadlocks", "finishes", log=log, **ON_THE_LINK,
        )
        for number, node in enumerate(nodes)
    ]  # fmt: skip
    assert [finish(node).returncode for node in started] == [0, 0], log.read_text()
    assert [log.read_text().count(word) for word in ("FINISHED", "HOOKED", "error[")] == [2, 1, 1], log.read_text()


@pytest.mark.long
def test_an_xid_on_one_node_reaches_the_verdict(nodes, log, tmp_path):
    (tmp_path / "kmsg").touch()
    nodes[1].run("mount", "--bind", tmp_path / "kmsg", "/dev/kmsg")
    start_ranks(nodes, log, whyhang_run(nodes[0].folder, "--timeout=12"), *SCRIPT, "stuck")
    wait_until(lambda: log.read_text().count("is training") == 2)
    (tmp_path / "kmsg").write_text("4,1,5,-;NVRM: Xid (PCI:0000:3b:00): 79, pid='<unknown>', has fallen off the bus.\n")
    said(log, "on node-b reported Xid 79")
    assert execute(WHYHANG, "analyze", "--format=hosts", "--timeout=2", tmp_path / "shared").stdout == "node-b\n"


@pytest.mark.long
def test_the_timeline_aligns_a_host_whose_clock_is_wrong(nodes, log, tmp_path):
    for node in start_ranks(nodes, log, whyhang_run(nodes[0].folder, "--timeout=100"), *SCRIPT, "healthy"):
        finish(node)
    (trace,) = (tmp_path / "shared").glob("node-b-*.whyhang")
    started = json.loads(execute(WHYHANG, "dump", "--format=json", trace).stdout)["header"]["started_unix_time_ns"]
    trace.write_bytes(
        trace.read_bytes().replace(started.to_bytes(8, "little"), (started + 9**10).to_bytes(8, "little"))
    )
    events = json.loads(execute(WHYHANG, "analyze", "--format=perfetto", tmp_path / "shared").stdout)["traceEvents"]
    first, second = (
        [event["ts"] for event in events if (event.get("cat"), event["pid"]) == ("calls", pid)] for pid in (2, 3)
    )
    assert len(first) == len(second) >= 3
    assert all(max(first[index], second[index]) <= min(first[index + 1], second[index + 1]) for index in range(2))


def since_training(log):
    return log.read_text().partition("is training")[2]


def start_pods(nodes, tmp_path, watcher, *arguments):
    logs = [tmp_path / f"{node.name}.log" for node in nodes]
    for rank, node in enumerate(nodes):
        preload = ["env", f"LD_PRELOAD={SHIM}", f"WHYHANG_DIR={node.local}", "WHYHANG_TIMEOUT=3", "WHYHANG_VERDICT=1"]
        node.start(
            *(whyhang_run(node.local) if watcher == "run" else preload), sys.executable, *SCRIPT, *arguments,
            log=logs[rank], GLOO_SOCKET_IFNAME="link0", RANK=rank, WORLD_SIZE=2, MASTER_ADDR="10.0.0.1",
            MASTER_PORT=29500,
        )  # fmt: skip
    wait_until(lambda: all("still for" in since_training(own) for own in logs))
    return logs


def analyze_pods(logs):
    kubectl = 'sed "s|^|[pod/worker/train] |" "$@" | "$0" analyze --format=json -'
    return outcome_of(execute("sh", "-c", kubectl, WHYHANG, *logs))


@pytest.mark.parametrize("watcher", ["run", pytest.param("preload", marks=pytest.mark.long)])
def test_without_shared_storage_the_logs_give_the_verdict_until_the_job_goes_on(watcher, nodes, tmp_path):
    logs = start_pods(nodes, tmp_path, watcher, "slow", tmp_path / "go")
    outcome = analyze_pods(logs)
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("rank-stuck", [1])
    assert {file for file, _ in outcome.lines("culprit")} == {"cluster_faults.py"}
    assert [since_training(own).count("still for") for own in logs] == [1, 1]
    (tmp_path / "go").touch()
    wait_until(lambda: all("going on again" in since_training(own).partition("still for")[2] for own in logs))
    assert analyze_pods(logs).alarms == []


@pytest.mark.long
def test_mpirun(log, tmp_path):
    require("mpirun")
    with hosts(tmp_path, "localhost") as (host,):
        mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", 3]
        command = [*whyhang_run(host.folder, "--timeout=15", "--on-hang=kill"), sys.executable, *SCRIPT]
        assert finish(host.start(*mpirun, *command, "healthy", log=log, **ON_ONE_HOST)).returncode == 0
        assert finish(host.start(*mpirun, *command, "stuck", log=log, **ON_ONE_HOST)).returncode != 0
    assert verdicts(log) == ["healthy", "error[rank-stuck]"], log.read_text()
    assert "rank 2 has made no call" in log.read_text()


def start_slurm(folder, *nodes):
    (folder / "state").mkdir(parents=True)
    (folder / "key").write_bytes(os.urandom(128))
    (folder / "key").chmod(0o600)
    head = nodes[0]
    settings = {
        "ClusterName": "test", "SlurmctldHost": head.name, "SlurmUser": "root",
        "AuthInfo": f"socket={head.local}/munge", "StateSaveLocation": folder / "state",
        "SlurmdSpoolDir": head.local, "SlurmctldPidFile": folder / "ctld.pid", "SlurmdPidFile": head.local / "d.pid",
        "ProctrackType": "proctrack/linuxproc", "SlurmdParameters": "config_overrides", "KillWait": 5,
        "NodeName": ",".join(node.name for node in nodes) + " CPUs=8",
        "PartitionName": "p Nodes=ALL Default=YES State=UP",
    }  # fmt: skip
    (folder / "slurm.conf").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    variables = {"SLURM_CONF": folder / "slurm.conf"}
    files = [f"--key-file={folder}/key", f"--pid-file={head.local}/pid", f"--seed-file={head.local}/seed"]
    for node in nodes:
        node.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # or the daemons resolve no name
        node.start("munged", "-F", "-f", f"--socket={node.local}/munge", *files, log=folder / "log")
        wait_until(lambda node=node: "munge" in node.run("ls", node.local).split())
    head.start("slurmctld", "-D", "-c", log=folder / "log", **variables)
    for node in nodes:
        node.start("slurmd", "-D", "-N", node.name, log=folder / "log", **variables)
    states = lambda: execute(*head.inside("sinfo", "-hN", "-o%t"), **variables).stdout.split()  # noqa: E731
    wait_until(lambda: states() == ["idle"] * len(nodes))
    return variables


@pytest.mark.long
def test_the_recipe_for_slurm_requeues_without_the_bad_host(nodes, tmp_path):
    require("srun", "slurmd", "slurmctld", "munged")
    recipe = re.search(r"## Requeue.*?```sh\n(.*?)```", (ROOT / "docs/on-call.md").read_text(), re.DOTALL)[1]
    (tmp_path / "job.sh").write_text(re.sub("#SBATCH .*", "#SBATCH --nodes=1 --ntasks=2", recipe))
    (tmp_path / "train.sh").write_text(
        f"#!/bin/sh\nexec {sys.executable} {JOBS}/on_call.py {tmp_path} fails_on_node_a\n"
    )
    (tmp_path / "train.sh").chmod(0o755)
    variables = {**start_slurm(tmp_path / "slurm", *nodes), "PATH": f"{WHYHANG.parent}:{os.environ['PATH']}"}
    nodes[0].run("sh", "-c", 'cd "$0" && sbatch job.sh', tmp_path, **variables)
    wait_until(lambda: not nodes[0].run("squeue", "-h", **variables))
    first, second = (path.read_text() for path in sorted(tmp_path.glob("slurm-*.out")))
    assert ("uncorrectable ECC" in first, second.count("FINISHED")) == (True, 2), first + second
    assert "ExcNodeList=node-a" in nodes[0].run("scontrol", "show", "job", "2", **variables)


@pytest.mark.long
def test_slurm_with_a_job_that_is_cancelled(log, tmp_path):
    require("srun", "slurmd", "slurmctld", "munged")
    with hosts(tmp_path, "localhost") as (host,):
        variables = {**start_slurm(tmp_path / "slurm", host), **ON_ONE_HOST, "WHYHANG_SNAPSHOTS": "always"}
        srun = ["srun", "--label", "-n", 3, *whyhang_run(host.folder, "--timeout=15"), sys.executable, *SCRIPT]
        assert finish(host.start(*srun, "healthy", log=log, **variables)).returncode == 0
        assert verdicts(log) == ["healthy"], log.read_text()
        hung = host.start(*srun, "stuck", log=log, **variables)
        said(log, "rank 2 has made no call")
        assert verdicts(log) == ["healthy", "error[rank-stuck]"], log.read_text()
        host.run("scancel", "--user=root", **variables)
        finish(hung)
    outcome = analyze(tmp_path / "shared", "--timeout=2")
    assert outcome.root["culprit_ranks"] == [2]
    assert outcome.lines("culprit") == marked("cluster_faults.py", "culprit")
