"""docs/reference/guarantees.md names only what exists."""

import re

from laneway.lab.benchmark.guarantee_suites import guarantee_suites
from support.target import ROOT

PAGE = (ROOT / "docs/reference/guarantees.md").read_text()
LINES = [line for line in PAGE.splitlines() if re.match(r"\| (?!Situation)", line)]
TEST, ROW = re.compile(r"`(\w+)::(\w+)`"), re.compile(r"\*([^*]+)\*")


def test_each_guarantee_names_tests_that_exist():
    assert LINES
    for line in LINES:
        assert (tests := TEST.findall(line)), line
        for file, name in tests:
            assert (
                f"\ndef test_{name}(" in next(ROOT.glob(f"tests/*/test_{file}.py")).read_text()
            ), name


def test_the_page_and_the_benchmark_have_the_same_rows():
    named = {row for line in LINES for row in ROW.findall(line)}
    assert named == {row for suite in guarantee_suites() for row in suite.rows}
