"""The wrappers for chips that we do not have. They are compiled here, and never run."""

import json
import subprocess

import pytest
from finsy.proto import p4i
from google.protobuf import text_format

import generate
import tofino
from support.target import ROOT


def report(folder=tofino.GENERATED_DIR):
    return json.loads((folder / tofino.REPORT_NAME).read_text())


def control_plane(folder):
    """All that the agent names, whatever its size."""
    info = text_format.Parse((folder / tofino.P4INFO_NAME).read_text(), p4i.P4Info())
    return {
        "tables": {t.preamble.name: [key.name for key in t.match_fields] for t in info.tables},
        "actions": {a.preamble.name: [each.name for each in a.params] for a in info.actions},
        "cells": {each.preamble.name: each.size for each in (*info.counters, *info.meters)},
    }


def test_the_tofino_report_is_from_these_sources():
    digest = (tofino.GENERATED_DIR / generate.DIGEST_NAME).read_text().strip()
    assert digest == generate.sources_digest(), "run `make p4-tofino`"


def test_tofino_has_every_table_that_bmv2_has_and_a_stage_for_each():
    wanted, found = map(control_plane, (tofino.GENERATED_DIR.parent, tofino.GENERATED_DIR))
    for kind, objects in wanted.items():
        assert objects == {name: found[kind].get(name) for name in objects}
    placed = {name for stage in report()["stages"] for name in stage["tables"]}
    assert wanted["tables"].keys() <= placed
    assert len(report()["stages"]) <= report()["chip_stages"]


def test_the_manual_has_the_figures_of_the_report():
    stages, page = report()["stages"], (ROOT / "docs/internals/p4-building.md").read_text()
    assert f"| Stages | {len(stages)} |" in page
    for title, key in ("SRAM", "srams"), ("TCAM", "tcams"), ("Map RAM", "map_rams"):
        assert f"| {title} blocks | {sum(stage[key] for stage in stages)} |" in page


@pytest.mark.long
@pytest.mark.timeout(1200)
@pytest.mark.needs("p4c-barefoot", "bfas")
def test_the_tofino_back_end_fits_both_stages_as_the_report_says(tmp_path):
    tofino.generate(tmp_path)
    assert report(tmp_path) == report()
    assert control_plane(tmp_path) == control_plane(tofino.GENERATED_DIR)


@pytest.mark.needs("p4test")
def test_p4c_accepts_the_standard_pna_wrapper():
    command = ["p4test", "laneway_pna.p4"]
    subprocess.run(command, cwd=generate.SOURCE_DIR, check=True)
    included = subprocess.check_output(
        ["cpp", "-M", "-MG", "laneway_pna.p4"], cwd=generate.SOURCE_DIR
    )
    assert b"arch/pna.p4" in included
    assert b"dpdk" not in included
