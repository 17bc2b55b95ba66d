"""Compile laneway_tna.p4 for Tofino, and record what it takes of the chip in generated/tofino/."""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from generate import DIGEST_NAME, SOURCE_DIR, main, sources_digest

GENERATED_DIR = SOURCE_DIR / "generated/tofino"
REPORT_NAME, P4INFO_NAME = "report.json", "laneway.p4info.txtpb"
COMPILER = (
    *("p4c-barefoot", "--target", "tofino", "--arch", "tna", "-D__TARGET_TOFINO__=1"),
    *("-g", "--p4runtime-force-std-externs"),  # -g makes it say what it has used
    *("--Wdisable=uninitialized-use", "--Wdisable=uninitialized-out-param"),
)
# p4c without its change 5753 drops every `select` of a parser, and only the assembler notices.
LOST_SELECT = "Can't match parser state"


def stage_report(stage: dict[str, Any]) -> dict[str, Any]:
    tables = [each["table_name"] for each in stage["logical_tables"]["ids"]]
    return {
        "logical_tables": len(tables),
        "srams": len(stage["rams"]["srams"]),
        "tcams": len(stage["tcams"]["tcams"]),
        "map_rams": len(stage["map_rams"]["maprams"]),
        "meter_alus": len(stage["meter_alus"]["meters"]),
        "statistics_alus": len(stage["statistic_alus"]["stats"]),
        # The compiler names the others, which hold conditions and assignments.
        "tables": sorted(
            name for name in tables if not name.startswith(("tbl_", "cond-", "ingress"))
        ),
    }


def assemble(pipe_dir: Path) -> None:
    command = ["bfas", "--target", "tofino", "-o", ".", "laneway_tna.bfa"]
    result = subprocess.run(command, cwd=pipe_dir, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{result.stderr}bfas failed")
    if LOST_SELECT in result.stderr:
        sys.exit("this p4c miscompiles parsers for Tofino; use one from October 2026 or later")


def generate(output_dir: Path) -> None:
    output_dir.mkdir(exist_ok=True)
    digest = sources_digest()
    with TemporaryDirectory() as scratch:
        p4info, pipe_dir = Path(scratch, P4INFO_NAME), Path(scratch, "pipe")
        options = ["-o", scratch, "--p4runtime-files", str(p4info)]
        subprocess.run([*COMPILER, *options, "laneway_tna.p4"], cwd=SOURCE_DIR, check=True)
        assemble(pipe_dir)
        used = json.loads((pipe_dir / "logs/resources.json").read_text())["resources"]["mau"]
        (output_dir / P4INFO_NAME).write_text(p4info.read_text())
    report = {"chip_stages": used["nStages"], "stages": list(map(stage_report, used["mau_stages"]))}
    (output_dir / REPORT_NAME).write_text(json.dumps(report, indent=2) + "\n")
    (output_dir / DIGEST_NAME).write_text(digest + "\n")


if __name__ == "__main__":
    main(generate, GENERATED_DIR)
