"""Results as one HTML page that needs no other file, and fits a screen of any width."""

from collections.abc import Iterator
from html import escape
from importlib.resources import files
from statistics import median

from laneway.lab.benchmark import report
from laneway.lab.benchmark.goals import direction_of
from laneway.lab.benchmark.report import Bar
from laneway.lab.benchmark.run import Results


def tag(name: str, text: object, kind: str = "") -> str:
    return f"<{name}" + f' class="{kind}"' * bool(kind) + f">{escape(str(text))}</{name}>"


def summary(results: Results) -> Iterator[str]:
    yield tag("h2", "Summary") + tag("p", report.tally(results), "tally")
    for number, suite in enumerate(results["suites"]):
        if suite["verdicts"]:
            yield (
                f'<h3><a href="#suite{number}">{escape(suite["title"])}</a></h3><ul class="claims">'
            )
            for verdict, row, claim, measured, needed in report.verdict_lines(suite):
                yield f"<li>{tag('b', verdict, verdict.lower())}<span>{tag('strong', row)}: "
                yield (
                    f"{escape(claim)}.<br>{tag('small', f'{measured}. It needs {needed}.')}</span>"
                )
            yield "</ul>"
    for name, reason in results["skipped"].items():
        yield tag("p", f"Not run: {name} {reason}.")


def drawn(bar: Bar, end: float, is_first: bool) -> str:
    marks = [
        f'<i class="{"first" if is_first else "other"}" '
        f'style="width:{median(bar.values) / end:.1%}"></i>'
    ]
    marks += [f'<i class="run" style="left:{value / end:.1%}"></i>' for value in bar.values]
    marks += [f'<i class="cap" style="left:{bar.cap / end:.1%}"></i>'] if bar.cap else []
    words = tag("span", bar.label) + tag("span", report.describe_runs(bar.values))
    remark = tag("small", bar.remark) * bool(bar.remark)
    return f'<div class="words">{words}</div><div class="track">{"".join(marks)}</div>{remark}'


def plot(suite: Results, row: str, figure: str) -> Iterator[str]:
    bars = list(report.bars(suite, row, figure))
    end = max(max(*bar.values, bar.cap or 0) for bar in bars) or 1
    has_caps = any(bar.cap for bar in bars)
    better = f"{way} is better" if (way := direction_of(figure)) else "neither way is better"
    better = "nearer its cap is better" if all(bar.cap for bar in bars) else better
    yield f"<figure><figcaption>{tag('strong', row)}<br>{escape(figure)}; {better}</figcaption>"
    yield from (drawn(bar, end, not place) for place, bar in enumerate(bars))
    keys = [("first", f"{bars[0].label}'s median")] + [("other", "another's")] * (len(bars) > 1)
    keys += [("run", "a run")] + [("cap", "the cap")] * has_caps
    legend = "".join(f'<span><i class="{kind}"></i>{escape(text)}</span>' for kind, text in keys)
    yield f'<div class="legend">{legend}</div></figure>'


def parts(results: Results) -> Iterator[str]:
    yield '<!doctype html><html lang="en"><meta charset="utf-8"><title>laneway bench</title>'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
    yield f"<style>{files(__package__).joinpath('page.css').read_text()}</style>"
    yield tag("h1", "laneway bench")
    yield from summary(results)
    facts = {"started": results["started"]} | results["machine"] | results["settings"]
    yield tag("h2", "What it ran on") + "<dl>"
    yield from (tag("dt", name) + tag("dd", value) for name, value in facts.items())
    yield "</dl>"
    for number, suite in enumerate(results["suites"]):
        yield f'<h2 id="suite{number}">{escape(suite["title"])}</h2>'
        yield tag("p", f"Published by others: {suite['claim']}") * bool(suite["claim"])
        yield '<div class="plots">'
        for row, figures in suite["runs"].items():
            for figure in figures:
                yield from plot(suite, row, figure)
        yield "</div>"


def page(results: Results) -> str:
    return "\n".join(parts(results))
