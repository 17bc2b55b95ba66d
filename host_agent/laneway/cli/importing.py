"""`laneway import`: a configuration from another target's."""

import os
from pathlib import Path
from typing import Annotated

import tomli_w
import typer

from laneway.config import checks, keys, loading
from laneway.config.nvmet import Import
from laneway.errors import LanewayError, log, printable

app = typer.Typer(help="Write a configuration from another target's.", no_args_is_help=True)


def as_toml(tables: dict[str, list[dict[str, object]]]) -> str:
    """With a heading for each table, which the library would leave out of short ones."""
    parts = []
    for kind, entries in tables.items():
        for entry in entries:
            hosts = entry.get("hosts", [])
            assert isinstance(hosts, list)
            parts.append(
                f"[[{kind}]]\n"
                + tomli_w.dumps({key: entry[key] for key in entry if key != "hosts"})
            )
            parts += (f"[[{kind}.hosts]]\n" + tomli_w.dumps(host) for host in hosts)
    return "\n".join(parts)


@app.command()
def nvmet(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="As `nvmetcli save` wrote it.")],
    output: Annotated[Path, typer.Option(help="The new configuration file.")] = Path(
        "laneway.toml"
    ),
    trust_host_names: Annotated[
        bool,
        typer.Option(
            "--trust-host-names", help="Take hosts without a key at their word, as nvmet does."
        ),
    ] = False,
) -> None:
    """Serve the disks that Linux's nvmet serves, under the same identifiers."""
    result = Import(file, trust_host_names)
    config = loading.validate(file, result.tables)
    key_texts = {output.parent / path: text for path, text in result.key_texts.items()}
    if taken := next(filter(os.path.lexists, [output, *key_texts]), None):
        raise LanewayError(
            f"{taken} exists; move it, or name a file in another folder with --output"
        )
    output.parent.mkdir(parents=True, exist_ok=True)
    for path, text in key_texts.items():
        keys.write(path, text)
    output.write_text(as_toml(result.tables), encoding="utf-8")
    log(*result.notes, *(problem for _, problem in checks.check_proof(config)))
    print(printable(f"Wrote {output}. Stop nvmet, and then run `laneway check {output}`."))
