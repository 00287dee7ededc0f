"""A damaged module gives a report or a clear error, and never a crash or an endless run."""

import random
import re
import struct

import pytest
from barrier_support import KERNELS, opencl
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
