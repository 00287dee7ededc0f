"""A Python or PyTorch that whyhang does not know loses detail, says so, computes the same and is not blamed."""

import sys
from pathlib import Path

import pytest
from compilers import build
from harness import ROOT, SHIM, analyze, execute, job
from versions import PYTHON, digests, run_jobs

LATER_GLOO = Path(__file__).parent / "programs/later_gloo.cpp"
HEALTHY = ["healthy_ddp", "healthy_collectives"]
LEFT_OUT, MISMATCH = "output_nested_left_out_one_rank", "collective_faults:other_size"


def remarks_of(outcome):
    return "\n".join(outcome.report["evidence"]["remarks"])


def assert_calm(outcome):
    assert (outcome.verdict, outcome.alarms) == ("healthy", []), f"{outcome.report}\n{outcome.log}"


@pytest.mark.parametrize(
    ("visibility", "remarks"),
    [
        ("default", ["the root of a Gloo call is not seen", "the reduction of a Gloo call is not seen"]),
        ("hidden", ["Gloo's collectives are not seen"]),
        ("protected", ["Gloo's collectives are not seen"]),
    ],
    ids=["other-layout", "symbol-missing", "symbol-bound-within-pytorch"],
)
def test_a_gloo_that_has_changed_behind_its_symbols(visibility, remarks, tmp_path):
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{ROOT}/src", f'-DVISIBILITY_OF_FINISH="{visibility}"']
    library = build("g++", LATER_GLOO, tmp_path / "libtorch_cpu.so", *flags)
    for rank in range(2):
        program = f"import ctypes; print(ctypes.CDLL('{library}').train({rank}, 2))"
        place = {"RANK": rank, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 1}
        result = execute(sys.executable, "-c", program, LD_PRELOAD=SHIM, WHYHANG_DIR=tmp_path / "traces", **place)
        assert (result.returncode, result.stdout) == (0, "2\n"), result.stderr
    outcome = analyze(tmp_path / "traces")
    assert_calm(outcome)
    assert all(remark in remarks_of(outcome) for remark in remarks)


@pytest.fixture(scope="module")
def plain_digests():
    return digests(execute(*job("healthy_ddp.py", ranks=3)).stdout)


def assert_only_detail_is_lost(outcomes, remark, plain_digests):
    for name in HEALTHY:
        assert_calm(outcomes[name])
    assert remark in "".join(remarks_of(outcomes[name]) for name in HEALTHY)
    assert digests(outcomes["healthy_ddp"].log) == plain_digests != []
    assert {tuple(finding["culprit_ranks"]) for finding in outcomes[LEFT_OUT].alarms} == {(1,)}, outcomes[LEFT_OUT]


# a function of jobs/changes.py: words of the remark
CHANGES = {
    "later_python": "call sites, stacks and exceptions are not seen in Python 3.99.0",
    "free_threaded_python": "not seen in free-threaded Python 3.13.0",
    "other_name_for_parameters": "parameter names and outputs are not seen",
    "other_name_for_output": "parameter names and outputs are not seen",
    "other_name_for_loss": "parameter names and outputs are not seen",
    "other_name_for_members": "the names and members of process groups are not seen",
    "no_cdata": "parameter names and outputs are not seen",
    "no_torch_function_guard": "parameter names and outputs are not seen",
}


@pytest.mark.long
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_on_pythons_side(change, plain_digests, tmp_path):
    if change.endswith("python") and PYTHON < (3, 11):
        pytest.skip("this Python cannot be given another version")
    outcomes = run_jobs(tmp_path, {f"{change}+{name}": None for name in [*HEALTHY, LEFT_OUT]})
    outcomes = {name.partition("+")[2]: outcome for name, outcome in outcomes.items()}
    assert_only_detail_is_lost(outcomes, CHANGES[change], plain_digests)


def shim_that_misses(name, folder):
    """A PyTorch that renames a function is the same to the hook as a library that spells the function wrongly."""
    original = SHIM.read_bytes()
    assert name.encode() in original
    copy = folder / SHIM.name
    copy.write_bytes(original.replace(name.encode(), name[:-1].encode() + b"X"))
    return copy


# a part of a symbol: words of the remark
RENAMED = {
    "14finishWorkGloo": "Gloo's collectives are not seen",
    "8RecvWork4wait": "Gloo's sends and receives are not seen",
    "17all_reduce_bucket": "DDP's steps, parameters and outputs are not seen",
    "6Engine7execute": "DDP's steps, parameters and outputs are not seen",
    "Gloo9allreduce": "counted without their arguments",
    "4Work4wait": "waits for Gloo collectives",
    "7BackendC2": "process groups",
    "GlooC1": "Gloo groups",
}


@pytest.mark.long
@pytest.mark.parametrize("name", RENAMED)
def test_a_renamed_function(name, plain_digests, tmp_path, monkeypatch):
    monkeypatch.setattr("harness.SHIM", shim_that_misses(name, tmp_path))
    outcomes = run_jobs(tmp_path, {name: None for name in [*HEALTHY, LEFT_OUT]})
    assert_only_detail_is_lost(outcomes, RENAMED[name], plain_digests)
