"""`check` ends the job's processes, and no others."""

from harness import WHYHANG, execute


def test_spares_the_children_that_the_shell_left_it(tmp_path):
    result = execute("bash", "-c", 'exec "$0" check -o "$1" -- true > >(cat)', WHYHANG, tmp_path)
    assert "inconclusive" in result.stdout
