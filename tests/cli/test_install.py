"""An installed whyhang works away from the checkout."""

import os
import re
import sys

import pytest
from harness import ROOT, WHYHANG, emulator, execute, outcome_of
from reports import pip


def assert_it_diagnoses_a_sample(prefix):
    command = prefix / "bin/whyhang"
    assert f"LD_PRELOAD='{prefix}/lib/libwhyhang.so'" in execute(command, "env").stdout
    program = [*emulator(), ROOT / "build/test_programs/idle_device_broken"]
    outcome = outcome_of(execute(command, "check", "--format=json", "--timeout=1", "--", *program, cwd=prefix))
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("idle-device", [3])
    assert "LLVM libunwind" in (prefix / "share/doc/whyhang/notices.md").read_text()


def test_cmake_install(tmp_path):
    assert execute("cmake", "--install", ROOT / "build", "--prefix", tmp_path).returncode == 0
    assert_it_diagnoses_a_sample(tmp_path)


def test_the_wheel_has_the_version_of_the_command():
    (version,) = re.findall(r'^version = "(.*)"', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)
    assert execute(WHYHANG, "--version").stdout == f"whyhang {version}\n"


@pytest.mark.long
def test_pip_install(tmp_path):
    """Of the wheel that WHYHANG_TEST_WHEEL names, or else of one built from the checkout."""
    wheel = os.environ.get("WHYHANG_TEST_WHEEL")
    if not wheel:
        pip("wheel", ROOT, "--no-deps", "--wheel-dir", tmp_path)
        (wheel,) = tmp_path.glob("whyhang-*-py3-none-*.whl")
    prefix = tmp_path / "environment"
    assert execute(sys.executable, "-m", "venv", "--without-pip", prefix).returncode == 0
    pip("--python", prefix / "bin/python", "install", "--no-index", wheel)
    assert_it_diagnoses_a_sample(prefix)
