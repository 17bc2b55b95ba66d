"""`laneway hdf5`: the file that the HDF5 driver keeps on a volume."""

import os
import subprocess
from pathlib import Path
from typing import IO, Annotated

import typer

from laneway import paths
from laneway.errors import LanewayError, ToolFailedError

app = typer.Typer(
    help="Export, unlock or erase the HDF5 file on a volume.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
Url = Annotated[str, typer.Argument(help="nvme+tcp://HOST[:4420]/NAME[?hostnqn=&path=]")]


def run_tool(*arguments: str, output: IO[bytes] | None = None) -> None:
    command = [os.fspath(paths.program("laneway-hdf5")), *arguments]
    if status := subprocess.run(command, stdout=output).returncode:
        raise ToolFailedError(status)


@app.command()
def export(
    url: Url,
    file: Annotated[Path, typer.Argument(help="The .h5 file to make.")],
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
) -> None:
    """Copy a volume's file to an ordinary HDF5 file."""
    if file.exists() and not file.is_file():
        raise LanewayError(f"{file} is not a regular file")
    if file.exists() and not force:
        raise LanewayError(f"{file} exists; add --force to replace it")
    if not file.parent.is_dir():
        raise LanewayError(f"there is no folder {file.parent}")
    # A copy that fails leaves neither half a file nor a hole where the old one was.
    file = file.resolve()
    partial = file.with_name(f".laneway-export-{os.getpid()}")
    with partial.open("xb") as output:
        try:
            run_tool("export", url, output=output)
            os.fsync(output.fileno())
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)


@app.command()
def unlock(url: Url) -> None:
    """Remove the lock of a writer that died on another machine. Be sure that it is dead."""
    run_tool("unlock", url)


@app.command()
def erase(
    url: Url,
    force: Annotated[bool, typer.Option("--force", help="Destroy what the volume holds.")] = False,
) -> None:
    """Zero both ends of a volume, so that the driver takes it for blank."""
    run_tool("erase", url, *["--force"] * force)
