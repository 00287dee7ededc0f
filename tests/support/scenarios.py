"""Runs the scenarios of one job script, and compares each report with what is expected."""

from harness import JOBS, watch_each
from reports import assert_reads_well


def assert_each(folder, script, cases, backend="gloo", ranks=3, **options):
    """A case is None for a healthy job, or the code, the culprits, and words in the finding or its quoted source."""
    codes = {scenario: case and case[0] for scenario, case in cases.items()}
    outcomes = watch_each(folder, JOBS / script, codes, ranks, backend, **options)
    wrong = []
    for scenario, outcome in outcomes.items():
        said = [(finding["code"], finding["culprit_ranks"]) for finding in outcome.alarms]
        if cases[scenario] is None:
            is_right = outcome.verdict == "healthy"
        else:
            code, culprits, *words = cases[scenario]
            text = said and " ".join([outcome.alarms[0]["help"], *quoted_in(outcome.alarms[0])])
            is_right = said == [(code, culprits)] and all(word in text for word in words)
        if said:
            assert_reads_well((folder / f"{scenario}.txt").read_text())
        if not is_right:
            wrong.append(f"{scenario}: {outcome.report}\n{outcome.log[-1500:]}")
    assert not wrong, "\n\n".join(wrong)
    return outcomes


def quoted_in(finding):
    return [finding["summary"], *finding["details"], *(place["source"] for place in finding["locations"])]
