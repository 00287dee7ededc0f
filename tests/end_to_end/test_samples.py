"""Every code that `whyhang explain` lists has a sample. The broken one gives that code, and its fix gives nothing."""

import functools
import math
import os
import sys
from pathlib import Path

import pytest
import sycl_sample
from compilers import built_once, dpcpp, nvcc, nvcc_for_emulator, tool
from harness import (
    ROOT,
    WHYHANG,
    Watcher,
    analyze,
    check,
    emulator,
    execute,
    outcome_of,
    processes_with,
    torchrun,
)
from reports import assert_reads_well

CODES = [line.split()[0] for line in execute(WHYHANG, "explain").stdout.partition("\n\n")[0].splitlines()]
ALL, NOBODY = [0, 1, 2], []
CULPRITS = {
    "unused-parameter": [1],
    "output-not-in-loss": [1],
    "output-not-found": ALL,
    "parameter-ready-twice": ALL,
    "backward-skipped": [1],
    "no-sync-mismatch": [1],
    "uneven-steps": [2],
    "ddp-bypassed": ALL,
    "model-mismatch": [1],
    "collective-mismatch": [0],
    "collective-missing": [0],
    "collective-order": [2],
    "p2p-deadlock": ALL,
    "init-incomplete": [2],
    "idle-device": [3],
    "ungrouped-launch": [0],
    "concurrent-collectives": [1],
    "deadlock-outside-collectives": [0],
    "rank-stuck": [1],
    "rank-stopped": [1],
    "rank-died": [1],
    "rank-failed": [1],
    "straggler": [0],
    "device-stall": [0],
    "transport-stall": NOBODY,
    "stall-unexplained": NOBODY,
    "barrier-divergence": NOBODY,
    "exit-before-barrier": [0],
    "kernel-not-analysed": NOBODY,
}
QUICK = ["unused-parameter", "collective-mismatch"]


def folder_of(code):
    return ROOT / "samples" / code.replace("-", "_")


class Sample:
    """Runs the broken and the fixed program of one code, in one variant, such as a backend."""

    def __init__(self, code, variant, request):
        self.code, self.variant = code, variant
        self.folder = folder_of(code)
        self.scratch, self.builds, self.watcher_for = map(
            request.getfixturevalue, ["tmp_path", "tmp_path_factory", "watcher_for"]
        )

    def each(self, run):
        return run("broken"), run("fixed")

    def check(self, command_for, *flags, timeout=2, **variables):
        """A short timeout is for the broken one alone, since on a busy machine the fixed one would stall too."""

        def run(name):
            patience = f"--timeout={timeout if name == 'broken' else 60}"
            return check(self.scratch / name, command_for(name), patience, *flags, **variables)

        return self.each(run)

    def run_scripts(self, *tools):
        path = os.pathsep.join([*(str(program.parent) for program in (WHYHANG, *tools)), os.environ["PATH"]])

        def run(name):
            (cwd := self.scratch / name).mkdir()
            return outcome_of(execute(self.folder / f"{name}.sh", "--format=json", cwd=cwd, PATH=path, TMPDIR=cwd))

        return self.each(run)


@pytest.fixture(scope="module")
def watcher_for(tmp_path_factory):
    """Gives the process that starts the Python samples on a backend."""
    watchers = []

    @functools.cache
    def watcher_for(backend):
        watchers.append(Watcher(tmp_path_factory.mktemp(backend), ROOT / "samples/{}.py", backend))
        return watchers[-1]

    yield watcher_for
    for watcher in watchers:
        watcher.close()


# Each of these returns the outcomes of the broken and the fixed program, and checks what is special about its sample.


def on_three_ranks(sample):
    watcher = sample.watcher_for(sample.variant)
    broken, fixed = sample.each(lambda name: watcher.run(f"{sample.folder.name}/{name}", sample.code))
    assert_reads_well((watcher.folder / f"{sample.folder.name}-broken.txt").read_text())
    return broken, fixed


def p2p_deadlock(sample):
    broken, fixed = on_three_ranks(sample)
    assert "let one of these ranks receive first" in broken.root["help"]
    return broken, fixed


def under_torchrun(sample):
    flag = "--backend=gloo" if sample.variant == "gloo" else "--backend=nccl"
    broken, fixed = sample.check(
        lambda name: torchrun(sample.folder / f"{name}.py", flag, backend=sample.variant), timeout=60
    )
    assert (broken.verdict, processes_with(str(sample.scratch))) == ("hang", [])
    return broken, fixed


def on_four_devices(sample, **variables):
    programs = ROOT / "build/test_programs"
    return sample.check(lambda name: [*emulator(), programs / f"{sample.folder.name}_{name}"], **variables)


def idle_device(sample):
    broken, fixed = on_four_devices(sample)
    assert "device 3 never joined all_reduce, which the same process called for devices 0-2" in broken.text
    assert "these threads wait" in broken.text
    return broken, fixed


def ungrouped_launch(sample):
    blocks = sample.variant == "connecting-blocks"
    broken, fixed = on_four_devices(sample, WHYHANG_EMULATOR_CONNECTING_BLOCKS=int(blocks))
    words = ("for device 0", "devices 1-3", "inside NCCL" if blocks else "for the GPU")
    assert all(part in broken.text for part in words)
    return broken, fixed


def device_stall(sample):
    def command_for(name):
        return [*emulator(), nvcc_for_emulator(sample.folder / f"{name}.cu", sample.scratch / f"{name}.out")]

    broken, fixed = sample.check(command_for, "--kernels", timeout=1, WHYHANG_EMULATOR_ENDLESS_KERNEL="wait_for")
    assert "wait_for" in broken.root["kernel"]
    return broken, fixed


def stall_unexplained(sample):
    broken, fixed = sample.run_scripts(Path(sys.executable))
    assert (broken.root["waiting_ranks"], "dist.barrier()" in broken.sources("waiting")) == ([0, 1], True)
    return broken, fixed


def barrier_divergence(sample):
    def barriers(name, *flags):
        ptx = built_once(sample.builds, nvcc, sample.folder / f"{name}.cu", "-ptx", name=f"sum_row_{name}.ptx")
        return execute(WHYHANG, "barriers", ptx, *flags, cwd=sample.folder)

    launch = ["--grid", "1", "--block", "128", "--arg", "2=300"]
    result = barriers("broken", *launch)
    assert (result.returncode, result.stderr) == (1, "")
    assert result.stdout.splitlines()[:8] == [
        "error[barrier-divergence]: in sum_row, 44 threads wait at the barrier at broken.cu:16 "
        "while 84 go on to the barrier at broken.cu:21",
        "  with arg 2 = 300, in block (0,0,0); the first to miss it is thread (44,0,0)",
        "  the launch: --grid 1,1,1 --block 128,1,1 --arg 2=300",
        "  this is undefined, and can hang NVIDIA GPUs since Volta, depending on the machine code",
        "",
        "  broken.cu:14  for (int i = x; i < length; i += kThreads) {  84 threads turn away",
        "  broken.cu:16  __syncthreads();                              44 threads wait",
        "  broken.cu:21  __syncthreads();                              the others wait",
    ]
    # With no launch, whyhang searches for one that fails.
    return sample.each(lambda name: outcome_of(barriers(name, "--format=json")))


def exit_before_barrier(sample):
    def command_for(name):
        return [built_once(sample.builds, dpcpp, sample.folder / f"{name}.cpp"), 13]

    broken, fixed = sample.check(command_for, "--barriers", timeout=60)
    for outcome in (broken, analyze(sample.scratch / "broken")):
        sycl_sample.assert_is_the_samples_fault(outcome)
    assert "global range {16, 128} and local range {8, 128}" in broken.text
    assert len(sycl_sample.losses(broken.log)) == 13
    paths = math.comb(9, 3) + 2 * math.comb(9, 4) + math.comb(9, 5)  # from states 0 and 1 to 4 and 5, in nine steps
    assert sycl_sample.losses(fixed.log) == [f"{-math.log(paths / 4**10):.3f}"] * 13
    return broken, fixed


def kernel_not_analysed(sample):
    broken, fixed = sample.run_scripts(tool("nvcc"))
    (finding,) = broken.report["findings"]
    assert (broken.status, broken.verdict) == (3, "inconclusive")
    assert finding["summary"] == "the barriers of reverse were not checked"
    assert "no PTX" in finding["details"][0]
    assert fixed.report["evidence"]["kernels"]["analysed"] == 1
    return broken, fixed


# code: how to run its sample, and in which variants. Only the first variant runs on every commit.
USUAL_WAY = (on_three_ranks, ["nccl", "gloo", "gpu"])
OTHER_WAYS = {
    "output-not-in-loss": (under_torchrun, ["gloo", "nccl", "gpu"]),
    "p2p-deadlock": (p2p_deadlock, ["nccl", "gloo", "gpu"]),
    "idle-device": (idle_device, ["emulator"]),
    "ungrouped-launch": (ungrouped_launch, ["emulator", "connecting-blocks"]),
    "device-stall": (device_stall, ["emulator"]),
    "transport-stall": (on_three_ranks, ["nccl"]),
    "stall-unexplained": (stall_unexplained, ["gloo"]),
    "barrier-divergence": (barrier_divergence, ["ptx"]),
    "exit-before-barrier": (exit_before_barrier, ["sycl"]),
    "kernel-not-analysed": (kernel_not_analysed, ["object"]),
}


def cases():
    for code in CODES:
        run, (first, *later) = OTHER_WAYS.get(code, USUAL_WAY)
        yield pytest.param(code, first, run, id=f"{code}-{first}", marks=[pytest.mark.quick] * (code in QUICK))
        for variant in later:
            mark = pytest.mark.gpu if variant == "gpu" else pytest.mark.long
            yield pytest.param(code, variant, run, id=f"{code}-{variant}", marks=mark)


@pytest.mark.quick
def test_every_code_has_a_sample_and_every_sample_a_code():
    def having(name):
        return {file.parent for file in ROOT.glob(f"samples/*/{name}.*")}

    remedy = 'see "Adding a rule" in CONTRIBUTING.md'
    assert having("broken") == having("fixed") == {folder_of(code) for code in CODES}, remedy
    assert set(CULPRITS) == set(CODES), remedy


@pytest.mark.parametrize(("code", "variant", "run"), list(cases()))
def test_the_sample_gives_its_code_and_its_fix_gives_none(code, variant, run, request):
    broken, fixed = run(Sample(code, variant, request))

    def findings(outcome):
        """A busy machine can make a straggler of any rank."""
        found = [(finding["code"], finding["culprit_ranks"]) for finding in outcome.report["findings"]]
        return [finding for finding in found if finding[0] != "straggler" or code == "straggler"]

    assert findings(broken) == [(code, CULPRITS[code])], broken
    fixed.assert_healthy()
    assert findings(fixed) == [], fixed
