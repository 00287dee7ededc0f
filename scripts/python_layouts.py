"""Prints this Python's row of src/attach/python/layouts.h, from its own headers and its own list of opcodes."""

from __future__ import annotations

import re
import subprocess
import sys
import sysconfig
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "src/interpose/python/modules"))
from _whyhang_opcodes import describe_opcodes

HAS_FRAME_OBJECTS = sys.version_info < (3, 11)
FRAME_HEADER = "internal/pycore_interpframe_structs.h" if sys.version_info >= (3, 14) else "internal/pycore_frame.h"
# In the order of ObjectLayout.
FIELDS = [
    ("PyThreadState", "thread_id"),
    ("PyFrameObject" if HAS_FRAME_OBJECTS else "_PyInterpreterFrame", "f_globals"),
    ("PyCodeObject", "co_varnames" if HAS_FRAME_OBJECTS else "co_localsplusnames"),
    ("PyHeapTypeObject", "ht_cached_keys"),
]


def measure() -> list[str]:
    header = "frameobject.h" if HAS_FRAME_OBJECTS else FRAME_HEADER
    offsets = ", ".join(f"offsetof({struct}, {member})" for struct, member in FIELDS)
    includes = "".join(f"#include <{name}>\n" for name in ("Python.h", "stddef.h", header))
    source = f"#define Py_BUILD_CORE\n{includes}long all[] = {{{offsets}}};"
    command = ["gcc", "-S", "-o-", "-xc", "-", "-I", sysconfig.get_path("include")]
    assembly = subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout
    return re.findall(r"\.quad\s+(\d+)", assembly.partition("\nall:")[2])[: len(FIELDS)]


def main() -> None:
    opcodes = "".join(f"{role}{kind}{direction + 1}{caches:x}" for role, kind, direction, caches in describe_opcodes())
    lines = "\n".join(f'     "{opcodes[start : start + 112]}"' for start in range(0, len(opcodes), 112))
    print(f"    {{{sys.version_info[1]}, {', '.join(measure())},\n{lines}}},")


if __name__ == "__main__":
    main()
