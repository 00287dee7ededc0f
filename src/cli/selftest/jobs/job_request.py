"""job_request.py JOB SERVER: has that fork server run the job which the folder JOB describes, and ends as it does.

This is the command that `whyhang check` runs, so the ranks get the variables that `check` has set.
"""

from __future__ import annotations

import json
import os
import sys
import time
from pathlib import Path


def publish(path: Path, content: object) -> None:
    """The file is never seen half written."""
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(content))
    draft.replace(path)


def main() -> None:
    job, server = map(Path, sys.argv[1:])
    settings = {name: value for name, value in os.environ.items() if name.startswith(("WHYHANG_", "CUDA_INJECTION"))}
    publish(server / "request.json", {"job": str(job), "settings": settings})
    while not (job / "ending.json").exists():
        if not server.exists():  # the selftest was killed
            sys.exit(1)
        time.sleep(0.02)
    sys.exit(1 if json.loads((job / "ending.json").read_text()) else 0)


if __name__ == "__main__":
    main()
