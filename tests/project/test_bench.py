"""`laneway bench` runs and reports. What it measures is judged by people, not here."""

import json
import re

import pytest

from laneway.lab.benchmark import report, run, suites
from laneway.lab.benchmark.rows import Bound, Suite
from support.target import laneway


def bench(folder, only):
    options = "--rounds", 1, "--seconds", 0.1, "--only", only, "--output", folder / "new"
    return laneway("bench", *options, timeout_s=900), json.loads(
        (folder / "new/bench.json").read_text()
    )


def test_it_writes_json_and_a_page_that_needs_nothing_else(folder):
    result, results = bench(folder, "^(stock|local): 4 KiB write, depth 128")
    stock, local = (
        suite["runs"]["4 KiB write, depth 128"]["K IOPS"] for suite in results["suites"]
    )
    assert {"laneway", "bare socket"} <= stock.keys()
    assert {"direct", "shared", "bare ring"} <= local.keys()
    assert min(runs[0] for runs in [*stock.values(), *local.values()]) > 0
    page = (folder / "new/bench.html").read_text()
    assert set(re.findall(r'(?:src|href)="(\w+:)', page)) == {"data:"}
    assert results["machine"]["kernel"] in page
    assert "bare socket" in result.stdout


def test_a_pattern_that_matches_nothing_lists_the_suites():
    assert "the suites are stock, " in laneway("bench", "--only", "absent", check=False).stderr
    assert "not a regular expression" in laneway("bench", "--only", "(", check=False).stderr


def test_a_report_calls_a_tie_a_tie_and_keeps_text_as_text():
    assert report.compare([10, 11, 12], [9, 10.5, 13]) == "1.05x: no clear difference"
    assert report.compare([20, 21, 22], [9, 10.5, 13]) == "2x"
    results = {
        "started": "",
        "machine": {"CPU": "<b>"},
        "settings": {},
        "skipped": {},
        "suites": [],
    }
    assert "&lt;b&gt;" in report.page(results)


def test_the_median_decides_whether_a_bound_is_met(capsys):
    bounds = [Bound("ms", "at most", 2), Bound("ms", "under", 2), Bound("ms", "at least", 3)]
    runs = {"row": {"ms": {"who": [1, 2, 9]}}}
    verdicts = run.judge(Suite("name", "title", {}, bounds={"row": bounds}), runs)
    assert [(v["met"], v["runs_within"]) for v in verdicts] == [(True, 2), (False, 1), (False, 1)]
    suite = {"title": "title", "claim": "", "runs": runs, "verdicts": verdicts}
    results = {"started": "", "machine": {"SPDK": ""}, "settings": {}, "skipped": {}}
    report.show(results := results | {"suites": [suite]})
    for text in capsys.readouterr().out, report.page(results):
        assert (text.count("met (2 of 3"), text.count("MISSED (1 of 3")) == (1, 2)


@pytest.mark.long
@pytest.mark.timeout(960)  # one of them makes 5,000 volumes
@pytest.mark.parametrize("name", [suite.name for suite in suites.all_suites()])
def test_every_suite_runs(folder, name):
    _, results = bench(folder, f"^{name}:")
    if results["skipped"]:
        pytest.skip(f"NOT RUN: the {name} suite {results['skipped'][name]}")
    assert all(results["suites"][0]["runs"].values())
