"""The commands of docs/ci.md and of the tutorial, as they stand there."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from harness import ROOT, WHYHANG, emulator, execute
from ports import free_port

pytestmark = pytest.mark.long

PATH = os.pathsep.join([str(WHYHANG.parent), str(Path(sys.executable).parent), os.environ["PATH"]])


def recipe(heading, language=r"\w+"):
    return re.search(rf"## {heading}\n.*?```{language}\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)[1]


def in_project(folder, sample, *command):
    shutil.copy2(ROOT / "samples/output_not_in_loss" / sample, folder / "train.py")
    loopback = {"PET_MASTER_ADDR": "127.0.0.1", "PET_LOCAL_ADDR": "127.0.0.1", "PET_MASTER_PORT": free_port()}
    return execute(*command, cwd=folder, PATH=PATH, **loopback)


def test_github_actions(tmp_path):
    gate, *reports = re.findall(r"(?:run: |^ {4})(whyhang .*)", recipe("GitHub Actions"), re.MULTILINE)
    result = in_project(tmp_path, "broken.py", "bash", "-ec", gate)
    assert result.returncode == 1
    assert result.stdout.startswith("::error file=train.py,line=53,title=whyhang output-not-in-loss::")
    assert execute("bash", "-ec", "\n".join(reports), cwd=tmp_path, PATH=PATH).returncode == 0
    assert "<mark><i>   53</i>          dist.barrier()" in (tmp_path / "whyhang.html").read_text()
    assert json.loads((tmp_path / "whyhang.sarif").read_text())["runs"][0]["results"][0]["level"] == "error"


@pytest.mark.parametrize(("sample", "words"), [("broken.py", "error[output-not-in-loss]"), ("fixed.py", "1 passed")])
def test_pytest(sample, words, tmp_path):
    (tmp_path / "test_hangs.py").write_text(recipe("pytest", "python"))
    result = in_project(tmp_path, sample, sys.executable, "-m", "pytest", "--basetemp", tmp_path / "temporary")
    assert (result.returncode, words in result.stdout) == (int(sample == "broken.py"), True), result.stdout


@pytest.mark.parametrize(("variant", "words"), [("broken", "error[idle-device]"), ("fixed", "100% tests passed")])
def test_ctest(variant, words, tmp_path):
    preamble = "cmake_minimum_required(VERSION 3.22)\nproject(job NONE)\nenable_testing()\n"
    (tmp_path / "CMakeLists.txt").write_text(preamble + recipe("CTest"))
    program = ROOT / "build/test_programs" / f"idle_device_{variant}"
    assert execute("cmake", f"-Dtrain={program}", ".", cwd=tmp_path, PATH=PATH).returncode == 0
    result = execute(*emulator(), "ctest", "--output-on-failure", cwd=tmp_path)
    assert (result.returncode == 0, words in result.stdout) == (variant == "fixed", True), result.stdout


def test_the_tutorial_prints_what_it_shows(tmp_path):
    shutil.copytree(ROOT / "samples", tmp_path / "samples")
    page = (ROOT / "docs/tutorial.md").read_text()
    steps = re.findall(r"```sh\n(whyhang .*?)```.*?```\n(.*?)```", page, re.DOTALL)

    def lines_without_a_host_or_a_time(text):
        return [line for line in text.splitlines() if not re.search(r"broken\.py:\d|after it formed", line)]

    for (command, shown), status in zip(steps, (1, 1, 0), strict=True):
        result = in_project(tmp_path, "fixed.py", "sh", "-c", command)
        assert result.returncode == status, result.stderr
        assert set(lines_without_a_host_or_a_time(shown)) <= set(result.stdout.splitlines())
        assert all(location in result.stdout for location in re.findall(r"broken\.py:\d+", shown))
