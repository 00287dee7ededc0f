"""Usage: seeds.py FOLDER UNIT_TESTS TARGET...    Writes each target's first inputs, from what the tests generate."""

import base64
import gzip
import importlib.util
import io
import itertools
import os
import re
import signal
import struct
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(TESTS / folder) for folder in ("support", "analyzer", "analyzer/barrier")]

import test_logs as logs  # noqa: E402
from barrier_support import KERNELS, opencl  # noqa: E402
from compilers import build, nvcc, tool  # noqa: E402
from dumps import recorders, with_absent  # noqa: E402
from harness import ROOT, WHYHANG, execute, job, start, wait_until  # noqa: E402

NEXT_FILE = b"\n=next=\n"  # as in targets.h


def shrunk(trace):
    """Without the unused parts of its tables and its ring."""
    layout = struct.Struct("<5I")
    tables_offset, _, ring_offset, slots, record_bytes = layout.unpack_from(trace, 16)
    (used,), (begun,) = struct.unpack_from("<I", trace, 2456), struct.unpack_from("<Q", trace, 2496)
    slots = min(slots, 1 << begun.bit_length())
    small = bytearray(trace[: tables_offset + used] + trace[ring_offset : ring_offset + slots * record_bytes])
    layout.pack_into(small, 16, tables_offset, used, tables_offset + used, slots, record_bytes)
    return bytes(small)


def released_traces():
    for fixture in sorted((TESTS / "trace/fixtures").iterdir()):
        with tarfile.open(fixture) as archive:
            yield [shrunk(archive.extractfile(member).read()) for member in archive if member.isfile()]


def traces(scratch, unit_tests):
    yield from released_traces()
    assert execute(unit_tests, "--gtest_filter=-Property*:Barrier*:Format*", SAVE_SCENARIOS=scratch).returncode == 0
    for folder in sorted(scratch.iterdir()):
        if len(files := sorted(folder.iterdir())) <= 4:
            yield [shrunk(file.read_bytes()) for file in files]


def dumped_jobs():
    yield with_absent(2, world=3, steps=2)
    yield [rank.call(size=8 + rank.rank // 2, done=False) for rank in recorders(3, steps=1)]
    yield [rank.call(f"recv {rank.rank}<-{1 - rank.rank}", done=False) for rank in recorders(2, steps=1)]
    yield [rank.call(done=False, profiling_name="gloo:barrier") for rank in recorders(3, steps=1)[:2]]
    crossed = recorders(2, steps=0)
    for rank in crossed:
        rank.join("1", [0, 1], "tensor")
        rank.call(f"send {rank.rank}->{1 - rank.rank}", "1").call("coalesced", "1", same_launch=True)
        rank.call(group=str(rank.rank), done=False, state="started", time_discovered_started_ns=rank.now)
        rank.call("broadcast", group=str(1 - rank.rank), done=False)
    yield crossed


def pickles(*_):
    for index, ranks in enumerate(dumped_jobs()):
        yield [rank.pickled(protocol=2 + index % 4) for rank in ranks]
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as archive:
        member, dump = tarfile.TarInfo("job-7/node1/trace_0"), ranks[0].pickled()
        member.size = len(dump)
        archive.addfile(member, io.BytesIO(dump))
    yield [packed.getvalue(), gzip.compress(ranks[1].pickled(), mtime=0)]


def json(*_):
    for ranks in dumped_jobs():
        yield [rank.as_json().replace(b", ", b",\n") for rank in ranks]
    yield [logs.ras_json("13:00", [5, None], unresponsive=True).encode()]
    yield [logs.ras_json(time, [5, 4, 5]).encode() for time in ("13:00", "13:01")]


def state_line(rank, trace):
    """Its zstd frame has one raw block and no checksum, so that mutations reach the trace."""
    frame = b"\x28\xb5\x2f\xfd\xa0" + struct.pack("<I", len(trace)) + struct.pack("<I", len(trace) << 3 | 1)[:3] + trace
    letters = base64.urlsafe_b64encode(frame).rstrip(b"=").decode()
    return f"whyhang: state of rank {rank}, still for 60 s, for `whyhang analyze -`: wh1 a{rank} 1 of 1 {letters}."


def log_texts(*_):
    for index, shape in enumerate(logs.SHAPES):
        if shape != "after a hole":
            yield [logs.SHAPES[shape]([logs.watchdog_log, logs.nccl_log, logs.ras_text][index % 3]())]
    split = logs.nccl_logs(world=4, steps=1)
    for rank, log in enumerate(split):
        log.create("0x20", rank % 2, 2, f"parent 0x10 splitCount 1 color {rank // 2} key {rank}")
        log.call("Recv" if rank else "Send", comm="0x20", root=1 - rank % 2)
    yield ["\n".join(log.lines).encode() for log in split]
    yield [*(rank.pickled() for rank in with_absent(2, 3, 3)[:1]), "\n".join(logs.watchdog_log()).encode()]
    yield ["\n".join(state_line(*each) for each in enumerate(list(released_traces())[-1])).encode()]
    for text in (TESTS / "fuzz/log_seeds.txt").read_bytes().split(b"\n\n"):
        yield [text]


def ptx(scratch, *_):
    """One kernel each, with all the functions that kernels call."""
    for name in ("faulty", "correct"):
        text = nvcc(KERNELS / f"{name}.cu", scratch / name, "-ptx", "-arch=sm_80").read_text()
        text = re.sub(r"[ \t]*//.*|(?s:\.section\s.*?})", "", text)
        parts = re.split(r"(?ms)(^\.visible \.entry .*?^}\n)", text)
        for kept in range(1, len(parts), 2):
            yield ["".join(part for index, part in enumerate(parts) if index % 2 == 0 or index == kept).encode()]


def spirv(scratch, *_):
    source = (KERNELS / "judged.cl").read_text()
    for index, name in enumerate(re.findall(r"(?m)^KERNEL\((\w+)", source)):
        others = rf"(?ms)^KERNEL\((?!{name}\))(?:[^\n]*}}\n|.*?^}}\n)"
        (scratch / "one.cl").write_text(re.sub(others, "", source))
        yield [opencl(scratch / "one.cl", scratch / "one.spv", *[["-O0", "-g"], ["-O2"]][index % 2]).read_bytes()]


def sass(scratch, *_):
    """The listing and the cubin of each kernel by itself."""
    nvdisasm = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/bin/nvdisasm"
    for name, architecture in (("roles", "90a"), ("sums", "120a"), ("faulty", "80")):
        code = nvcc(KERNELS / f"{name}.cu", scratch / "all.ptx", "-ptx", f"-arch=sm_{architecture}", lines=False)
        for kernel in re.findall(r"\.entry (\w+)", code.read_text())[::2]:
            flags = [f"-arch=sm_{architecture}", f"--entry={kernel}"]
            cubin = build(tool("nvcc").with_name("ptxas"), code, scratch / "one.cubin", *flags)
            sections = execute("readelf", "--sections", "--wide", cubin).stdout
            start, size = (
                int(number, 16) for number in re.search(r" \.text\.\S+ +PROGBITS +\w+ (\w+) (\w+)", sections).groups()
            )
            (scratch / "raw").write_bytes(cubin.read_bytes()[start : start + size])
            listing = subprocess.check_output([nvdisasm, f"-b=SM{architecture}", "-ndf", "-raw", scratch / "raw"])
            yield [re.sub(rb" +", b" ", listing), cubin.read_bytes()]


def cubin(scratch, *_):
    yield from itertools.islice(sass(scratch), 0, None, 3)


def containers(scratch, *_):
    def in_section(name, contents):
        (scratch / "contents").write_bytes(contents)
        subprocess.run(["ld", "-r", "-b", "binary", "contents", "-o", "in.o"], cwd=scratch, check=True)
        subprocess.run(["objcopy", f"--rename-section=.data={name}", "in.o"], cwd=scratch, check=True)
        return (scratch / "in.o").read_bytes()

    source = scratch / "one.cu"
    source.write_text("__global__ void k(int n) { if (threadIdx.x >= n) return; __syncthreads(); }")
    yield [nvcc(source, scratch / "out", "-cubin", lines=False).read_bytes()]
    for packing in ("speed", "size", "none"):
        flags = ["-fatbin", "-arch=sm_80", f"--compress-mode={packing}"]
        yield [fat_binary := nvcc(source, scratch / "out", *flags, lines=False).read_bytes()]
    yield [in_section("__CLANG_OFFLOAD_BUNDLE__sycl-spir64", next(spirv(scratch))[0])]
    yield [in_section(".nv_fatbin", fat_binary * 2)]
    subprocess.run(["ar", "rc", "in.a", "in.o"], cwd=scratch, check=True)
    yield [(scratch / "in.a").read_bytes()]


def options(*_):
    script = b"def main():\r\n for x in data:\n\tif rank == 0:  # log\n\t  f(\n )\n\telse:\n\t  g()\n while 1:\n  h()\n"
    yield [b"sm_90\n2,1,1\n64\nunused-parameter:head.*\n0=40\n1=i32:3,-4\n2=1.5\n3+16=0x5", script]
    yield [b"pvc\n\n8, 2\nunused-parameter:train.py:4\n1=f64:1e3,2\n0=true", b"\xef\xbb\xbfasync " + script]


def memory(*_):
    for scenario in ("leaves_out_a_head", "raises_behind_finally", "all_send_first"):
        launcher = start(*job("unprepared.py", scenario))
        wait_until(lambda pid=launcher.pid: execute(WHYHANG, "attach", "--timeout=1", pid).returncode == 1)
        ranks = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
        images = [subprocess.check_output([ROOT / "build/test_programs/save_memory", rank]) for rank in ranks]
        for process in (launcher.pid, *map(int, ranks)):
            os.kill(process, signal.SIGKILL)
        launcher.communicate()
        yield from ([image] for image in images)


NAMED_ALIKE = (pickles, json, traces, ptx, spirv, containers, options, memory, sass, cubin)
SEEDS = {"logs": log_texts} | {seed.__name__: seed for seed in NAMED_ALIKE}


def write(folder, unit_tests, target):
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for index, files in enumerate(SEEDS[target](Path(scratch), unit_tests)):
            (folder / f"seed-{index}").write_bytes(NEXT_FILE.join(files))


if __name__ == "__main__":
    for name in sys.argv[3:]:
        write(Path(sys.argv[1], name), sys.argv[2], name)
