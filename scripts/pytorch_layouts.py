"""Prints src/attach/torch/layouts.h, from the headers in each version's wheel for x86-64.

Only the headers are downloaded. The compiler states the offsets in a warning, so nothing of PyTorch's is linked or run.
"""

from __future__ import annotations

import argparse
import io
import os
import re
import subprocess
import urllib.parse
import urllib.request
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

OLDEST_MINOR = 1
LAST_WITH_OLD_STRINGS = 6
C10D = "torch/csrc/distributed/c10d"

# Each alias stands for the first of its types whose header exists and matches the pattern.
TYPES = {
    "Group": [("ProcessGroup.hpp", "", "c10d::ProcessGroup")],
    "Backend": [("Backend.hpp", "", "c10d::Backend")],
    "Work": [("Work.hpp", "", "c10d::Work")],
    "PrefixStore": [("PrefixStore.hpp", "", "c10d::PrefixStore")],
    "TcpStore": [("TCPStore.hpp", "", "c10d::TCPStore")],
    "Wrapper": [("ProcessGroupWrapper.hpp", "", "c10d::ProcessGroupWrapper")],
    "Gloo": [("ProcessGroupGloo.hpp", "", "c10d::ProcessGroupGloo")],
    "GlooWork": [("ProcessGroupGloo.hpp", "", "c10d::ProcessGroupGloo::AsyncWork")],
    "Nccl": [("ProcessGroupNCCL.hpp", "class WorkNCCL", "c10d::ProcessGroupNCCL")],
    "NcclWork": [("ProcessGroupNCCL.hpp", "class WorkNCCL", "c10d::ProcessGroupNCCL::WorkNCCL")],
    "Recorder": [
        ("FlightRecorder.hpp", r"EventType>\s+struct FlightRecorder", "c10d::FlightRecorder<c10::Event>"),
        ("FlightRecorder.hpp", "struct FlightRecorder", "c10d::FlightRecorder"),
    ],
    "Entry": [("FlightRecorder.hpp", "struct Entry", "Recorder::Entry")],
    "Traceback": [("FlightRecorder.hpp", "CapturedTraceback", "torch::CapturedTraceback")],
    "Hook": [("hooks/FlightRecorderHook.hpp", "", "c10d::FlightRecorderHook")],
    "Target": [("hooks/FlightRecorderHook.hpp", "struct BackendTarget", "Hook::BackendTarget")],
    "Reducer": [("reducer.hpp", "", "c10d::Reducer")],
    "Bucket": [("reducer.hpp", "", "c10d::Reducer::Bucket")],
}

# A field is the first of its members that the type has. One without members is the size of the type.
FIELDS = {
    "group_store": ("Group", "store_"),
    "group_rank": ("Group", "rank_"),
    "group_size": ("Group", "size_"),
    "group_backends": ("Group", "backendTypeToBackend_"),
    "backend_rank": ("Backend", "rank_"),
    "backend_size": ("Backend", "size_"),
    "backend_description": ("Backend", "pg_desc_"),
    "work_condition": ("Work", "cv_"),
    "work_operation": ("Work", "opType_"),
    "prefix_store_inner": ("PrefixStore", "store_"),
    "tcp_store_port": ("TcpStore", "addr_.port"),
    "wrapper_inner": ("Wrapper", "backend_"),
    "gloo_collectives": ("Gloo", "collectiveCounter_"),
    "gloo_queue": ("Gloo", "workQueue_"),
    "gloo_in_progress": ("Gloo", "workInProgress_"),
    "gloo_status": ("Gloo", "pgStatus_"),
    "gloo_work_sequence": ("GlooWork", "seq_"),
    "nccl_collectives": ("Nccl", "seqCollective_", "seq_"),
    "nccl_works": ("Nccl", "workMetaList_"),
    "nccl_work_sequence": ("NcclWork", "seq_"),
    "nccl_work_start": ("NcclWork", "workStartTime_"),
    "recorder_entries": ("Recorder", "entries_"),
    "recorder_capacity": ("Recorder", "max_entries_"),
    "entry_bytes": ("Entry",),
    "entry_id": ("Entry", "id_"),
    "entry_group_id": ("Entry", "pg_id_"),
    "entry_group_names": ("Entry", "pg_name_"),
    "entry_sequence": ("Entry", "collective_seq_id_"),
    "entry_name": ("Entry", "profiling_name_"),
    "entry_traceback": ("Entry", "traceback_"),
    "entry_created": ("Entry", "time_created_"),
    "entry_input_dimensions": ("Entry", "input_dims_"),
    "entry_input_types": ("Entry", "input_dtypes_"),
    "entry_output_dimensions": ("Entry", "output_dims_"),
    "entry_output_types": ("Entry", "output_dtypes_"),
    "entry_sizes": ("Entry", "sizes_"),
    "entry_thread": ("Entry", "thread_id_"),
    "entry_retired": ("Entry", "retired_"),
    "traceback_frames": ("Traceback", "frames_"),
    "hook_collectives": ("Hook", "collective_seq_"),
    "hook_targets": ("Hook", "targets_"),
    "target_recorder": ("Target", "recorder"),
    "reducer_parameters": ("Reducer", "params_"),
    "reducer_group": ("Reducer", "process_group_"),
    "reducer_expects_hooks": ("Reducer", "expect_autograd_hooks_"),
    "reducer_requires_finalize": ("Reducer", "require_finalize_"),
    "reducer_next_bucket": ("Reducer", "next_bucket_"),
    "reducer_finds_unused": ("Reducer", "find_unused_parameters_"),
    "reducer_buckets": ("Reducer", "buckets_"),
    "reducer_forwards": ("Reducer", "num_iterations_"),
    "reducer_backwards": ("Reducer", "num_bwd_calls_"),
    "reducer_has_gradient": ("Reducer", "first_autograd_hook_called_"),
    "reducer_static_graph": ("Reducer", "static_graph_"),
    "reducer_ready": ("Reducer", "perIterationReadyParams_"),
    "bucket_bytes": ("Bucket",),
    "bucket_lengths": ("Bucket", "lengths"),
    "bucket_parameters": ("Bucket", "variable_indices"),
}


def list_wheels() -> dict[int, str]:
    """The last release of each minor version."""
    page = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/") + "/torch/"
    with urllib.request.urlopen(page) as answer:
        links = re.findall(
            r'href="([^"#]*/torch-2\.(\d+)\.(\d+)-[^"#/]*manylinux[^"#/]*x86_64\.whl)', answer.read().decode()
        )
    links.sort(key=lambda link: (int(link[1]), int(link[2])))
    return {int(minor): urllib.parse.urljoin(page, link) for link, minor, _ in links if int(minor) >= OLDEST_MINOR}


class RemoteFile(io.RawIOBase):
    """Behind a large buffer, it gets thousands of small neighbouring files in a few requests."""

    def __init__(self, url: str) -> None:
        self.url, self.position = url, 0
        with self.request(0, 0) as answer:
            self.size = int(answer.headers["Content-Range"].partition("/")[2])

    def request(self, first: int, last: int) -> Any:
        return urllib.request.urlopen(urllib.request.Request(self.url, headers={"Range": f"bytes={first}-{last}"}))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        if self.position >= self.size:
            return 0
        with self.request(self.position, min(self.position + len(buffer), self.size) - 1) as answer:
            data = answer.read()
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


def fetch_headers(wheel: str, folder: Path) -> Path:
    if not (folder / "complete").exists():
        with zipfile.ZipFile(io.BufferedReader(RemoteFile(wheel), 4 << 20)) as archive:
            archive.extractall(folder, [name for name in archive.namelist() if name.startswith("torch/include/")])
        (folder / "complete").touch()
    return folder / "torch/include"


def write_probe(include: Path) -> str:
    lines = ["#include <cstddef>", "struct Absent {};"]
    for alias, choices in TYPES.items():
        for header, pattern, name in choices:
            path = include / C10D / header
            if path.exists() and re.search(pattern, path.read_text()):
                lines += [f"#include <{C10D}/{header}>", f"using {alias} = {name};"]
                break
        else:
            lines.append(f"using {alias} = Absent;")
    for field, (_, *members) in FIELDS.items():
        tries = "".join(
            f"if constexpr (requires(T t) {{ t.{name}; }}) return offsetof(T, {name}); " for name in members
        )
        size = "" if members else "if constexpr (!__is_same(T, Absent)) return sizeof(T); "
        lines.append(f"template <typename T> constexpr long {field}() {{ {tries}{size}return -1; }}")
    values = ", ".join(f"{field}<{alias}>()" for field, (alias, *_) in FIELDS.items())
    lines += ["template <long... offsets> [[deprecated]] void show();", f"void probe() {{ show<{values}>(); }}"]
    return "\n".join(lines)


def measure(minor: int, include: Path, cuda: Path) -> str:
    has_old_strings = minor <= LAST_WITH_OLD_STRINGS
    flags = ["-std=c++20", "-fsyntax-only", "-fno-access-control", "-Wno-invalid-offsetof", "-xc++", "-"]
    flags += [f"-D_GLIBCXX_USE_CXX11_ABI={int(not has_old_strings)}", "-DUSE_C10D_GLOO", "-DUSE_C10D_NCCL"]
    for folder in (include, include / "torch/csrc/api/include", cuda / "include", cuda / "include/cccl"):
        flags += ["-isystem", str(folder)]
    result = subprocess.run(["g++", *flags], input=write_probe(include), capture_output=True, text=True, check=False)
    offsets = re.search(r"offsets = \{([^}]*)\}", result.stderr)
    if result.returncode != 0 or offsets is None:
        raise SystemExit(f"the headers of PyTorch 2.{minor} do not compile:\n{result.stderr[:4000]}")
    return f"    {{{minor}, {str(has_old_strings).lower()}, {offsets[1]}}},"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path, help="a folder for the headers")
    parser.add_argument("--cuda", type=Path, default=Path("/usr/local/cuda"), help="a CUDA Toolkit that has nccl.h")
    options = parser.parse_args()

    def row_for(minor: int, wheel: str) -> str:
        return measure(minor, fetch_headers(wheel, options.cache / f"2.{minor}"), options.cuda)

    wheels = list_wheels()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        rows = list(pool.map(row_for, wheels, wheels.values()))
    print("// Where PyTorch's wheels for x86-64 keep some members. scripts/generate-layouts writes this file.")
    print("#pragma once\n\n#include <array>\n\nnamespace whyhang::attach {\n")
    print(
        "// A member that a version lacks is -1.\nstruct TorchLayout {\n  int minor_version;\n  bool has_old_strings;"
    )
    print(*(f"  int {field};" for field in FIELDS), "};\n", sep="\n")
    print("// clang-format off\ninline constexpr auto kTorchLayouts = std::to_array<TorchLayout>({", *rows, sep="\n")
    print("});\n// clang-format on\n\n}  // namespace whyhang::attach")


if __name__ == "__main__":
    main()
