"""Includes point one way."""

import re

from harness import ROOT

# A folder may use those of earlier rows under the same top folder, and the top folders beside its rows.
LAYERS = {
    "trace": ([], [[""]]),
    "interpose": (["trace"], [["core"], ["kernels"], ["cuda", "sycl", "torch"], ["nccl"], ["nccl/profiler"], [""]]),
    "analyzer": (
        ["trace"],
        [
            ["model"],
            ["source"],
            ["ingest", "match", "barrier/ir"],
            ["barrier/analysis", "barrier/read"],
            ["barrier/replay"],
            ["barrier"],
            ["rules"],
            [""],
        ],
    ),
    "cli": (["trace", "analyzer"], [["report"], ["launch"], ["selftest"], [""]]),
}


def may_use(user, used):
    (top, _, folder), (used_top, _, used_folder) = user.partition("/"), used.partition("/")
    others, rows = LAYERS[top]
    row_of = {name: row for row, names in enumerate(rows) for name in names}
    return used == user or used_top in others or (used_top == top and row_of[used_folder] < row_of[folder])


def test_no_include_points_upwards():
    sources = ROOT / "src"
    includes = [
        (path.relative_to(sources), folder)
        for path in [*sources.rglob("*.h"), *sources.rglob("*.cpp")]
        for folder in re.findall(r'^#include "(.+)/\w+\.h"', path.read_text(), re.MULTILINE)
    ]
    assert len(includes) > 500
    assert [(str(path), folder) for path, folder in includes if not may_use(str(path.parent), folder)] == []
