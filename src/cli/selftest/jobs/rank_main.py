"""rank_main.py JOB: one rank of the job which that folder describes."""

from __future__ import annotations

import faulthandler
import importlib
import json
import os
import sys
import traceback
from pathlib import Path

from rank_context import Rank


def main(job: Path) -> None:
    description = json.loads((job / "job.json").read_text())
    # A job that crashes or overstays leaves its stacks in the log.
    faulthandler.enable()
    faulthandler.dump_traceback_later(max(description["seconds"] - 2, 1))
    module, function = description["function"].split(".")
    try:
        getattr(importlib.import_module(module), function)(Rank(job, description["devices"], description["store"]))
    except Exception:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)  # an orderly exit may wait for a collective


if __name__ == "__main__":
    main(Path(sys.argv[1]))
