"""A Python or PyTorch that whyhang does not know loses detail, says so, computes the same and is not blamed."""

import sys
from pathlib import Path

import pytest
from compilers import build
from harness import ROOT, SHIM, analyze, execute, job
from versions import PYTHON, digests, run_jobs

LATER_GLOO = Path(__file__).parent / "programs/later_gloo.cpp"
DDP, COLLECTIVES, FAULT = "healthy_ddp", "healthy_collectives", "output_nested_left_out_one_rank"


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
    fault = outcomes.pop(FAULT, None)
    for outcome in outcomes.values():
        assert_calm(outcome)
        assert remark in remarks_of(outcome)
    if DDP in outcomes:
        assert digests(outcomes[DDP].log) == plain_digests != []
    if fault:
        assert fault.root["culprit_ranks"] == [1], fault.root


NO_NAMES = "parameter names and outputs are not seen"
# a function of jobs/changes.py: words of the remark, jobs
CHANGES = {
    "other_name_for_parameters": (NO_NAMES, [DDP, FAULT]),
    "other_name_for_output": (NO_NAMES, [DDP]),
    "other_name_for_loss": (NO_NAMES, [DDP]),
    "other_name_for_members": ("the names and members of process groups are not seen", [COLLECTIVES, FAULT]),
    "no_cdata": (NO_NAMES, [DDP]),
    "no_torch_function_guard": (NO_NAMES, [DDP, FAULT]),
}


@pytest.fixture(scope="module")
def changed(tmp_path_factory):
    codes = {f"{change}+{name}": None for change, (_, names) in CHANGES.items() for name in names}
    return run_jobs(tmp_path_factory.mktemp("changed"), codes)


@pytest.mark.long
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_on_pythons_side(change, changed, plain_digests):
    remark, names = CHANGES[change]
    assert_only_detail_is_lost({name: changed[f"{change}+{name}"] for name in names}, remark, plain_digests)


@pytest.mark.matrix
@pytest.mark.long
@pytest.mark.skipif(PYTHON < (3, 12), reason="this Python cannot be given another version")
@pytest.mark.parametrize(
    ("change", "remark", "names"),
    [
        ("later_python", "call sites, stacks and exceptions are not seen in Python 3.99.0", [DDP, COLLECTIVES, FAULT]),
        ("free_threaded_python", "not seen in free-threaded Python 3.13.0", [DDP]),
    ],
    ids=["later", "free-threaded"],
)
def test_an_unknown_python(change, remark, names, plain_digests, tmp_path):
    outcomes = run_jobs(tmp_path, {f"{change}+{name}": None for name in names})
    assert_only_detail_is_lost({name: outcomes[f"{change}+{name}"] for name in names}, remark, plain_digests)


def shim_that_misses(names, folder):
    """A PyTorch that renames a function is the same to the hook as a library that spells the function wrongly."""
    content = SHIM.read_bytes()
    for name in map(str.encode, names):
        assert name in content
        content = content.replace(name, name[:-1] + b"X")
    copy = folder / SHIM.name
    copy.write_bytes(content)
    return copy


# parts of symbols: words of the remark, jobs
RENAMED = {
    "14finishWorkGloo": ("Gloo's collectives are not seen", [DDP, COLLECTIVES]),
    "8RecvWork4wait": ("Gloo's sends and receives are not seen", [COLLECTIVES]),
    "17all_reduce_bucket": ("DDP's steps, parameters and outputs are not seen", [DDP, FAULT]),
    "Gloo9allreduce 4Work4wait 7BackendC2": ("counted without their arguments", [DDP, COLLECTIVES, FAULT]),
    "GlooC1": ("Gloo groups", [DDP]),
}


@pytest.mark.long
@pytest.mark.parametrize("parts", RENAMED)
def test_a_renamed_function(parts, plain_digests, tmp_path, monkeypatch):
    remark, names = RENAMED[parts]
    monkeypatch.setattr("harness.SHIM", shim_that_misses(parts.split(), tmp_path))
    assert_only_detail_is_lost(run_jobs(tmp_path, dict.fromkeys(names)), remark, plain_digests)
