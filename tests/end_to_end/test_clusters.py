"""Real launchers, on hosts that are namespaces of this machine."""

import os
import re
import sys

import pytest
from cluster import hosts, require
from harness import JOBS, SHIM, WHYHANG, analyze, execute, finish, marked, outcome_of, wait_until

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
            *SCRIPT, *arguments, log=log, **ON_THE_LINK, **variables,
        )
        for number, node in enumerate(nodes)
    ]  # fmt: skip


def verdicts(log):
    return re.findall(
        r"whyhang: (?:still waiting, slow or stuck: )?(error\[\S+\]|healthy|failed|inconclusive)", log.read_text()
    )


def said(log, text):
    return wait_until(lambda: text in log.read_text())


@pytest.mark.parametrize("fate", ["killed", pytest.param("cut off", marks=pytest.mark.long)])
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


def start_slurm(host, folder):
    (folder / "state").mkdir(parents=True)
    (folder / "key").write_bytes(os.urandom(128))
    (folder / "key").chmod(0o600)
    settings = {
        "ClusterName": "test", "SlurmctldHost": "localhost(127.0.0.1)", "SlurmUser": "root",
        "AuthInfo": f"socket={host.local}/munge", "StateSaveLocation": folder / "state",
        "SlurmdSpoolDir": host.local, "SlurmctldPidFile": folder / "ctld.pid", "SlurmdPidFile": folder / "d.pid",
        "ProctrackType": "proctrack/linuxproc", "SlurmdParameters": "config_overrides", "KillWait": 5,
        "NodeName": "localhost NodeAddr=127.0.0.1 CPUs=8", "PartitionName": "p Nodes=ALL Default=YES State=UP",
    }  # fmt: skip
    (folder / "slurm.conf").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    variables = {"SLURM_CONF": folder / "slurm.conf"}
    host.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # or the daemons resolve no name
    files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
    host.start("munged", "-F", "-f", f"--socket={host.local}/munge", *files, log=folder / "log")
    wait_until(lambda: "munge" in host.run("ls", host.local).split())
    host.start("slurmctld", "-D", "-c", log=folder / "log", **variables)
    host.start("slurmd", "-D", "-N", "localhost", log=folder / "log", **variables)
    wait_until(lambda: "idle" in execute(*host.inside("sinfo"), **variables).stdout)
    return variables


@pytest.mark.long
def test_slurm_with_a_job_that_is_cancelled(log, tmp_path):
    require("srun", "slurmd", "slurmctld", "munged")
    with hosts(tmp_path, "localhost") as (host,):
        variables = {**start_slurm(host, tmp_path / "slurm"), **ON_ONE_HOST, "WHYHANG_SNAPSHOTS": "always"}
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
