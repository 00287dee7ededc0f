"""counting_file_system.py FOLDER MOUNT: a FUSE file system that behaves like an NFS client, and logs its requests.

Each request takes half a millisecond, attributes and names are cached for three seconds, and opening a file drops the
cache of its contents. Each line on stdout is the time, the request and the bytes that it wrote.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from typing import Any

import mfusepy

ROUND_TRIP_S = 0.0005
CACHE_S = 3


def request(function: Callable[..., Any]) -> Callable[..., Any]:
    def logged(self: Passthrough, path: str | None, *arguments: Any) -> Any:
        written = len(arguments[0]) if function.__name__ == "write" else 0
        os.write(1, f"{time.time()} {function.__name__} {written}\n".encode())
        time.sleep(ROUND_TRIP_S)
        return function(self, self.folder + (path or ""), *arguments)

    return logged


class Passthrough(mfusepy.Operations):
    use_ns = True

    def __init__(self, folder: str) -> None:
        self.folder = folder

    @request
    def getattr(self, path: str, handle: int | None = None) -> dict[str, int]:
        status = os.fstat(handle) if handle else os.lstat(path)
        found = {f"st_{name}": getattr(status, f"st_{name}") for name in ("mode", "nlink", "uid", "gid", "size")}
        return {**found, "st_mtime": status.st_mtime_ns, "st_ctime": status.st_ctime_ns}

    @request
    def statfs(self, path: str) -> dict[str, int]:
        status = os.statvfs(path)
        return {f"f_{name}": getattr(status, f"f_{name}") for name in ("bsize", "frsize", "blocks", "bfree", "bavail")}

    @request
    def readdir(self, path: str, _handle: int) -> list[str]:
        return [".", "..", *os.listdir(path)]

    @request
    def open(self, path: str, flags: int) -> int:
        return os.open(path, flags)

    @request
    def create(self, path: str, mode: int) -> int:
        return os.open(path, os.O_RDWR | os.O_CREAT, mode)

    @request
    def read(self, _path: str, size: int, offset: int, handle: int) -> bytes:
        return os.pread(handle, size, offset)

    @request
    def write(self, _path: str, data: bytes, offset: int, handle: int) -> int:
        return os.pwrite(handle, data, offset)

    @request
    def truncate(self, path: str, length: int, handle: int | None = None) -> None:
        os.truncate(handle or path, length)

    @request
    def utimens(self, path: str, _times: object = None) -> None:
        os.utime(path)

    @request
    def fsync(self, _path: str, _only_data: int, _handle: int) -> None:
        pass

    @request
    def release(self, _path: str, handle: int) -> None:
        os.close(handle)

    @request
    def rename(self, path: str, new: str) -> None:
        os.rename(path, self.folder + new)

    @request
    def unlink(self, path: str) -> None:
        os.unlink(path)


if __name__ == "__main__":
    timeouts = dict.fromkeys(("attr_timeout", "entry_timeout", "negative_timeout"), CACHE_S)
    mfusepy.FUSE(Passthrough(sys.argv[1]), sys.argv[2], foreground=True, hard_remove=True, **timeouts)
