"""`whyhang dump`, on a trace of the released format and on a current one."""

import json
import re
import tarfile

import pytest
from harness import ROOT, WHYHANG, check, execute
from real_nccl import PROGRAMS, over

pytestmark = pytest.mark.quick


def dump(trace, *flags):
    result = execute(WHYHANG, "dump", *flags, trace)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout) if flags else result.stdout


@pytest.fixture
def released(tmp_path):
    with tarfile.open(ROOT / "tests/trace/fixtures/v2-ddp.tar.xz") as archive:
        member = next(member for member in archive if member.isfile())
        (tmp_path / "old.whyhang").write_bytes(archive.extractfile(member).read())
    return tmp_path / "old.whyhang"


def test_a_trace_of_format_2(released):
    whole = dump(released, "--format=json")
    assert (whole["header"]["version"], whole["header"]["world_size"]) == (2, 3)
    assert "surface_head.bias" in [parameter["name"] for parameter in whole["tables"]["parameters"][0]["elements"]]
    buckets = [record for record in whole["records"] if record["purpose"] == "bucket"]
    assert {(record["signature"]["operation"], record["site"].rpartition("/")[2]) for record in buckets} == {
        ("all_reduce", "broken.py:51")
    }


def test_a_current_trace(tmp_path):
    check(tmp_path, [*over("stand-in"), PROGRAMS / "nccl_scenarios", "nested_groups"])
    trace = min(tmp_path.glob("*.whyhang"))
    whole, text = dump(trace, "--format=json"), dump(trace)
    (communicator,) = whole["tables"]["communicator"]
    assert (communicator["backend"], communicator["size"], communicator["position"]["calls"]) == ("nccl", 4, 2)
    operations = ["all_reduce", "send", "recv", "all_reduce"]
    assert [record["signature"]["operation"] for record in whole["records"]] == operations
    assert whole["records"][0]["subject"] == communicator["ref"]
    assert re.findall(r'^record .*operation="(\w+)"', text, re.MULTILINE) == operations
    assert re.search(r'^feature .*name="stream progress" state="by events"', text, re.MULTILINE)


def test_a_jobs_text_stays_text(released):
    released.write_bytes(released.read_bytes().replace(b"surface_head.bias", b"\x1b[2J\nrecord \xff.bia"))
    text = dump(released)
    assert "\\u001b[2J\\nrecord" in text and "\x1b" not in text


def test_every_kind_of_entry_is_listed():
    declarations = "".join(path.read_text() for path in (ROOT / "src/trace").glob("*.h"))
    declared = set(re.findall(r"struct (\w+) \{\s+static constexpr EntryKind", declarations))
    assert set(re.findall(r"trace::(\w+Entry)", (ROOT / "src/cli/trace_fields.h").read_text())) == declared


@pytest.mark.parametrize(("content", "words"), [(None, "is a folder; name one"), (b"no trace", "x.whyhang")])
def test_anything_else_is_refused(content, words, tmp_path):
    if content:
        (tmp_path / "x.whyhang").write_bytes(content)
    result = execute(WHYHANG, "dump", tmp_path / "x.whyhang" if content else tmp_path)
    assert (result.returncode, result.stdout, words in result.stderr) == (2, "", True), result.stderr
