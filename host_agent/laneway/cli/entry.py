"""Where the `laneway` command begins. Those that only call the API load nothing else."""

import atexit
import gc
import importlib
import io
import sys

import typer

from laneway.errors import LanewayError, ToolFailedError, printable

API_GROUPS = "volume", "snapshot", "pool", "tenant", "token", "vhost"


def new_app(summary: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=summary, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )


def add_group(app: typer.Typer, name: str, only: str = "") -> None:
    """typer takes several milliseconds over each command, so the one that is named will do."""
    group: typer.Typer = importlib.import_module(f"laneway.cli.{name}").app
    named = [each for each in group.registered_commands if each.name == only]
    group.registered_commands = named or group.registered_commands
    app.add_typer(group, name=name)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale lacks
    if (first := "".join(sys.argv[1:2])) in API_GROUPS:
        gc.disable()  # these two save a sixth of such a command's time
        atexit.register(gc.freeze)
        add_group(app := new_app(), first, "".join(sys.argv[2:3]))
    elif first in ("attach", "detach"):  # a machine may run these early in its start
        from laneway.cli import block

        (app := new_app()).add_typer(block.app)
    else:
        from laneway.cli.main import app
    try:
        app(prog_name="laneway")
    except ToolFailedError as error:
        sys.exit(1 if error.explained else f"laneway: {error}")
    except (LanewayError, OSError) as error:
        sys.exit("\n".join(f"laneway: {printable(line)}" for line in str(error).splitlines()))
