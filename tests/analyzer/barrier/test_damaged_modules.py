"""A damaged module gives a report or a clear error, and never a crash or an endless run."""

import random
import re
import struct

import pytest
from barrier_support import KERNELS, barriers, only_finding, opencl
from compilers import built_once, nvcc
from harness import WHYHANG, execute


def damage_bytes(data, generator):
    for _ in range(generator.choice([1, 2, 8])):
        # Headers are at the start.
        data[generator.randrange(generator.choice([min(200, len(data)), len(data)]))] = generator.randrange(256)


def damage_words(data, generator):
    for _ in range(generator.choice([1, 2, 8])):
        at, other = (4 * generator.randrange(5, len(data) // 4) for _ in range(2))
        small = struct.pack("<I", generator.randrange(300))
        # An instruction's first word has its length, and changing that would only ever test one check.
        data[at : at + 2] = generator.choice([data[other : other + 2], small[:2]])


def damage_tokens(data, generator):
    tokens = re.findall(rb"[\w%$]+|\s+|.", bytes(data))
    for _ in range(generator.choice([1, 2, 8])):
        at = generator.randrange(len(tokens))
        alike = [token for token in tokens if token[:1] == tokens[at][:1]]
        tokens[at] = generator.choice([b"", b"0", b"4294967295", *generator.choices(alike, k=6)])
    data[:] = b"".join(tokens)


FORMS = {
    "ptx": (nvcc, "faulty.cu", ["-ptx", "-arch=sm_80"], "faulty", damage_tokens),
    "spirv": (opencl, "judged.cl", ["-O0", "-g"], "judged.spv", damage_words),
    "spirv-optimised": (opencl, "judged.cl", ["-O2"], "judged-optimised.spv", damage_words),
    "fatbin": (nvcc, "faulty.cu", ["-fatbin"], "faulty.fatbin", damage_bytes),
    "cubin": (nvcc, "faulty.cu", ["-cubin"], "faulty.cubin", damage_bytes),
}
LONG = [pytest.param(form, 400, marks=pytest.mark.long) for form in FORMS]


@pytest.mark.parametrize(("form", "count"), [("ptx", 15), ("spirv-optimised", 15), *LONG])
def test_damage_is_survived(tmp_path_factory, tmp_path, form, count):
    compiler, source, flags, name, damage = FORMS[form]
    whole = built_once(tmp_path_factory, compiler, KERNELS / source, *flags, name=name).read_bytes()
    statuses = set()
    for seed in range(count):
        data = bytearray(whole)
        damage(data, random.Random(seed))
        (tmp_path / "damaged").write_bytes(data)
        result = execute(WHYHANG, "barriers", tmp_path / "damaged", "--grid=2")
        assert result.returncode in (0, 1, 2, 3), f"seed {seed}: {result.stderr}"
        if result.returncode == 2:
            assert re.match(r"whyhang: (cannot read|there is no device code in) \S+damaged", result.stderr), seed
        statuses.add(result.returncode)
    assert 2 in statuses and len(statuses) > 1, "some damage should be caught, and some should reach the analysis"


def test_a_few_packed_bytes_cannot_claim_a_gibibyte(tmp_path):
    entry = struct.pack("<HHIQI8xI8xQ8xQ", 1, 0x101, 64, 8, 8, 80, 0x8000, 2**30) + bytes(8)
    (tmp_path / "fat").write_bytes(struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry)
    result = execute(WHYHANG, "barriers", tmp_path / "fat")
    assert result.returncode == 2 and "far larger than its bytes allow" in result.stderr


FILLS_MEMORY = """.version 8.0
.target sm_80
.address_size 64
.entry k(.param .u32 n, .param .u64 data) {
  .reg .pred %p<2>; .reg .b32 %r<3>; .reg .b64 %rd<2>;
  ld.param.u32 %r0, [n]; ld.param.u64 %rd0, [data]; mov.u64 %rd1, %rd0; mov.u32 %r1, %tid.x;
again:
  st.global.u32 [%rd1], 1; add.u64 %rd1, %rd1, 8; sub.u32 %r0, %r0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra again;
  ld.global.u32 %r2, [%rd0]; setp.ge.u32 %p1, %r1, %r2; @%p1 exit;
  bar.sync 0;
  ret;
}"""


@pytest.mark.parametrize(("words", "is_replayed"), [(1000, True), (2**20 + 1, False)])
def test_a_replay_ends_when_a_block_has_written_a_million_words(words, is_replayed, tmp_path):
    (tmp_path / "k.ptx").write_text(FILLS_MEMORY)
    finding = only_finding(barriers(tmp_path / "k.ptx", f"--grid=1 --block=2 --arg 0={words}"))
    assert ("ran out of steps" not in str(finding)) == is_replayed
