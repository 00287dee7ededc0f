"""Training frameworks, unmodified: a healthy run is left alone, and a fault is shown at the user's own line."""

import os
import sys
from pathlib import Path

import pytest
from harness import ROOT, analyze, check, execute, job
from ports import free_port

pytestmark = pytest.mark.stacks

JOBS = ROOT / "tests/stacks/jobs"
UNUSED, LEFT_OUT, MISMATCH = "unused-parameter", "output-not-in-loss", "collective-mismatch"
TIE = [0, 1]  # two ranks make no majority
POOLER = ["pooler.dense.weight", "pooler.dense.bias"]
SETTINGS = {
    "MASTER_ADDR": "127.0.0.1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in SETTINGS.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def port():
    number = free_port()
    yield number
    for left_behind in Path("/dev/shm").glob(f"deepspeed_allreduce_buffer_*_127.0.0.1_{number}_*"):
        left_behind.unlink()


def assert_left_alone(command, results):
    """Returns the recorded run."""

    def results_in(log):
        return sorted(line for line in log.splitlines() if line.startswith("result "))

    plain = execute(*command)
    assert plain.returncode == 0, plain.stderr
    recorded = check("traces", command)
    recorded.assert_healthy()
    assert recorded.report["evidence"]["ranks_recorded"] == 2
    assert len(results_in(plain.stdout)) == 2 * results
    assert results_in(recorded.log) == results_in(plain.stdout)
    return recorded


def diagnose(command, code, culprits, line, **fields):
    """`line` begins the source of the first location. Only the way to a branch may leave the user's code."""
    outcome = check("traces", command)
    root = outcome.root
    assert (outcome.status, root["code"], root["culprit_ranks"]) == (1, code, culprits), root
    assert {name: root[name] for name in fields} == fields
    assert root["locations"][0]["source"].startswith(line), root
    own = [place for place in root["locations"] if place["role"] != "branch" and "leads to" not in place["label"]]
    assert {Path(place["file"]).resolve().parent for place in own} == {JOBS}, root
    return outcome


def test_trainer_is_left_alone():
    recorded = assert_left_alone(job(JOBS / "with_trainer.py", "healthy"), 3)
    (note,) = recorded.report["findings"]
    assert note["parameters"] == [f"bert.{name}" for name in POOLER]
    assert "before trainer.train()" in note["help"]


def test_trainer_with_an_unused_pooler():
    command = job(JOBS / "with_trainer.py", "pooler_unused")
    outcome = diagnose(command, UNUSED, [0, 1], "def forward(", parameters=[f"bert.{name}" for name in POOLER])
    assert "hidden = self.bert(" in outcome.sources("origin")
    assert "requires_grad_(False) on them before trainer.train()" in outcome.root["help"]
    assert "pass ddp_find_unused_parameters=True" in outcome.root["help"]


def test_trainer_with_a_field_left_out_of_the_loss():
    command = job(JOBS / "with_trainer.py", "field_left_out")
    outcome = diagnose(
        command, LEFT_OUT, [0, 1], "def compute_loss(", parameters=POOLER, outputs=['output["pooler_output"]']
    )
    assert "outputs = model(" in outcome.sources("origin")
    assert "requires_grad_(False) on pooler before trainer.train()" in outcome.root["help"]


def test_trainer_whose_default_hides_a_field_that_never_trains():
    command = job(JOBS / "with_trainer.py", "field_never_trains")
    outcome = diagnose(command, LEFT_OUT, [0, 1], "def mean_square(", severity="warning", parameters=POOLER)
    assert "detach" not in outcome.root["help"], "that forward is not the user's"


def test_trainer_that_evaluates_on_one_rank():
    outcome = diagnose(job(JOBS / "with_trainer.py", "evaluates_on_one_rank"), MISMATCH, TIE, "trainer.evaluate()")
    assert "is_world_process_zero" in outcome.sources("branch")


def test_trainer_whose_callback_stops_one_rank():
    outcome = check("traces", job(JOBS / "with_trainer.py", "stops_on_one_rank", ranks=3))
    assert outcome.root["culprit_ranks"] == [0], outcome.root
    assert "should_training_stop" in outcome.sources("branch"), outcome.root
    assert "type" not in outcome.root["help"]


def accelerate_launch(port, scenario):
    # Without --multi_gpu it starts one process. The job itself asks for the CPU.
    flags = ["--multi_gpu", "--num_processes=2", "--main_process_ip=127.0.0.1", f"--main_process_port={port}"]
    return ["accelerate", "launch", *flags, JOBS / "with_accelerate.py", scenario]


def test_accelerate_is_left_alone(port):
    assert_left_alone(accelerate_launch(port, "healthy"), 2)


def test_accelerate_with_a_field_left_out_on_one_rank(port):
    command = accelerate_launch(port, "faulty")
    outcome = diagnose(command, LEFT_OUT, [1], "accelerator.", step=3, outputs=['output["pooler_output"]'])
    assert "outputs = model(" in outcome.sources("origin")
    assert "DistributedDataParallelKwargs(find_unused_parameters=True)" in outcome.root["help"]


def lightning(strategy, scenario):
    return [sys.executable, JOBS / "with_lightning.py", strategy, scenario]


def test_lightning_is_left_alone():
    assert_left_alone(lightning("ddp", "healthy"), 5)
    accumulating, *others = analyze("traces", "--buckets").report["models"]
    assert accumulating["no_sync_steps"] == 4
    assert {(model["no_sync_steps"], model["replicas"][0]["step"]) for model in others} == {(0, 7)}


def test_lightning_that_stops_on_one_rank():
    outcome = check("traces", lightning("ddp", "StopsOnOneRank"))
    assert outcome.root["culprit_ranks"] == [0], outcome.root
    assert "while not self.done" in outcome.sources("branch"), outcome.root


def test_lightning_that_spawns_is_left_alone():
    assert_left_alone(lightning("ddp_spawn_find_unused_parameters_true", "SkipsHead"), 1)


@pytest.mark.parametrize(
    ("strategy", "module", "line"),
    [
        ("ddp", "SkipsHead", "def training_step("),
        ("ddp_spawn", "SkipsHead", "def training_step("),
        ("ddp", "SkipsHeadByHand", "self.manual_backward("),
    ],
)
def test_lightning_with_a_layer_skipped_on_one_rank(strategy, module, line):
    outcome = diagnose(lightning(strategy, module), UNUSED, [1], line, step=2, parameters=["head.weight", "head.bias"])
    assert "training_step never called head" in outcome.text
    assert "hidden = self.head(hidden)" in outcome.sources("origin")
    assert f'strategy="{strategy}_find_unused_parameters_true"' in outcome.root["help"]


def test_lightning_that_syncs_a_metric_on_one_rank():
    # Lightning syncs the metric later, from its own loop.
    assert (
        "rank_zero_only=True" in diagnose(lightning("ddp", "LogsOnOneRank"), MISMATCH, TIE, "trainer.fit(").root["help"]
    )


def deepspeed(port, scenario):
    flags = ["--num_gpus=2", "--master_addr=127.0.0.1", f"--master_port={port}", f"--hostfile={os.devnull}"]
    return ["deepspeed", *flags, JOBS / "with_deepspeed.py", scenario]


def test_deepspeed_is_left_alone(port):
    assert_left_alone(deepspeed(port, "healthy"), 4)


@pytest.mark.parametrize(
    ("scenario", "code", "culprits", "line", "advice"),
    [
        ("skips_a_layer", UNUSED, [1], "engine.backward(", "on every rank"),
        ("skips_a_backward", "backward-skipped", [1], "dist.barrier()", "all ranks or on none"),
        ("runs_short", "uneven-steps", TIE, "engine.backward(", "equally many batches"),
        ("skips_a_sharded_layer", MISMATCH, [1], "return self.head(", "ZeRO"),
        ("saves_on_one_rank", "collective-missing", TIE, "engine.save_checkpoint(", "move the call out"),
    ],
)
def test_deepspeed_with_ranks_that_part(port, scenario, code, culprits, line, advice):
    assert advice in diagnose(deepspeed(port, scenario), code, culprits, line).root["help"]


def geometric(scenario):
    _, *launch = job(JOBS / "with_geometric.py", scenario)
    return [os.environ["WHYHANG_TEST_GEOMETRIC_PYTHON"], *launch]


def test_geometric_is_left_alone():
    assert_left_alone(geometric("healthy"), 1)


def test_geometric_with_a_batch_that_lacks_a_kind_of_edge():
    outcome = diagnose(geometric("faulty"), UNUSED, [1], "loss.backward()", step=2)
    assert {name.rsplit(".", 2)[0] for name in outcome.root["parameters"]} == {"conv.convs.<paper___extends___paper>"}
    assert "return self.conv(" in outcome.sources("origin")


FEATURES_OF_DDP = ["compiled_outside", "compiled_inside", "own_hook", "power_sgd"]


def test_sharding_compiling_and_hooks_are_left_alone():
    features = ["sharded", *FEATURES_OF_DDP]
    recorded = assert_left_alone(job(JOBS / "with_pytorch.py", "healthy", *features), 2 * len(features))
    assert recorded.log.count("'unique_graphs': 1") == 2 * 2


@pytest.mark.parametrize("feature", FEATURES_OF_DDP)
def test_a_layer_skipped_under_a_compiler_or_a_hook(feature):
    command = job(JOBS / "with_pytorch.py", "faulty", feature)
    diagnose(command, UNUSED, [1], "loss.backward()", step=3, parameters=["extra.weight", "extra.bias"])


def test_a_layer_skipped_under_fully_shard():
    outcome = diagnose(job(JOBS / "with_pytorch.py", "faulty", "sharded"), MISMATCH, [1], "return self.head(")
    assert outcome.sources("waiting") == "hidden = self.extra(hidden)"


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_multiprocessing_is_left_alone(method):
    assert_left_alone([sys.executable, JOBS / "with_multiprocessing.py", method, "healthy"], 1)
    assert len(list(Path("traces").glob("*.whyhang"))) == 2, "the parent and the loaders' workers are no ranks"


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_an_exception_that_multiprocessing_catches(method):
    command = [sys.executable, JOBS / "with_multiprocessing.py", method, "raises"]
    assert "raised KeyError" in diagnose(command, "rank-failed", [1], "raise KeyError(").text
