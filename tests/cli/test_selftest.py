"""`whyhang selftest` passes a sound whyhang, names what is broken in another, and leaves nothing behind."""

import json
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest
from compilers import tool
from harness import (
    ROOT,
    SHIM,
    WHYHANG,
    analyze,
    emulator,
    execute,
    finish,
    prefix_for,
    processes_with,
    quick_and_long,
    start,
    wait_until,
)

COSTS = {"cost-collective", "cost-step"}
OVER_GLOO = {"identical-ddp", "identical-fsdp2", "unused-parameter", "output-not-in-loss", "mismatch", "absent-rank"}
ON_A_DEVICE = {
    *["identical-graphs", "markers-one-queue", "beside-profiler", "missing-replay"],
    *["stuck-kernel", "hang-in-graph", "divergent-barrier"],
}
SITE = Path(__file__).with_name("selftest_site")


class Selftest:
    """A copy of the command and the library alone, with a temporary folder of its own."""

    def __init__(self, folder):
        self.command, self.library = folder / "bin/whyhang", folder / "lib/libwhyhang.so"
        for source, copy in [(WHYHANG, self.command), (SHIM, self.library)]:
            copy.parent.mkdir()
            shutil.copy(source, copy)
        self.temporary = folder / "temporary"
        self.temporary.mkdir()

    def start(self, *flags, on=None, python=(sys.executable,), **variables):
        """`on` is the emulator's command. Without it there is no device."""
        variables = {"TMPDIR": self.temporary, "CUDA_VISIBLE_DEVICES": "0" if on else "", **variables}
        if "MISCHIEF" in variables:
            variables["PYTHONPATH"] = SITE
        return start(*(on or []), self.command, "selftest", *flags, "--", *python, cwd=self.temporary, **variables)

    def processes(self):
        return processes_with(f"TMPDIR={self.temporary}")

    def run(self, *flags, **options):
        result = finish(self.start(*flags, **options))
        assert (self.processes(), list(self.temporary.iterdir())) == ([], [])
        return result

    def checks(self, *flags, **options):
        result = self.run("--format=json", *flags, **options)
        self.report, self.progress = json.loads(result.stdout), result.stderr
        checks = {check["name"]: check for check in self.report["checks"]}
        assert result.returncode == int(bool(having("failed", checks))), result
        return checks

    def only(self, name, *flags, **options):
        (check,) = self.checks("--only", name, *flags, **options).values()
        return check["status"], check["detail"]


@pytest.fixture
def selftest(tmp_path):
    return Selftest(tmp_path)


def having(status, checks):
    return {name for name, check in checks.items() if check["status"] == status}


def overwrite(path, old, new):
    content = path.read_bytes()
    assert old in content and len(old) == len(new)
    path.write_bytes(content.replace(old, new))


@pytest.mark.long
def test_the_emulator_runs_all_but_the_costs_whatever_the_users_variables(selftest):
    of_a_job = {"RANK": 5, "WORLD_SIZE": 8, "SLURM_PROCID": 5, "TORCHELASTIC_MAX_RESTARTS": 3, "NCCL_COMM_BLOCKING": 0}
    of_whyhang = {"LD_PRELOAD": selftest.library, "WHYHANG_PROGRESS": "off", "WHYHANG_FRAMEWORK_PATHS": "/"}
    checks = selftest.checks(on=emulator("--numerics"), PYTHONSAFEPATH=1, **of_a_job, **of_whyhang)
    assert (having("passed", checks), having("skipped", checks)) == (OVER_GLOO | ON_A_DEVICE, COSTS), checks
    assert all("on the emulator" in check["detail"] for check in checks.values())
    assert all(f"{name} {check['status']}" in selftest.progress for name, check in checks.items())
    versions = selftest.report["versions"]
    assert (selftest.report["ran_on"], versions["devices"]) == ("emulator", ["CPU emulator (not a GPU)"])
    assert (versions["driver"], versions["nccl"]) == ("emulated", "emulated")


@pytest.mark.long
def test_without_a_gpu_gloo_runs_what_it_can(selftest, tmp_path):
    checks = selftest.checks("-o", tmp_path / "kept")
    assert (having("passed", checks) - COSTS, having("skipped", checks)) == (OVER_GLOO, ON_A_DEVICE), checks
    assert all("over Gloo" in checks[name]["detail"] for name in OVER_GLOO | COSTS)
    assert all("needs a GPU" in checks[name]["detail"] for name in ON_A_DEVICE)
    # Whether the costs pass depends on the machine's load.
    assert all(re.search(r"whyhang: [\d.]+ times .*Flight Recorder: [\d.]+ times", checks[n]["detail"]) for n in COSTS)
    versions = selftest.report["versions"]
    assert (selftest.report["ran_on"], versions["devices"], versions["driver"]) == ("cpu", [], None)
    assert f"whyhang {versions['whyhang']}\n" == execute(WHYHANG, "--version").stdout
    assert sys.version.startswith(versions["python"]) and versions["pytorch"].startswith("2.")
    (kept,) = tmp_path.glob("kept/*/mismatch-1")
    assert (kept / "rank-2.log").exists()
    assert analyze(kept / "traces").root["code"] == "collective-mismatch"


@pytest.mark.long
def test_broken_hooks_fail_their_checks_alone(selftest):
    overwrite(selftest.library, b"cudaGraphLaunch\0", b"cudaGraphLaunxh\0")
    overwrite(selftest.library, b'Place = ("output"', b'Place = ("outpux"')
    names = ["identical-graphs", "output-not-in-loss", "mismatch"]
    result = selftest.run(*[f"--only={name}" for name in names], on=emulator("--numerics"))
    rows = re.findall(r"^(\S+) +(passed|failed|skipped) ", result.stdout, re.MULTILINE)
    assert (result.returncode, rows) == (1, list(zip(names, ["failed", "failed", "passed"]))), result
    assert "shows no replay of a graph" in result.stdout
    assert re.search(r"expected the outputs .*output.*normals.*, and not .*outpux", result.stdout)
    assert "1 passed, 2 failed, 0 skipped. This ran on a CPU emulator" in result.stdout


HOLDS = {
    "events": ("failed", "events HOLD UP another stream; stream writes hold up no other"),
    "writes": ("passed", "events hold up no other stream; stream writes HOLD UP another"),
    "all": ("skipped", "even without markers"),
}


@pytest.mark.parametrize("blocker", quick_and_long(HOLDS))
def test_a_marker_that_holds_up_another_stream_is_found(blocker, selftest):
    status, detail = selftest.only("markers-one-queue", on=emulator(), WHYHANG_EMULATOR_HOLDS_OTHER_STREAMS=blocker)
    assert (status, HOLDS[blocker][1] in detail) == (HOLDS[blocker][0], True), detail


ENDINGS = {
    "SIGKILL": (signal.SIGKILL, [sys.executable]),
    "SIGINT": (signal.SIGINT, [sys.executable]),
    "SIGTERM": (signal.SIGTERM, [sys.executable]),
    "SIGKILL with a wrapper": (signal.SIGKILL, ["sh", "-c", '"$@"; exit $?', "sh", sys.executable]),
}


@pytest.mark.parametrize("ending", quick_and_long(ENDINGS))
def test_a_signal_while_a_kernel_hangs_leaves_nothing(ending, selftest):
    number, python = ENDINGS[ending]
    process = selftest.start("--only=divergent-barrier", "--only=cost-step", on=emulator(), python=python)
    wait_until(lambda: any("fault_time" in file.read_text() for file in selftest.temporary.glob("*/*/rank-2.json")))
    assert len(selftest.processes()) > 3
    process.send_signal(number)
    result = finish(process)
    if number == signal.SIGKILL:
        wait_until(lambda: not selftest.processes())
    else:
        assert result.returncode == 128 + number
        assert len(re.findall(r"skipped +cut short by a signal", result.stdout)) == 2
    assert (selftest.processes(), list(selftest.temporary.iterdir())) == ([], [])


@pytest.mark.parametrize(
    ("flags", "python", "variables", "complaint"),
    [
        ([], [sys.executable, "-S"], {"PYTHONPATH": ""}, "No module named 'torch'.*name the Python of your job"),
        ([], ["/no/python"], {}, "cannot start /no/python.*name the Python of your job"),
        (["--only=hang"], [sys.executable], {}, "--only: hang not in .*stuck-kernel"),
        (["-o", "/dev/null/x"], [sys.executable], {}, "cannot make a folder in /dev/null/x.*point -o at"),
        ([], [sys.executable], {"TMPDIR": "/dev/null"}, "cannot make a folder in /dev/null.*point TMPDIR at"),
    ],
    ids=["no PyTorch", "no Python", "no such check", "-o", "TMPDIR"],
)
def test_bad_usage(flags, python, variables, complaint, selftest):
    result = selftest.run(*flags, python=python, **variables)
    assert (result.returncode, result.stdout) == (2, "")
    assert re.search(complaint, result.stderr), result.stderr


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
def test_the_kernels_assemble(architecture, tmp_path):
    ptx = ROOT / "src/cli/selftest/jobs/kernels.ptx"
    result = execute(tool("nvcc").with_name("ptxas"), f"-arch={architecture}", ptx, "-o", tmp_path / "cubin")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.long
@pytest.mark.parametrize(
    ("mischief", "status", "reason"),
    [
        ("harm", "failed", "differ under whyhang, and three runs without it agree"),
        ("chance", "skipped", "differ from run to run without whyhang too"),
        ("error", "failed", "even without whyhang.*exited with status 1.*RuntimeError: no room"),
        ("silence", "failed", "no answer within the check's 15 s.*training_jobs.py.* in make_model"),
    ],
)
def test_harm_is_told_from_the_jobs_own_troubles(mischief, status, reason, selftest):
    limit = 15 if mischief == "silence" else 120
    result = selftest.run("--only=identical-ddp", f"--timeout={limit}", MISCHIEF=mischief)
    assert result.returncode == int(status == "failed")
    assert re.match(f"identical-ddp +{status} .*{reason}", result.stdout, re.DOTALL), result
    assert "\x1b" not in result.stdout and not re.search(r"^\s*::", result.stdout, re.MULTILINE)


@pytest.mark.long
def test_a_slow_start_gets_a_longer_timeout(selftest, tmp_path):
    status, detail = selftest.only("stuck-kernel", "-o", tmp_path / "kept", on=emulator(), MISCHIEF="slow start")
    assert status == "passed", detail
    assert list(tmp_path.glob("kept/*/stuck-kernel-2"))


@pytest.mark.long
def test_ranks_are_not_forked_from_a_started_driver(selftest, tmp_path):
    status, detail = selftest.only("mismatch", "-o", tmp_path / "kept", on=emulator(), MISCHIEF="early driver")
    assert status == "passed", detail
    (report,) = tmp_path.glob("kept/*/mismatch-1/report.json")
    assert "rank_main.py" in report.read_text() and "fork_server.py" not in report.read_text()


@pytest.mark.long
def test_checks_that_need_cupti_fail_without_it(selftest):
    flags = ["--only=beside-profiler", "--only=stuck-kernel"]
    checks = selftest.checks(*flags, on=emulator("--numerics"), WHYHANG_EMULATOR_CUPTI="held")
    assert "shows no kernel" in checks["beside-profiler"]["detail"]
    assert "expected the kernel spin_kernel" in checks["stuck-kernel"]["detail"]
    assert having("failed", checks) == set(checks)


@pytest.mark.long
def test_the_costs_are_measured_over_nccl(selftest):
    """The emulator is disguised, or this part would run on GPUs alone."""
    _, detail = selftest.only("cost-collective", on=emulator(), MISCHIEF="disguise")
    assert re.match(r"1 rank over NCCL on 1 GPU: .*\nwhyhang: [\d.]+ times .*Flight Recorder: [\d.]+ times", detail)


@pytest.mark.long
def test_more_devices_get_more_ranks(selftest):
    checks = selftest.checks(on=emulator("--numerics"), CUDA_VISIBLE_DEVICES="0,1,2,3,4,5")
    assert having("passed", checks) == OVER_GLOO | ON_A_DEVICE, checks
    assert all(checks[name]["detail"].startswith("4 ranks") for name in OVER_GLOO)


@pytest.mark.gpu
def test_every_check_passes_on_a_gpu():
    process = start(*prefix_for("gpu"), WHYHANG, "selftest", "--format=json", "--", sys.executable)
    checks = {check["name"]: check for check in json.loads(process.communicate()[0])["checks"]}
    assert having("passed", checks) == OVER_GLOO | ON_A_DEVICE | COSTS, checks
