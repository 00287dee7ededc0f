"""Compiles some kernels, with a folder as Triton's cache. It needs no GPU. Usage: barrier_triton.py FOLDER"""

# Triton's kernels are not Python that mypy can follow.
# mypy: ignore-errors

import os
import sys

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def softmax(out, data, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * n + columns
    row = tl.load(data + at, mask=columns < n, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, powers / tl.sum(powers, 0), mask=columns < n)


@triton.jit
def layer_norm(out, data, n, BLOCK: tl.constexpr):
    squares = tl.zeros([BLOCK], tl.float32)
    for first in range(0, n, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        part = tl.load(data + tl.program_id(0) * n + columns, mask=columns < n, other=0.0)
        squares += part * part
    tl.store(out + tl.program_id(0), tl.rsqrt(tl.sum(squares, 0) / n))


@triton.jit
def attention(out, data, n, BLOCK: tl.constexpr):
    tile = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    queries = tl.load(data + tl.program_id(0) * 1024 + tile)
    total = tl.zeros([32, 32], tl.float32)
    for step in range(0, tl.minimum(n, tl.program_id(0) + 1)):
        keys = tl.load(data + step * 1024 + tile)
        scores = tl.dot(queries, tl.trans(keys))
        total += tl.dot(tl.exp(scores - tl.max(scores, 1)[:, None]), keys)
    tl.store(out + tile, total)


@triton.jit
def sorted_scan(out, data, n, BLOCK: tl.constexpr):
    if tl.load(data + tl.program_id(0)) == 0:
        return
    columns = tl.arange(0, BLOCK)
    tl.store(out + columns, tl.cumsum(tl.sort(tl.load(data + columns, mask=columns < n, other=0.0)), 0))


@triton.jit
def locked_sum(out, data, n, BLOCK: tl.constexpr):
    lock = out.to(tl.pointer_type(tl.int32))
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(out + 1, tl.load(out + 1) + tl.sum(tl.load(data + n + tl.arange(0, BLOCK)), 0))
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@triton.jit
def matmul(out, data, n, BLOCK: tl.constexpr):
    """Its tiles come by TMA, and on Blackwell its warps have roles."""
    tiles = tl.make_tensor_descriptor(data.to(tl.pointer_type(tl.float16)), [n, n], [n, 1], [128, 64])
    total = tl.zeros([128, 128], tl.float32)
    for step in tl.range(0, n, 64, warp_specialize=BLOCK > 512):
        total = tl.dot(tiles.load([tl.program_id(0) * 128, step]), tiles.load([tl.program_id(1) * 128, step]).T, total)
    tl.store(out + tl.arange(0, 128)[:, None] * 128 + tl.arange(0, 128)[None, :], total)


def main() -> None:
    os.environ["TRITON_CACHE_DIR"] = sys.argv[1]
    signature = {"out": "*fp32", "data": "*fp32", "n": "i32", "BLOCK": "constexpr"}
    for kernel in (softmax, layer_norm, attention, sorted_scan, locked_sum):
        for architecture, warps in ((80, 4), (90, 8)):
            source = ASTSource(kernel, signature, {"BLOCK": 512})
            triton.compile(source, GPUTarget("cuda", architecture, 32), {"num_warps": warps})
    for architecture in (90, 100):
        for block in (512, 1024):
            triton.compile(ASTSource(matmul, signature, {"BLOCK": block}), GPUTarget("cuda", architecture, 32))


if __name__ == "__main__":
    main()
