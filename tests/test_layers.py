"""Includes point one way, and no folder grows past what a reader can take in."""

import re
from collections import Counter

import pytest
from harness import ROOT

pytestmark = pytest.mark.quick

SOURCES = ROOT / "src"
FILES = [path.relative_to(SOURCES) for path in SOURCES.rglob("*.*") if "__pycache__" not in path.parts]
MAX_FILES_IN_A_FOLDER = 30

# A folder may use those of earlier rows under the same top folder, and the top folders beside its rows.
LAYERS = {
    "trace": ([], [[""], ["snapshots"]]),
    "inspect": (["trace"], [[""]]),
    "interpose": (
        ["trace", "inspect"],
        [
            *[["os"], ["recorder"], ["loader", "python"], ["calls"], ["watchdog"], ["lifecycle"]],
            *[["kernels", "replica"], ["cuda", "sycl", "torch", "paddle", "mpi"], ["nccl", "oneccl"]],
            *[["nccl/profiler"], [""]],
        ],
    ),
    "analyzer": (
        ["trace"],
        [
            ["model"],
            ["source", "ingest/io", "ingest/common"],
            ["ingest/trace", "ingest/dumps", "ingest/logs", "ingest/merge"],
            *[["ingest/formats"], ["load"]],
            ["match", "barrier/ir"],
            ["flow", "barrier/analysis", "barrier/read"],
            ["ddp"],
            *[["barrier/replay", "barrier/sass"], ["barrier"], ["describe"], ["rules"]],
            ["rules/collective", "rules/ddp", "rules/kernel", "rules/rank", "rules/stall"],
            *[["diagnose"], ["views"]],
        ],
    ),
    "attach": (["trace", "inspect", "analyzer"], [["os"], ["python"], ["torch"], ["look"], ["to_trace"], [""]]),
    "report": (["trace", "analyzer"], [[""], ["html"]]),
    "monitor": (["trace", "analyzer", "report"], [["launch"], [""]]),
    "cli": (["trace", "analyzer", "attach", "report", "monitor"], [["allocator", "selftest"], [""]]),
}


def may_use(user, used):
    (top, _, folder), (used_top, _, used_folder) = user.partition("/"), used.partition("/")
    others, rows = LAYERS[top]
    row_of = {name: row for row, names in enumerate(rows) for name in names}
    return used == user or used_top in others or (used_top == top and row_of[used_folder] < row_of[folder])


def test_no_include_points_upwards():
    includes = [
        (path, folder)
        for path in FILES
        for folder in re.findall(r'^#include "(.+)/\w+\.h"', (SOURCES / path).read_text(), re.MULTILINE)
    ]
    assert len(includes) > 500
    assert [(str(path), folder) for path, folder in includes if not may_use(str(path.parent), folder)] == []


def test_no_folder_has_too_many_files():
    counts = Counter(str(path.parent) for path in FILES)
    assert {folder: count for folder, count in counts.items() if count > MAX_FILES_IN_A_FOLDER} == {}
