"""An installed whyhang works away from the checkout."""

import os
import re
import socket
import subprocess
import sys

import pytest
from harness import ROOT, WHYHANG, emulator, execute, outcome_of
from reports import pip

GLIBC_AND_LIBGCC = {"libc", "libdl", "libgcc_s", "libm", "libpthread", "librt"}


def assert_it_diagnoses_a_sample(prefix):
    command = prefix / "bin/whyhang"
    assert f"LD_PRELOAD='{prefix}/lib/libwhyhang.so'" in execute(command, "env").stdout
    program = [*emulator(), ROOT / "build/test_programs/idle_device_broken"]
    outcome = outcome_of(execute(command, "check", "--format=json", "--timeout=1", "--", *program, cwd=prefix))
    assert (outcome.root["code"], outcome.root["culprit_ranks"]) == ("idle-device", [3])
    assert "LLVM libunwind" in (prefix / "share/doc/whyhang/notices.md").read_text()
    assert {"inja", "llvm-libunwind"} <= {path.name for path in (prefix / "share/doc/whyhang/licences").iterdir()}


def test_cmake_install(tmp_path):
    assert execute("cmake", "--install", ROOT / "build", "--prefix", tmp_path).returncode == 0
    assert_it_diagnoses_a_sample(tmp_path)


def test_the_wheel_has_the_version_of_the_command():
    (version,) = re.findall(r'^version = "(.*)"', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)
    assert execute(WHYHANG, "--version").stdout == f"whyhang {version}\n"


def test_pip_and_the_scripts_fetch_with_the_same_client():
    pin = (ROOT / "scripts/requirements/conda.txt").read_text().splitlines()[-1]
    assert f'"{pin}"' in (ROOT / "pyproject.toml").read_text()


def fetch(prefix, **variables):
    script = 'source scripts/common.sh; install_conda_packages "$0" sources'
    environment = {**os.environ, "NO_PROXY": "127.0.0.1", **variables}
    command = ["bash", "-c", script, prefix]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=120)


def test_an_unreachable_registry_is_named_with_the_remedies(tmp_path):
    with socket.socket() as refuses:
        refuses.bind(("127.0.0.1", 0))
        mirror = f"http://127.0.0.1:{refuses.getsockname()[1]}/conda-forge"
        for _ in range(2):  # the first try must not leave a folder that passes for complete
            result = fetch(tmp_path / "packages", WHYHANG_CONDA_CHANNEL=mirror)
            assert result.returncode == 1
            assert all(text in result.stderr for text in (mirror, "Connection refused", "HTTPS_PROXY")), result.stderr
            assert "Traceback" not in result.stderr


def test_fetching_leaves_a_foreign_folder_alone(tmp_path):
    (tmp_path / "mine").mkdir()
    assert "was not made by this script" in fetch(tmp_path / "mine").stderr


def assert_it_brings_its_libraries(prefix):
    def taken_from_the_system(binary):
        loaded = re.findall(r"(\S+)\.so\S* => (\S+)", execute("ldd", binary, LD_LIBRARY_PATH=str(decoys)).stdout)
        return {name for name, path in loaded if not path.startswith(f"{prefix}/")}

    decoys = prefix.parent / "decoys"
    decoys.mkdir()
    (decoys / "libstdc++.so.6").symlink_to(prefix / "lib/whyhang/libz.so.1")
    for binary in ("bin/whyhang", "lib/libwhyhang.so"):
        assert {"libc"} <= taken_from_the_system(prefix / binary) <= GLIBC_AND_LIBGCC
    for library in (prefix / "lib/whyhang").iterdir():
        assert not re.search(rb"/conda/(ssl|etc|lib)/", library.read_bytes()), f"{library} names the build's folder"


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
    assert_it_brings_its_libraries(prefix)
    assert_it_diagnoses_a_sample(prefix)
