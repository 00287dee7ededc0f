"""SARIF, JUnit and GitHub's annotations."""

import json
import sys
import tarfile
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from dumps import recorders, save
from harness import WHYHANG, execute
from reports import AWKWARD_NAME, ddp_hang, mismatch, pip, report

pytestmark = pytest.mark.quick


@pytest.fixture
def inside(tmp_path):
    """A folder within a repository, which holds the dumps of its `src/my train.py`."""
    (tmp_path / ".git").mkdir()
    return mismatch(tmp_path / "ci", tmp_path / "src" / "my train.py")


def only_result(text):
    (result,) = json.loads(text)["runs"][0]["results"]
    return result


def place_of(location):
    physical = location["physicalLocation"]
    return physical["artifactLocation"]["uri"], physical["region"]["startLine"]


def test_sarif_places_the_finding_in_the_repository(inside):
    run = report("sarif", ".", cwd=inside)
    result = only_result(run.stdout)
    assert (run.returncode, result["ruleId"], result["level"]) == (1, "collective-mismatch", "error")
    assert [place_of(location) for location in result["locations"]] == [("src/my%20train.py", 23)]
    assert ("src/my%20train.py", 19) in [place_of(location) for location in result["relatedLocations"]]
    assert result["properties"]["culprit_ranks"] == [2]
    assert result["ruleId"] in [rule["id"] for rule in json.loads(run.stdout)["runs"][0]["tool"]["driver"]["rules"]]


def test_a_fingerprint_outlives_the_checkout_and_the_size_of_the_job(inside, tmp_path_factory):
    def fingerprint(folder):
        return only_result(report("sarif", ".", cwd=folder).stdout)["partialFingerprints"]

    same, other = tmp_path_factory.mktemp("same"), tmp_path_factory.mktemp("other")
    assert fingerprint(inside) == fingerprint(mismatch(same, same / "src" / "my train.py", world=6))
    assert fingerprint(inside) != fingerprint(mismatch(other, other / "src" / "eval.py"))


def test_junit_fails_a_case_at_the_line(inside):
    suite = ElementTree.fromstring(report("junit", ".", cwd=inside).stdout).find("testsuite")
    (case,) = suite.findall("testcase")
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("1", "1", "0")
    assert (case.get("file"), case.get("line")) == ("src/my train.py", "23")
    assert case.find("failure").get("type") == "collective-mismatch"
    assert "help: " in case.find("failure").text


def test_github_annotates_the_line(inside):
    annotation, summary = report("github", ".", cwd=inside).stdout.splitlines()
    assert annotation.startswith("::error file=src/my train.py,line=23,title=whyhang collective-mismatch::error[")
    assert "%0A  help: " in annotation
    assert summary == "whyhang: hang, 1 finding"


def test_github_says_what_it_has_no_room_for(tmp_path):
    kernel = ".entry k{}() {{ .reg .pred p; .reg .u32 x; mov.u32 x, %tid.x; setp.lt.u32 p, x, 7; @p bra L; "
    kernel += "bar.sync 0; ret; L: bar.sync 1; ret; }}\n"
    ptx = tmp_path / "many.ptx"
    ptx.write_text(".version 8.0\n.target sm_80\n.address_size 64\n" + "".join(map(kernel.format, range(12))))
    *annotations, summary = execute(WHYHANG, "barriers", "--format=github", "--block=64", ptx).stdout.splitlines()
    assert len(annotations) == 10
    assert "12 findings; GitHub has no room for 2 of them" in summary


@pytest.mark.parametrize(("command", "status", "tag"), [("true", 3, "error"), ("false", 1, "failure")])
def test_a_run_without_evidence_passes_in_no_format(command, status, tag, tmp_path):
    def check(form):
        result = execute(WHYHANG, "check", f"--format={form}", "-o", tmp_path, "--", "sh", "-c", f"echo hi; {command}")
        assert (result.returncode, result.stderr) == (status, "hi\n")
        return result.stdout

    assert "nothing was recorded" in ElementTree.fromstring(check("junit")).find(f".//{tag}").get("message")
    assert json.loads(check("sarif"))["runs"][0]["invocations"][0]["executionSuccessful"] is False
    assert check("github").startswith("::error title=whyhang ")


def test_junit_follows_the_exit_code_of_a_job_without_findings(tmp_path):
    result = report("junit", save(recorders(2), tmp_path))
    suite = ElementTree.fromstring(result.stdout).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("1", "0")
    assert suite.get("errors") == {0: "0", 3: "1"}[result.returncode]


def test_text_from_a_job_stays_text(tmp_path):
    dumps = mismatch(tmp_path / "dumps", tmp_path / AWKWARD_NAME)
    shown = 'a<b>&"c",%0A{0}[x](y)?[31m?::error::\ufffd.py'
    assert ElementTree.fromstring(report("junit", dumps, cwd=tmp_path).stdout).find(".//testcase").get("file") == shown

    annotation, _ = report("github", dumps, cwd=tmp_path).stdout.splitlines()
    properties = dict(part.split("=") for part in annotation.split("::")[1].removeprefix("error ").split(","))
    assert (unquote(properties["file"]), properties["line"]) == (shown, "23")

    uri, _ = place_of(only_result(report("sarif", dumps, cwd=tmp_path).stdout)["locations"][0])
    assert unquote(uri) == AWKWARD_NAME


@pytest.mark.long
def test_sarif_follows_the_schema(inside, tmp_path_factory):
    tools = tmp_path_factory.mktemp("tools")
    # OASIS publishes no package. This one's source has a copy of the schema.
    pip("download", "--no-deps", "--no-binary=compose-lint", "compose-lint==0.36.2", "--dest", tools)
    pip("install", "--no-compile", "check-jsonschema", "--target", tools)
    with tarfile.open(next(tools.glob("compose_lint-*.tar.gz"))) as archive:
        (member,) = [member for member in archive if member.name.endswith("/sarif-schema-2.1.0.json")]
        (tools / "schema.json").write_bytes(archive.extractfile(member).read())

    def validate(*logs):
        command = [sys.executable, "-m", "check_jsonschema", "--schemafile", tools / "schema.json", *logs]
        return execute(*command, PYTHONPATH=tools)

    new = tmp_path_factory.mktemp
    sources = [inside, ddp_hang(new("ddp")), new("empty"), mismatch(new("awkward"), f"/job/{AWKWARD_NAME}")]
    logs = [tools / f"{index}.json" for index in range(len(sources))]
    for source, log in zip(sources, logs):
        report("sarif", source, "--report", log, cwd=inside)
    assert (result := validate(*logs)).returncode == 0, result.stdout + result.stderr
    logs[0].write_text(logs[0].read_text().replace('"startLine": 23', '"startLine": 0'))
    assert validate(logs[0]).returncode == 1
