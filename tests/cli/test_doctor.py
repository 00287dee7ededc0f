"""whyhang doctor says what its probe really showed."""

import ctypes
import re
import sys
from pathlib import Path

import pytest
from harness import WHYHANG, emulator, execute

WITHOUT_PYTORCH = [sys.executable, "-S"]


class Doctor:
    def __init__(self, folder, *arguments, prefix=(), **variables):
        before = list(folder.rglob("*"))
        result = execute(*prefix, WHYHANG, "doctor", *arguments, cwd=folder, **variables)
        assert list(folder.rglob("*")) == before
        self.exit_code, self.output = result.returncode, result.stdout + result.stderr
        rows = re.findall(r"^(\S.{16})(ok|FAILS|limited|absent|untested) +(.*(?:\n  .*)*)", result.stdout, re.MULTILINE)
        self.status = {part.strip(): status for part, status, _ in rows}
        self.text = {part.strip(): text for part, _, text in rows}

    def expect(self, exit_code, statuses):
        assert (self.exit_code, {part: self.status.get(part) for part in statuses}) == (exit_code, statuses), (
            self.output
        )
        assert ("Recording works here" in self.output) == (exit_code == 0)


@pytest.fixture
def no_driver():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return
    pytest.skip("this machine has NVIDIA's driver")


def test_without_a_gpu_nothing_of_it_is_called_working(no_driver, tmp_path):
    doctor = Doctor(tmp_path, "-o", "new/traces")
    doctor.expect(0, {"library": "ok", "trace storage": "ok", "PyTorch": "untested", "driver": "absent", "probe": None})
    assert {doctor.status[part] for part in ("NCCL", "stream progress", "kernel tracking")} <= {"absent", "untested"}
    assert str(tmp_path / "new/traces") in doctor.text["trace storage"]


def test_pytorch_is_tested_without_a_gpu(no_driver, tmp_path):
    doctor = Doctor(tmp_path, "--", sys.executable)
    doctor.expect(0, {"PyTorch": "ok", "driver": "absent", "stream progress": "untested", "notice": None})
    assert doctor.status["NCCL"] in ("untested", "absent")


@pytest.mark.parametrize("python", [[], ["--", sys.executable]], ids=["native", "python"])
def test_the_self_tests_run_on_the_emulator(python, tmp_path):
    doctor = Doctor(tmp_path, *python, prefix=emulator())
    doctor.expect(
        0, dict.fromkeys(["library", "trace storage", "driver", "NCCL", "stream progress", "kernel tracking"], "ok")
    )
    assert doctor.status["PyTorch"] == ("ok" if python else "untested")
    assert re.match(r"2\.\d+\.\d+, shared library /.*libnccl", doctor.text["NCCL"])
    assert "probe" not in doctor.status
    assert ("a launch was recorded" in doctor.text["kernel tracking"]) == bool(python)


def test_failed_self_tests_say_what_is_lost(tmp_path):
    faults = {"STREAM_WRITES": "unsupported", "DRIVER_EVENTS": "create", "CUPTI": "held"}
    doctor = Doctor(tmp_path, prefix=emulator(), **{f"WHYHANG_EMULATOR_{name}": how for name, how in faults.items()})
    doctor.expect(0, {"NCCL": "ok", "stream progress": "limited", "kernel tracking": "limited"})
    assert "not seen: " in doctor.text["stream progress"]
    assert "profiler" in doctor.text["kernel tracking"]


def test_a_collective_that_never_ends_is_not_called_working(tmp_path):
    doctor = Doctor(tmp_path, "--timeout=3", prefix=emulator(), WHYHANG_EMULATOR_DEAD_LINK=1)
    assert doctor.status["NCCL"] == "untested"
    assert "did not end within 3 s" in doctor.text["probe"]


def test_static_nccl_is_reported(tmp_path):
    only_a_version = Path(__file__).parent / "static_pytorch"
    doctor = Doctor(tmp_path, "--", *WITHOUT_PYTORCH, PYTHONPATH=only_a_version, PYTHONDONTWRITEBYTECODE=1)
    doctor.expect(1, {"PyTorch": "FAILS", "NCCL": "FAILS"})
    assert all(words in doctor.text["NCCL"] for words in ["2.14.3, linked statically", "not seen: ", "help: "])


def test_a_python_without_pytorch_can_still_be_recorded(tmp_path):
    doctor = Doctor(tmp_path, "--", *WITHOUT_PYTORCH, WHYHANG_SNAPSHOTS="always", TMPDIR=tmp_path)
    doctor.expect(0, {"trace storage": "ok", "PyTorch": "absent"})
    assert "snapshots" in doctor.text["trace storage"]


def test_unusable_storage_fails(tmp_path):
    (tmp_path / "file").touch()
    doctor = Doctor(tmp_path, WHYHANG_DIR="file")
    doctor.expect(1, {"library": "ok", "trace storage": "FAILS"})
    assert "Not a directory" in doctor.text["trace storage"]


def test_a_wrapper_that_drops_the_library_fails(tmp_path):
    Doctor(tmp_path, "--", "env", "-u", "LD_PRELOAD", *WITHOUT_PYTORCH).expect(1, {"library": "FAILS"})


@pytest.mark.parametrize("command", [["true"], ["sh", "-c", "sleep 600"]])
def test_a_command_that_is_no_python_fails(command, tmp_path):
    Doctor(tmp_path, "--timeout=1", "--", *command).expect(1, {"library": "untested", "probe": "FAILS"})


def test_a_missing_python_is_bad_usage(tmp_path):
    doctor = Doctor(tmp_path, "--", "no-such-python")
    assert (doctor.exit_code, doctor.status) == (2, {})
    assert "cannot start no-such-python" in doctor.output
