"""Compile the P4 programs into generated/, and record which sources made them."""

import hashlib
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

SOURCE_DIR = Path(__file__).resolve().parent
DIGEST_NAME = "sources.sha256"
OUTPUT_NAMES = (
    *("laneway.spec", "laneway.json", "laneway.p4info.txtpb"),
    *("switch.json", "switch.p4info.txtpb"),
)
# p4c-dpdk 1.2.5 miscompiles the repeated expressions that copy propagation makes, and their
# temporaries take the metadata past the 256 bytes that DPDK's interpreter can address.
DPDK_OPTIONS = ("--excludeMidendPasses", "P4::LocalCopyPropagation", "--Wdisable=mismatch")


def sources_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(SOURCE_DIR.rglob("*.p4")):
        digest.update(bytes(path.relative_to(SOURCE_DIR)) + b"\0" + path.read_bytes() + b"\0")
    return digest.hexdigest()


def generate(output_dir: Path) -> None:
    output_dir.mkdir(exist_ok=True)
    spec, program, p4info, switch, switch_p4info = (
        output_dir.resolve() / name for name in OUTPUT_NAMES
    )
    # Sources are named relative to their folder, which keeps its path out of the output.
    commands: list[list[str | Path]] = [
        ["p4c-dpdk", "--arch", "pna", *DPDK_OPTIONS, "laneway_dpdk.p4", "-o", spec],
        ["p4c-bm2-ss", "laneway_v1model.p4", "-o", program, "--p4runtime-files", p4info],
        ["p4c-bm2-ss", "switch.p4", "-o", switch, "--p4runtime-files", switch_p4info],
    ]
    with ThreadPoolExecutor() as pool:
        list(pool.map(partial(subprocess.run, cwd=SOURCE_DIR, check=True), commands))
    (output_dir / DIGEST_NAME).write_text(sources_digest() + "\n")


def main(build: Callable[[Path], None], default_dir: Path) -> None:
    try:
        build(Path(sys.argv[1]) if len(sys.argv) > 1 else default_dir)
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.cmd[0]} failed")
    except FileNotFoundError as error:
        sys.exit(f"{error.filename} is not on PATH; see https://github.com/p4lang/p4c")


if __name__ == "__main__":
    main(generate, SOURCE_DIR / "generated")
