"""Usage: sanitized_scenarios.py BUILD_FOLDER    Records the NCCL scenarios with a library built under a sanitizer."""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))

from harness import analyze, execute
from test_nccl_api import SCENARIOS

NCCL_TOO_OLD = 77


def record(build, scenario):
    """The program has the sanitizer's runtime, so the library is preloaded into nothing else."""
    with tempfile.TemporaryDirectory() as folder:
        result = execute(
            build / "test_programs/nccl_scenarios",
            scenario,
            LD_PRELOAD=build / "lib/libwhyhang.so",
            LD_LIBRARY_PATH=build / "emulator/lib",
            WHYHANG_DIR=folder,
        )
        if result.returncode == NCCL_TOO_OLD:
            return "skipped"
        assert result.returncode == 0 and "Sanitizer" not in result.stderr, f"{scenario}:\n{result.stderr}"
        analyze(folder).assert_healthy()
        return "clean"


if __name__ == "__main__":
    for name in SCENARIOS:
        print(name, record(Path(sys.argv[1]).resolve(), name), flush=True)
