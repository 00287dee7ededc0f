"""Each sample gives its finding, and its fix gives none."""

import pytest
from harness import GPU, ROOT, check, emulator, quick_and_long, torchrun, watch_each
from reports import assert_reads_well

# sample: code, culprits
SAMPLES = {
    "backward_skipped": ("backward-skipped", [1]),
    "ddp_bypassed": ("ddp-bypassed", [0, 1, 2]),
    "collective_order": ("collective-order", [2]),
    "p2p_deadlock": ("p2p-deadlock", [0, 1, 2]),
    "init_incomplete": ("init-incomplete", [2]),
    "rank_failed": ("rank-failed", [1]),
    "straggler": ("straggler", [0]),
}


@pytest.mark.parametrize("backend", quick_and_long(["nccl", "gloo", GPU]))
def test_python_samples(backend, tmp_path):
    codes = {f"{name}/{variant}": code for name, (code, _) in SAMPLES.items() for variant in ("broken", "fixed")}
    outcomes = watch_each(tmp_path, ROOT / "samples/{}.py", codes, backend=backend)
    for name, expected in SAMPLES.items():
        broken, fixed = outcomes[f"{name}/broken"], outcomes[f"{name}/fixed"]
        findings = broken.alarms or broken.report["findings"]
        assert [(finding["code"], finding["culprit_ranks"]) for finding in findings] == [expected], broken
        assert_reads_well((tmp_path / f"{name}-broken.txt").read_text())
        fixed.assert_healthy()
    assert "let one of these ranks receive first" in outcomes["p2p_deadlock/broken"].root["help"]


def on_four_devices(program):
    return [*emulator(), ROOT / "build/test_programs" / program]


def test_a_device_without_a_shard_is_idle(tmp_path):
    outcome = check(tmp_path, on_four_devices("idle_device_broken"), "--timeout=2")
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("idle-device", [3])
    assert "device 3 never joined all_reduce, which the same process called for devices 0-2" in outcome.text
    assert "these threads wait" in outcome.text
    check(tmp_path, on_four_devices("idle_device_fixed")).assert_healthy()


@pytest.mark.parametrize(("connecting_blocks", "words"), [(0, "for the GPU"), (1, "inside NCCL")])
def test_one_thread_that_blocks_between_devices_lacks_a_group(connecting_blocks, words, tmp_path):
    switch = {"WHYHANG_EMULATOR_CONNECTING_BLOCKS": connecting_blocks}
    outcome = check(tmp_path, on_four_devices("ungrouped_launch_broken"), "--timeout=2", **switch)
    assert outcome.root["code"] == "ungrouped-launch"
    assert all(part in outcome.text for part in ("for device 0", "devices 1-3", words))
    check(tmp_path, on_four_devices("ungrouped_launch_fixed"), **switch).assert_healthy()


def test_a_rank_that_never_reaches_init_is_shown_and_its_helpers_are_no_ranks(tmp_path):
    script = tmp_path / "late.py"
    script.write_text(
        "import os, subprocess, sys, time, torch\n"
        "if os.environ['RANK'] == '1':\n"
        "    subprocess.run([sys.executable, '-c', 'import torch'], env=os.environ.copy())\n"
        "    open(sys.argv[1], 'w').close(); time.sleep(600)\n"
        "while not os.path.exists(sys.argv[1]): time.sleep(0.1)\n"
        "torch.distributed.init_process_group('gloo')\n"
    )
    # The launcher has a rank of its own, as under Slurm.
    outcome = check(tmp_path / "traces", torchrun(script, tmp_path / "imported"), "--timeout=3", RANK=0, WORLD_SIZE=2)
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("init-incomplete", [1])
    assert (outcome.lines("culprit"), outcome.lines("waiting")) == ({("late.py", 4)}, {("late.py", 6)})
    assert len(list((tmp_path / "traces").iterdir())) == 2
