"""What the tests of this folder share."""

import importlib.metadata
import sys
from pathlib import Path

from harness import watch_each

DISPATCH = Path(__file__).parent / "jobs/dispatch.py"
PYTHON = sys.version_info[:2]
PYTORCH = tuple(int(number) for number in importlib.metadata.version("torch").split(".")[:2])


def run_jobs(folder, codes, **options):
    """For one import of PyTorch. See jobs/dispatch.py for the names of the jobs."""
    return watch_each(folder, DISPATCH, codes, **options)


def digests(log):
    return sorted(line for line in log.splitlines() if line.startswith("digest "))
