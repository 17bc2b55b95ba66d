"""`laneway bench` runs and reports. What it measures is judged by people, not here."""

import json
import re
import signal
import subprocess

import pytest

from laneway.lab.benchmark import page, report, run, suites
from laneway.lab.benchmark.rows import Bound, Suite
from support.target import LANEWAY, laneway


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
    text = (folder / "new/bench.html").read_text()
    assert not re.search(r'src=|href="[^#]|url\(', text)
    assert results["machine"]["kernel"] in text
    assert (
        text.count("<figure>")
        == text.count("K IOPS; higher is better")
        == text.count('"legend"')
        == 2
    )
    assert "bare socket" in result.stdout


def test_an_interrupted_run_keeps_the_suites_that_it_finished(folder):
    options = "--rounds", "1", "--seconds", "0.2", "--output", folder
    command = [LANEWAY, "bench", "--only", "^stock: 4 KiB write, depth 1$|^local:", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as running:
        next(line for line in running.stderr if line.startswith("local, "))
        running.send_signal(signal.SIGINT)
        running.communicate(timeout=60)
    results = json.loads((folder / "bench.json").read_text())
    assert [suite["name"] for suite in results["suites"]] == ["stock"]
    assert "Not run: local was not reached." in (folder / "bench.html").read_text()


def test_a_pattern_that_matches_nothing_lists_the_suites():
    assert "the suites are stock, " in laneway("bench", "--only", "absent", check=False).stderr
    assert "not a regular expression" in laneway("bench", "--only", "(", check=False).stderr


def test_a_report_calls_a_tie_a_tie_and_keeps_text_as_text():
    other = [9, 10.5, 13]
    assert report.compare("a", [10, 11, 12], other, "MiB/s") == "no clear difference from a"
    assert report.compare("a", [20, 21, 22], other, "MiB/s") == "a is 2x better"
    assert report.compare("a", [20, 21, 22], other, "mean µs") == "a is 2x worse"
    results = {
        "started": "",
        "machine": {"CPU": "<b>"},
        "settings": {},
        "skipped": {},
        "suites": [],
    }
    assert "&lt;b&gt;" in page.page(results)


def test_the_median_decides_whether_a_bound_is_met(capsys):
    bounds = [Bound("ms", "at most", 2), Bound("ms", "under", 2), Bound("ms", "at least", 3)]
    runs = {"row": {"ms": {"who": [1, 2, 9]}}}
    verdicts = run.judge(Suite("name", "title", {}, bounds={"row": bounds}), runs)
    assert [(v["met"], v["runs_within"]) for v in verdicts] == [(True, 2), (False, 1), (False, 1)]
    suite = {"title": "title", "claim": "", "runs": runs, "verdicts": verdicts, "caps": {}}
    results = {"started": "", "machine": {"SPDK": ""}, "settings": {}, "skipped": {}}
    report.show(results := results | {"suites": [suite]})
    for text in capsys.readouterr().out, page.page(results):
        assert (text.count("2 of 3 runs"), text.count("MISSED")) == (1, 2)
        assert "Of 3 claims, 1 met and 2 missed." in text


@pytest.mark.parametrize(
    ("figure", "own", "spdk", "fio", "needed", "met"),
    [
        ("K IOPS", 139, 100, 500, "at least 140", False),
        ("K IOPS", 110, 100, 120, "at least 108", True),
        ("K IOPS", 94, 100, 100, "at least 95", False),
        ("mean µs", 105, 140, 90, "at most 100", False),
        ("mean µs", 99, 95, 99, "at most 100", True),
    ],
)
def test_a_goal_is_judged_against_the_best_peer(figure, own, spdk, fio, needed, met):
    slower = spdk * (2 if figure == "mean µs" else 0.5)
    entries = {"laneway": [own], "SPDK, aio": [slower], "SPDK, uring": [spdk], "fio": [fio]}
    suite, row = Suite("disk", "", {}), "4 KiB read, depth 128"
    (verdict,) = run.judge(suite, {row: {figure: entries}})
    assert (verdict["bound"], verdict["met"]) == (needed, met)
    assert run.judge(suite, {row: {figure: {"laneway": [own]}}}) == []


def test_what_is_capped_is_shown_beside_its_cap():
    runs = {"row": {"K IOPS": {"free": [500], "held": [19.9]}}}
    suite = {"runs": runs, "caps": {"row": {"held": {"K IOPS": 20}}}}
    assert [line[-1] for line in report.lines(suite)] == ["", "0.5% under its cap of 20"]


@pytest.mark.long
@pytest.mark.timeout(960)  # one of them makes 5,000 volumes
@pytest.mark.parametrize("name", [suite.name for suite in suites.all_suites()])
def test_every_suite_runs(folder, name):
    _, results = bench(folder, f"^{name}:")
    if results["skipped"]:
        pytest.skip(f"NOT RUN: the {name} suite {results['skipped'][name]}")
    assert all(results["suites"][0]["runs"].values())
