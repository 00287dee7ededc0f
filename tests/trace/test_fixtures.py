"""Traces of every released format go on giving their verdict."""

import tarfile
from pathlib import Path

import pytest
from harness import analyze

pytestmark = pytest.mark.quick

FIXTURES = Path(__file__).with_name("fixtures")


def unpack(name, folder):
    with tarfile.open(FIXTURES / name) as archive:
        for member in archive:
            if member.isfile():
                (folder / Path(member.name).name).write_bytes(archive.extractfile(member).read())
    return folder


@pytest.mark.parametrize("version", [2])
def test_a_ddp_hang_over_gloo(version, tmp_path):
    """samples/output_not_in_loss/broken.py on three ranks."""
    outcome = analyze(unpack(f"v{version}-ddp.tar.xz", tmp_path), "--buckets")
    root = outcome.root
    assert (outcome.verdict, root["code"], root["step"]) == ("hang", "output-not-in-loss", 2)
    assert (root["culprit_ranks"], root["waiting_ranks"]) == ([1], [0, 2])
    assert (root["outputs"], root["parameters"]) == (
        ['output["normals"]'],
        ["surface_head.weight", "surface_head.bias"],
    )
    assert (outcome.lines("culprit"), outcome.lines("waiting")) == ({("broken.py", 53)}, {("broken.py", 51)})
    assert [replicas["buckets"][0]["launched"] for replicas in outcome.report["models"][0]["replicas"]] == [True, False]


@pytest.mark.parametrize(
    ("name", "code"), [("ddp", "output-not-in-loss"), ("device", "device-stall"), ("host", "rank-failed")]
)
def test_the_snapshots_of_format_2(name, code, tmp_path):
    """Each process had one of its own, which was its trace with the path of the live file in the header."""
    live_path_offset = 1408
    for trace in unpack(f"v2-{name}.tar.xz", tmp_path).iterdir():
        with trace.open("r+b") as file:
            file.seek(live_path_offset)
            file.write(f"/gone/{trace.name}\0".encode())
    outcome = analyze(tmp_path, "--timeout=0.1")
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == (code, [1])


@pytest.mark.parametrize("version", [2])
def test_the_snapshots_of_a_killed_job(version, tmp_path):
    """tests/jobs/collective_faults.py groups_in_other_order on three ranks, killed after 20 s. No live file is left."""
    outcome = analyze(unpack(f"v{version}-snapshots.tar.xz", tmp_path), "--timeout=5")
    root = outcome.root
    assert (root["code"], root["culprit_ranks"], root["waiting_ranks"]) == ("collective-order", [2], [0, 1])
    assert outcome.lines("culprit") == {("collective_faults.py", 51)}


@pytest.mark.parametrize("version", [2])
def test_a_stuck_kernel_on_the_emulator(version, tmp_path):
    """tests/jobs/device_faults.py stuck_kernel on two ranks, with --kernels."""
    root = analyze(unpack(f"v{version}-device.tar.xz", tmp_path), "--timeout=2").root
    assert (root["code"], root["culprit_ranks"], root["waiting_ranks"]) == ("device-stall", [1], [0])
    assert "spin_kernel" in root["kernel"]
    assert root["launch"]["arguments"] == [{"bytes": 8, "bits": 2**39}]


@pytest.mark.parametrize("version", [2])
def test_an_exception_whose_cleanup_sleeps(version, tmp_path):
    """Rank 1 of two raises in its third DDP step, at line 10, and sleeps in a `finally` at line 13."""
    outcome = analyze(unpack(f"v{version}-host.tar.xz", tmp_path), "--timeout=10")
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("rank-failed", [1])
    assert outcome.root["summary"] == "rank 1 raised KeyError at job.py:10"
    assert outcome.root["stacks"][0]["python"] == ["<module> (job.py:13)"]
