"""`whyhang analyze` and torchfrtrace, side by side on 256 generated Flight Recorder dumps of 2,000 entries.

The job has tensor groups of 8 and data groups of 32, and one rank has not made the last call.
Usage: scripts/build && .venv/bin/python bench/flight_recorder.py
"""

from __future__ import annotations

import json
import pickle
import sys
import tempfile
from pathlib import Path
from typing import Any

from measure import BUILD, measure, median_cost

RANKS, TENSOR, ENTRIES, ABSENT = 256, 8, 2000, 77
REPEATS = 51  # of whyhang, since one run is too short to even out the noise
TORCH = "/venv/lib/python3.11/site-packages/torch"
FRAMEWORK_FRAMES = [
    {"name": "all_reduce", "filename": f"{TORCH}/distributed/distributed_c10d.py", "line": 3007},
    {"name": "wrapper", "filename": f"{TORCH}/distributed/c10d_logger.py", "line": 83},
]
USER_FRAMES = [{"name": "main", "filename": "/job/train.py", "line": line} for line in (40, 41, 42)]


def make_dump(rank: int) -> dict[str, Any]:
    row, column = divmod(rank, TENSOR)
    groups = [
        ("0", "default_pg", range(RANKS)),
        (str(1 + row), "tensor", range(row * TENSOR, (row + 1) * TENSOR)),
        (str(1 + RANKS // TENSOR + column), "data", range(column, RANKS, TENSOR)),
    ]
    counts = [0, 0, 0]
    entries = []
    for record in range(ENTRIES - (rank == ABSENT)):
        local_id = 0 if record % 50 == 49 else 2 if record % 5 == 4 else 1
        counts[local_id] += 1
        done, created = record < ENTRIES - 1, 1_800_000_000 * 10**9 + record * 10**6
        entries.append({
            "frames": [*FRAMEWORK_FRAMES, USER_FRAMES[local_id]], "record_id": record, "pg_id": local_id,
            "process_group": groups[local_id][:2], "thread_name": "python", "thread_id": "140510778975744",
            "collective_seq_id": counts[local_id], "p2p_seq_id": 0, "op_id": counts[local_id],
            "profiling_name": "nccl:all_reduce", "time_created_ns": created, "input_sizes": [[local_id + 1, 4096]],
            "input_dtypes": ["Float"], "output_sizes": [[local_id + 1, 4096]], "output_dtypes": ["Float"],
            "state": "completed" if done else "scheduled", "time_discovered_started_ns": None,
            "time_discovered_completed_ns": created + 10**5 if done else None, "retired": done, "timeout_ms": 600_000,
            "is_p2p": False,
        })  # fmt: skip
    status = {
        str(local_id): {
            "last_enqueued_collective": count,
            "last_started_collective": -1,
            "last_completed_collective": count - (local_id == 0 and rank != ABSENT),
        }
        for local_id, count in enumerate(counts)
    }
    config = {name: {"name": name, "desc": kind, "ranks": str(list(ranks))} for name, kind, ranks in groups}
    return {"version": "2.10", "pg_config": config, "pg_status": status, "entries": entries}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for rank in range(RANKS):
            Path(folder, f"trace_{rank}").write_bytes(pickle.dumps(make_dump(rank), protocol=2))
        theirs = measure(Path(sys.executable).parent / "torchfrtrace", folder, "--prefix", "trace_")
        ours = median_cost(REPEATS, BUILD / "bin" / "whyhang", "analyze", "--format=json", folder)
    if [finding["culprit_ranks"] for finding in json.loads(ours.output)["findings"]] != [[ABSENT]]:
        sys.exit(f"whyhang did not blame rank {ABSENT}:\n{ours.output}")
    if f"{{{ABSENT}}}" not in theirs.output:
        sys.exit(f"torchfrtrace did not blame rank {ABSENT}:\n{theirs.output}")
    print(f"torchfrtrace {theirs}\nwhyhang      {ours}")
    ratios = theirs.wall_s / ours.wall_s, theirs.cpu_s / ours.cpu_s, theirs.peak_mib / ours.peak_mib
    print("ratio        {:7.0f} x {:7.0f} x     {:7.0f} x".format(*ratios))


if __name__ == "__main__":
    main()
