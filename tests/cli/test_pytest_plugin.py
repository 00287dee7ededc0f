"""`pytest --whyhang`, in sessions of its own."""

import os
import sys
from xml.etree import ElementTree

import pytest
from harness import JOBS, ROOT, WHYHANG, execute, processes_with


def run_session(folder, *arguments):
    (folder / "pytest.ini").touch()
    command = [sys.executable, "-m", "pytest", "-p", "pytest_whyhang", "-p", "no:cacheprovider", "-c", "pytest.ini"]
    paths = {"PYTHONPATH": ROOT / "src/pytest_plugin", "PATH": f"{WHYHANG.parent}:{os.environ['PATH']}"}
    result = execute(*command, "--junitxml=junit.xml", "--basetemp=temporary", *arguments, cwd=folder, **paths)
    cases = ElementTree.parse(folder / "junit.xml").iter("testcase")
    return result, {case.get("name"): [part.get("message") for part in case] for case in cases}


@pytest.mark.parametrize(
    ("selection", "flags", "tests"),
    [
        ("fork or queue", [], 5),
        pytest.param("spawn", [], 4, marks=pytest.mark.long),
        pytest.param("torchrun", [], 4, marks=pytest.mark.long),
        pytest.param("fork or spawn", ["-n", "2"], 8, marks=pytest.mark.long),
    ],
)
def test_a_hang_fails_its_own_test_and_the_session_goes_on(selection, flags, tests, tmp_path):
    result, failures = run_session(tmp_path, "--whyhang", JOBS / "pytest_session.py", "-k", selection, *flags)
    assert (result.returncode, len(failures)) == (1, tests), result.stdout
    for name, messages in failures.items():
        verdicts = [message.partition(":")[0] for message in messages]
        assert verdicts == (["error[p2p-deadlock]"] if "_fails" in name else []), result.stdout
    kept = list((tmp_path / "whyhang-traces").iterdir())
    assert len(kept) == sum("_fails" in name for name in failures)
    assert "error[p2p-deadlock]" in execute(WHYHANG, "analyze", kept[0]).stdout
    assert processes_with(str(tmp_path / "whyhang-traces")) == []


@pytest.mark.quick
@pytest.mark.parametrize("flags", [[], ["--whyhang"]])
def test_it_is_off_until_asked_and_leaves_nothing_behind(flags, tmp_path):
    (tmp_path / "test_plain.py").write_text(
        f"def test_plain():\n    assert ('libwhyhang' in open('/proc/self/maps').read()) == {bool(flags)}\n"
    )
    result, failures = run_session(tmp_path, *flags)
    assert (result.returncode, failures) == (0, {"test_plain": []}), result.stdout
    assert not (tmp_path / "whyhang-traces").exists()
