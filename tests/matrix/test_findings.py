"""Each hook and each kind of finding once, on whichever Python and PyTorch run this file."""

import sys
from typing import NamedTuple

import pytest
from harness import WHYHANG, execute, job
from versions import PYTORCH, digests, run_jobs

pytestmark = pytest.mark.matrix
LAST, ALL = [2], [0, 1, 2]


class Expected(NamedTuple):
    code: str
    culprits: list
    source: str  # of a line that the finding shows
    names: tuple = ()  # in its parameters, outputs or text


QUICK = {
    "unused_param_layer_drop": Expected("unused-parameter", LAST, "block(x)", ["blocks.1.weight"]),
    "output_nested_left_out_one_rank": Expected(
        "output-not-in-loss", [1], "out = model(", ['output["preds"]["normals"]', "surface_head.bias"]
    ),
    "ready_twice_reentrant": Expected("parameter-ready-twice", ALL, "loss.backward()", ["tower.2.bias"]),
    "loop_faults:skips_beside_buffers": Expected("backward-skipped", LAST, "loss = model(", ["step 3", "buffers"]),
    "loop_faults:has_a_layer_more": Expected("model-mismatch", LAST, "DDP(", ["1.weight"]),
    "loop_faults:runs_short_in_a_while_loop_with_a_handler": Expected("uneven-steps", LAST, "dist.barrier()"),
    "loop_faults:logs_alone": Expected("collective-mismatch", LAST, "if rank == world - 1"),
    "size_faults:expects_more_rows": Expected("collective-mismatch", [1, 2], "all_to_all_single(", ["float32[8]"]),
    "patience_faults:raises_a_namesake_of_pytorchs_error": Expected("rank-failed", LAST, "raise error"),
    "patience_faults:catch_a_timeout": Expected("collective-missing", [], "group=optional"),
    "patience_faults:wraps_the_stores_error": Expected("rank-failed", LAST, 'int("seven")'),
    "world_faults:sticks_before_the_weights": Expected("rank-stuck", [0], "time.sleep("),
    "collective_faults:other_size": Expected("collective-mismatch", LAST, "all_reduce(", ["float32[3]"]),
    "collective_faults:other_reduction": Expected("collective-mismatch", LAST, "all_reduce(", ["MAX", "SUM"]),
    "collective_faults:everyone_sends_first": Expected("p2p-deadlock", ALL, "dist.send("),
    "startup:never_inits": Expected("init-incomplete", LAST, "init_process_group("),
    "startup:never_sets_the_id": Expected("init-incomplete", [0], ".get("),
    "rank_faults:raises_behind_finally": Expected("rank-failed", LAST, 'int("seven")', ["ValueError"]),
    "rank_faults:takes_a_lock_twice": Expected("rank-stuck", LAST, "with lock, lock"),
}
FURTHER = {
    "output_hidden_in_custom_object": Expected("output-not-found", ALL, "loss = model(", ["output.log_std"]),
    "output_tuple_left_out_find_unused": Expected("output-not-in-loss", ALL, "model(", ["output[1]", "domain_head"]),
    "ddp_faults:static_graph_output_left_out": Expected("output-not-in-loss", ALL, "model(", ["output[1]", "aux.bias"]),
    "loop_faults:reduces_too_often": Expected("no-sync-mismatch", LAST, "model("),
    "loop_faults:stops_early": Expected("uneven-steps", LAST, "dist.barrier()"),
    "loop_faults:runs_short_before_a_guarded_call": Expected("uneven-steps", LAST, "dist.barrier()"),
    "loop_faults:runs_short_or_saves_alone": Expected("collective-mismatch", LAST, "if world > 1", ["either"]),
    "loop_faults:stops_early_and_evaluates_with_gradients": Expected("uneven-steps", LAST, "dist.barrier()"),
    "loop_faults:bypasses_alone": Expected("ddp-bypassed", LAST, "backward()"),
    "loop_faults:swallows_an_exception": Expected("rank-failed", LAST, "{False: 1}", ["KeyError"]),
    "collective_faults:other_root": Expected("collective-mismatch", LAST, "broadcast(", ["root rank 2"]),
    "collective_faults:other_root_of_a_reduction": Expected("collective-mismatch", LAST, "reduce(", ["root rank 2"]),
    "collective_faults:barrier_against_scalar": Expected("collective-mismatch", LAST, "dist.barrier()"),
    "collective_faults:groups_in_other_order": Expected("collective-order", LAST, "group=group"),
    "order_faults:leaves_out_a_group": Expected("init-incomplete", LAST, "new_group("),
    "startup:never_writes_the_id": Expected("init-incomplete", [0], ".get("),
    "rank_faults:raises": Expected("rank-failed", LAST, 'int("seven")', ["ValueError"]),
    "rank_faults:spins_with_the_gil": Expected("rank-stuck", LAST, "re.match("),
}
if PYTORCH >= (2, 11):  # in 2.6, fully_shard does not run on the CPU
    FURTHER["loop_faults:skips_one_of_equal_sharded_layers"] = Expected(
        "collective-mismatch", LAST, "self.second(", ["of second", "of first"]
    )
OVER_NCCL = {
    **{name: QUICK[name] for name in ("output_nested_left_out_one_rank", "collective_faults:other_size")},
    "order_faults:never_makes_the_first_call": Expected("init-incomplete", LAST, "all_reduce("),
    "healthy_collectives": None,
}
CASES = {
    "quick": {"healthy_ddp": None, **QUICK},
    "further": {"healthy_collectives": None, **FURTHER},
    "nccl": OVER_NCCL,
}


def assert_as_expected(outcome, expected):
    if expected is None:
        outcome.assert_healthy()
        return
    root = outcome.root
    assert (root["code"], root["culprit_ranks"]) == (expected.code, expected.culprits), root
    assert any(expected.source in place["source"] for place in root["locations"]), root
    told = " ".join([outcome.text, *root["parameters"], *root["outputs"]])
    assert all(name in told for name in expected.names), root
    assert not any("not seen" in remark for remark in outcome.report["evidence"]["remarks"])


def outcomes_of(name, **options):
    @pytest.fixture(scope="module", name=name)
    def outcomes(tmp_path_factory):
        codes = {scenario: expected and expected.code for scenario, expected in CASES[name].items()}
        return run_jobs(tmp_path_factory.mktemp(name), codes, **options)

    return outcomes


_quick, _further, _nccl = outcomes_of("quick"), outcomes_of("further"), outcomes_of("nccl", backend="nccl")


@pytest.mark.parametrize("scenario", CASES["quick"])
def test_over_gloo(scenario, quick):
    assert_as_expected(quick[scenario], CASES["quick"][scenario])


@pytest.mark.long
@pytest.mark.parametrize("scenario", CASES["further"])
def test_further_over_gloo(scenario, further):
    assert_as_expected(further[scenario], CASES["further"][scenario])


@pytest.mark.long
@pytest.mark.parametrize("scenario", CASES["nccl"])
def test_over_the_emulators_nccl(scenario, nccl):
    assert_as_expected(nccl[scenario], CASES["nccl"][scenario])


def test_training_is_bit_identical(quick):
    recorded = digests(quick["healthy_ddp"].log)
    assert len(recorded) == 3 * 18
    assert recorded == digests(execute(*job("healthy_ddp.py", ranks=3)).stdout)


def test_a_stuck_rank_shows_its_stack(quick):
    (stack,) = quick["rank_faults:takes_a_lock_twice"].root["stacks"]
    assert stack["ranks"] == LAST
    assert "takes_a_lock_twice" in str(stack)


@pytest.mark.long
def test_doctor_finds_nothing_missing(tmp_path):
    result = execute(WHYHANG, "doctor", "--", sys.executable, cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "a Gloo call and a DDP step were recorded" in result.stdout
    assert "\nnotice" not in result.stdout
