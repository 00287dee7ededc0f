"""dispatch.py [CHANGE+]JOB[:ARGUMENT]: runs a job of this folder or of tests/jobs, after a change from changes.py."""

import runpy
import sys
from pathlib import Path

import changes

HERE = Path(__file__).parent
FOLDERS = [HERE, HERE.parents[1] / "jobs"]

change, _, job = sys.argv[1].rpartition("+")
name, *arguments = job.split(":")
script = next(path for folder in FOLDERS if (path := folder / f"{name}.py").exists())
sys.argv = [str(script), *arguments]
sys.path.append(str(FOLDERS[1]))
if change:
    getattr(changes, change)()
runpy.run_path(str(script), run_name="__main__")
